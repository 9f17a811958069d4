package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"go.uber.org/goleak"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func TestPromise2OrderWithinLanesAndKeys(t *testing.T) {
	const total = 3000
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t, func(c *node.Config) { c.Queue.QueueDelay, c.Topics.HistoryEvents = patience, total })
		a, backend := connectApp(t, n, transport), n.backend()
		events := listenTo(t, a.Client, "news")
		random := rand.New(rand.NewPCG(3, uint64(transport)))
		// A series is one lane's unkeyed events, or one key's values on any lane.
		sent := map[string][]int{}
		for i := range total {
			m := client.Message{Topic: "news", Data: []byte(strconv.Itoa(i)), Priority: proto.Priority(random.IntN(proto.Lanes))}
			series := m.Priority.String()
			if random.IntN(2) == 0 {
				m.Key = fmt.Sprint("k", random.IntN(4))
				series = m.Key
			}
			sent[series] = append(sent[series], i)
			if err := backend.PublishAsync(t.Context(), m, nil); err != nil {
				t.Fatal(err)
			}
			if i == total/2 {
				a.cut()
			}
		}
		times := map[string]time.Time{}
		for len(sent) > 0 {
			e := receive(t, events)
			number, series := must(strconv.Atoi(string(e.Data))), e.Priority.String()
			if e.Key != "" {
				for series = e.Key; len(sent[series]) > 0 && sent[series][0] < number; {
					sent[series] = sent[series][1:] // superseded
				}
			}
			if len(sent[series]) == 0 || sent[series][0] != number || !e.Time().After(times[series]) {
				t.Fatalf("in the series %s, event %d is out of order", series, number)
			}
			if sent[series], times[series] = sent[series][1:], e.Time(); len(sent[series]) == 0 {
				delete(sent, series)
			}
		}
	})
}

func TestPromise3SubscribedMeansSubscribed(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a, backend := connectApp(t, n, transport), n.backend()
		for i, number := range counting(1, 200) {
			f := a.ask("t"+number+[]string{".x", ".*"}[i%2], client.SubscribeOptions{})
			if err := f.Ready(patient(t)); err != nil {
				t.Fatal(err)
			}
			must(backend.Publish(t.Context(), client.Message{Topic: "t" + number + ".x", Data: []byte(number), Priority: proto.Priority(i % proto.Lanes)}))
			f.want(number)
		}
	})
}

func TestPromise9PayloadsAreOpaque(t *testing.T) {
	const topic = "房间.😀"
	largest := make([]byte, node.DefaultConfig().Limits.MaxPayload)
	_, _ = rand.NewChaCha8([32]byte{9}).Read(largest)
	payloads := [][]byte{[]byte("9007199254740993"), []byte(`{ "a" : 1.0, "a":"\u00e9<" }`), {0, 0xff, 0xc1, '\n'}, {}, largest, largest[:1500]}
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a, backend := connectApp(t, n, transport), n.backend()
		cursor := a.send(topic, "", client.PublishOptions{}).Cursor()
		live := listenTo(t, a.Client, "房间.*")
		var kept []client.Event
		for _, data := range payloads {
			a.send(topic, string(data), client.PublishOptions{})
			must(backend.Publish(t.Context(), client.Message{Topic: topic, Data: data}))
			n.publish(map[string]any{"topic": topic, "data_base64": data})
			kept = append(kept, receive(t, live), receive(t, live), receive(t, live))
		}
		replayed := a.follow(topic, client.SubscribeOptions{Cursor: cursor})
		for i, e := range kept { // only now, so that a reused buffer would show
			if sender := []string{"ann", "", ""}[i%3]; e.Topic != topic || e.Sender != sender || !bytes.Equal(e.Data, payloads[i/3]) {
				t.Errorf("event %d is %.40q on %s from %q", i, e.Data, e.Topic, e.Sender)
			}
			replayed.want(string(payloads[i/3]))
		}
		n.emit(topic, "9007199254740993")
		var number int64
		if err := receive(t, live).JSON(&number); err != nil || number != 9007199254740993 {
			t.Errorf("got %d, %v", number, err)
		}
	})
}

func TestCurrentStateDeleteEphemeralAndNoEcho(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		ann := connectApp(t, n, transport)
		own := ann.follow("room", client.SubscribeOptions{})
		ann.send("room", "1", client.PublishOptions{Key: "a", NoEcho: true})
		ann.send("room", "2", client.PublishOptions{Key: "a", NoEcho: true, Priority: proto.Low})
		ann.send("room", "3", client.PublishOptions{Key: "b", NoEcho: true})
		ann.send("room", "", client.PublishOptions{Key: "b", NoEcho: true, Delete: true})
		ann.whileAway(func() {}) // nor may replay echo them
		own.live()
		ann.send("room", "4", client.PublishOptions{Key: "pointer", Ephemeral: true})
		own.want("pointer=4")

		bob := launchApp(t, n, loopbackDevice(), client.Options{Transport: transport, Credentials: client.Fixed(n.credentials(everything("bob")))})
		bob.send("room", "5", client.PublishOptions{Key: "a"}) // his own key, beside hers
		f := bob.ask("room", client.SubscribeOptions{State: true})
		if incomplete := f.live(); incomplete || len(f.seen) != 3 {
			t.Fatalf("live after %d events; incomplete is %v", len(f.seen), incomplete)
		}
		f.wantAnyOrder("a=2", "a=5", "pointer=4")

		bob.whileAway(func() {
			ann.send("room", "", client.PublishOptions{Key: "a", Delete: true})
		})
		f.want("deleted a")
		_ = ann.Close()
		f.want("deleted pointer")
		f.wantNoMore(n, "room")
	})
}

func TestIncompleteSnapshotSaysSo(t *testing.T) {
	n := startNode(t, func(c *node.Config) { c.Topics.MaxKeys = 2 })
	a := connectApp(t, n, client.QUIC)
	for _, key := range counting(1, 3) {
		a.send("room", "x", client.PublishOptions{Key: key})
	}
	if !a.ask("room", client.SubscribeOptions{State: true}).live() {
		t.Error("a snapshot that lacks a key passed as complete")
	}
}

func TestMaxRateThinsKeysAndKeepsTheLast(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		a := launchApp(t, v.testNode, v.device(), client.Options{})
		slow, full := a.follow("prices", client.SubscribeOptions{MaxRate: 2}), a.follow("prices", client.SubscribeOptions{})
		for _, number := range counting(1, 100) {
			v.publish(`{"topic":"prices","key":"tea","data":` + number + `}`)
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(time.Second)
		got := len(slow.seen)
		if got < 9 || got > 12 || len(full.seen) != 100 {
			t.Fatalf("in five seconds, %d events at 2 a second and %d with no limit", got, len(full.seen))
		}
		for range got - 1 {
			<-slow.seen
		}
		slow.want("tea=100")
	})
}

func TestPublishDedupesByID(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a := connectApp(t, n, transport)
		f := a.follow("news", client.SubscribeOptions{})
		first := a.send("news", "1", client.PublishOptions{ID: "order-7"})
		a.whileAway(func() {})
		if again := a.send("news", "2", client.PublishOptions{ID: "order-7"}); first.Status != proto.Published || again.Status != proto.Duplicate {
			t.Errorf("%v, then %v", first.Status, again.Status)
		}
		f.want("1")
		f.wantNoMore(n, "news")
	})
}

func TestSubscriptionsAreIndependent(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t, func(c *node.Config) { c.MaxSubscriptions = 2 })
		a := connectApp(t, n, transport)
		all := newSDKFeed(t)
		opts := client.SubscribeOptions{OnEvent: all.onEvent, OnError: func(err error) { t.Error(err) }}
		sub := must(a.Subscribe("news", opts))
		for range 100 {
			sub.Unsubscribe()
			sub = must(a.Subscribe("news", opts))
		}
		other := a.follow("news", client.SubscribeOptions{}) // so the node holds just one of the rest
		if err := sub.Ready(patient(t)); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, a.ask("third", client.SubscribeOptions{}).Ready(patient(t)), proto.CodeLimit)
		n.emit("news", "1", "2")
		all.want("1", "2")
		other.want("1", "2")

		sub.Unsubscribe()
		n.emit("news", "3")
		a.whileAway(func() { n.emit("news", "4") })
		other.want("3", "4")
		if len(all.seen) > 0 {
			t.Errorf("got %s after Unsubscribe", <-all.seen)
		}
	})
}

func TestRateLimitedSubscribesAreRetried(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		a := launchApp(t, v.testNode, v.device(), client.Options{})
		for range 30 {
			a.ask("spent", client.SubscribeOptions{}).Unsubscribe()
		}
		a.reach(client.Connected)
		for range 30 {
			a.ask("spent", client.SubscribeOptions{}).Unsubscribe()
		}
		start := time.Now()
		a.follow("news", client.SubscribeOptions{}).wantNoMore(v.testNode, "news")
		if time.Since(start) < 2*virtualRTT {
			t.Error("the subscription was never refused")
		}
	}, func(c *node.Config) { c.MaxSubscriptions, c.SubscribeRate = 2, 1 })
}

func TestBlockedHandlerStopsNothingElse(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			closed := make(chan error)
			f := a.follow("news", client.SubscribeOptions{OnEvent: func(client.Event) {
				time.Sleep(3 * time.Minute) // several heartbeats
				_, err := a.Publish(t.Context(), "other", nil, client.PublishOptions{})
				inner := a.ask("inner", client.SubscribeOptions{})
				err = errors.Join(err, inner.Ready(t.Context()))
				inner.Unsubscribe()
				if len(a.states) != 1 || a.State().Status != client.Connected {
					t.Errorf("the session did not last: %+v", a.State())
				}
				closed <- errors.Join(err, a.Close())
			}})
			time.Sleep(time.Second)
			v.emit("news", "1", "2")
			if err := <-closed; err != nil {
				t.Error(err)
			}
			if time.Sleep(time.Second); len(f.seen) != 1 {
				t.Error("a handler ran after Close")
			}
		})
	})
}

// The server can replace stale values only if the client tells it to hold them back.
func TestSlowHandlerStaysFresh(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			ages := make(chan time.Duration, 1<<12)
			a.follow("prices", client.SubscribeOptions{OnEvent: func(e client.Event) {
				ages <- time.Since(e.Time())
				time.Sleep(20 * time.Millisecond)
			}})
			backend := v.backend()
			for i := range 6000 { // four times what the handler can take, for 30 seconds
				must(backend.Publish(t.Context(), client.Message{Topic: "prices", Key: strconv.Itoa(i % 10), Data: make([]byte, 128)}))
				time.Sleep(5 * time.Millisecond)
			}
			var age time.Duration
			for range len(ages) {
				age = <-ages
			}
			if t.Logf("in the end events are %v old", age); age > 3*time.Second || a.sessions.Load() != 1 {
				t.Errorf("that is stale, or %d sessions are too many", a.sessions.Load())
			}
			_ = a.Close()
		})
	})
}

func TestBadCallsLeaveTheClientConnected(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a := connectApp(t, n, transport)
		publish := func(topic string, size int, opts client.PublishOptions) error {
			_, err := a.Publish(t.Context(), topic, make([]byte, size), opts)
			return err
		}
		subscribe := func(pattern string, opts client.SubscribeOptions) error {
			_, err := a.Subscribe(pattern, opts)
			return err
		}
		request := func(method string, size int) error {
			_, err := a.Request(t.Context(), method, make([]byte, size))
			return err
		}
		wantRefusal(t, publish("news", 1<<20, client.PublishOptions{}), proto.CodeTooLarge)
		wantRefusal(t, publish("news.*", 0, client.PublishOptions{}), proto.CodeInvalid)
		wantRefusal(t, publish("news", 0, client.PublishOptions{Key: "\xff"}), proto.CodeInvalid)
		wantRefusal(t, subscribe("a..b", client.SubscribeOptions{}), proto.CodeInvalid)
		wantRefusal(t, subscribe(string(make([]byte, 1<<20)), client.SubscribeOptions{}), proto.CodeTooLarge)
		wantRefusal(t, subscribe("news", client.SubscribeOptions{Cursor: "?"}), proto.CodeInvalid)
		wantRefusal(t, subscribe("news", client.SubscribeOptions{MaxRate: -1}), proto.CodeInvalid)
		wantRefusal(t, request("nothing", 0), proto.CodeNotFound)
		wantRefusal(t, request("nothing", 1<<20), proto.CodeTooLarge)
		a.follow("news", client.SubscribeOptions{}).wantNoMore(n, "news")
		if got := a.sessions.Load(); got != 1 {
			t.Errorf("it took %d sessions", got)
		}
		_ = a.Close()
		if err := publish("news", 0, client.PublishOptions{}); !errors.Is(err, client.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestClientsShareASocketAndLeaveNoGoroutines(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	n := startNode(t)
	defer n.stop()
	shared := &quic.Transport{Conn: must(net.ListenPacket("udp", "127.0.0.1:0")), ConnectionIDLength: 8}
	defer shared.Conn.Close()
	defer shared.Close()
	for _, socket := range []*quic.Transport{nil, shared} {
		for _, transport := range append(sdkTransports, client.Auto) {
			opts := client.Options{Transport: transport, SharedUDP: socket, Credentials: client.Fixed(n.credentials(everything("ann")))}
			_ = must(client.Connect(opts)).Close() // in mid-dial
			c := must(client.Connect(opts))
			defer c.Close()
			events := listenTo(t, c, "news")
			c.NetworkChanged()
			for _, p := range proto.ByUrgency {
				must(c.Publish(context.Background(), "news", nil, client.PublishOptions{Priority: p}))
				receive(t, events)
			}
		}
	}
}
