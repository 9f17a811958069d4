package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

// onEachStore runs test with a setting for each kind of store.
func onEachStore(t *testing.T, test func(t *testing.T, withStore func(*node.Config))) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, c store.Config) {
		test(t, func(config *node.Config) { config.Storage = c.Settings })
	})
}

// mailbox is a connected client, and the events sent to its user.
type mailbox struct {
	*client.Client
	t      testing.TB
	events chan client.Event
	gaps   chan client.Gap
}

func (n *testNode) openMailbox(user, device string, opts client.Options) *mailbox {
	n.t.Helper()
	m := &mailbox{t: n.t, events: make(chan client.Event, 1<<16), gaps: make(chan client.Gap, 64)}
	opts.OnMessage, opts.OnGap = func(e client.Event) { m.events <- e }, func(g client.Gap) { m.gaps <- g }
	m.Client = n.connect(proto.Grants{User: user, Device: device}, opts)
	return m
}

// want checks the payloads of the next events, and returns the last.
func (m *mailbox) want(payloads ...string) (e client.Event) {
	m.t.Helper()
	for _, payload := range payloads {
		if e = receive(m.t, m.events); string(e.Data) != payload {
			m.t.Fatalf("got %.80s, want %.80s", e.Data, payload)
		}
	}
	return e
}

// sendDurable sends data as JSON, with any further fields, and wants it stored.
func (n *testNode) sendDurable(user, data string, fields ...string) (o api.Outcome) {
	n.t.Helper()
	body := fmt.Sprintf(`{"user":%q,"durable":true,"data":%s}`, user, strings.Join(append([]string{data}, fields...), ","))
	if n.mustCall(http.MethodPost, "/v1/publish", body, &o); o.Status != "stored" || o.Online == nil {
		n.t.Fatalf("%s: %+v", body, o)
	}
	return o
}

func (n *testNode) inbox(user, query string) (page api.InboxPage) {
	n.t.Helper()
	n.mustCall(http.MethodGet, "/v1/users/"+user+"/inbox?"+query, nil, &page)
	return page
}

func (n *testNode) awaitInbox(user, query string, waiting int) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("%d messages wait", waiting), func() bool { return len(n.inbox(user, query).Messages) == waiting })
}

func (a apiAnswer) want(t testing.TB, status int, text string) {
	t.Helper()
	if a.status != status || !bytes.Contains(a.body, []byte(text)) {
		t.Fatalf("got %d %s, want %d with %s", a.status, a.body, status, text)
	}
}

func TestPromise7RedeliveredUntilAcknowledged(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		n := startNode(t, withStore)
		deaf := n.connect(proto.Grants{User: "ann"}, client.Options{})
		if !*n.sendDurable("ann", "1", `"id":"one"`, `"category":"news"`, `"priority":"high"`).Online || *n.sendDurable("bob", "0").Online {
			t.Error("online is wrong")
		}
		n.sendDurable("ann", "2")
		n.sendDurable("ann", "3")
		_ = deaf.Close()
		n.restart()
		if r := n.publish(`{"user":"ann","durable":true,"id":"one","data":9}`); r.Status != "duplicate" {
			t.Errorf("after a restart, the id was %s", r.Status)
		}

		m := n.openMailbox("ann", "", client.Options{ManualAck: true})
		first := m.want("1")
		if !first.Durable || first.ID != "one" || first.Category != "news" || first.Priority != proto.High || time.Since(first.Time()) > patience {
			t.Errorf("got %+v", first)
		}
		m.want("2", "3")
		first.Ack()
		n.awaitInbox("ann", "", 2)
		n.restart()
		m.want("2", "3")
		_ = m.Close()

		m = n.openMailbox("ann", "", client.Options{})
		m.want("2", "3")
		_ = m.Close() // which must take the last acknowledgement with it
		m = n.openMailbox("ann", "", client.Options{})
		n.sendDurable("ann", "4")
		m.want("4")
	})
}

func TestEachDeviceHasItsOwnAcknowledgement(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		n := startNode(t, withStore)
		n.sendDurable("ann", "1")
		laptop := n.openMailbox("ann", "laptop", client.Options{Transport: client.WebSocket})
		laptop.want("1")
		_ = laptop.Close()

		phone := n.openMailbox("ann", "phone", client.Options{Transport: client.WebTransport})
		n.sendDurable("ann", "2")
		phone.want("2")
		n.awaitInbox("ann", "device=phone", 0)
		n.awaitInbox("ann", "device=laptop", 1)
		n.restart()
		n.sendDurable("ann", "3")
		n.openMailbox("ann", "laptop", client.Options{}).want("2", "3")
		phone.want("3")
	})
}

func TestInboxOverHTTP(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		n := startNode(t, withStore, func(c *node.Config) { c.Inbox.InboxMessages = 3 })
		const user, path = "a/b", "/v1/users/a%2Fb/inbox"
		n.sendDurable(user, "0", `"ttl":"1us"`)
		n.sendDurable(user, "1", `"key":"k"`)
		n.sendDurable(user, `{"n": 9007199254740993}`)
		n.publish(`{"user":"a/b","durable":true,"data_base64":"/wA="}`)
		n.call(http.MethodPost, "/v1/publish", `{"user":"a/b","durable":true,"data":4}`).want(t, http.StatusTooManyRequests, "inbox-messages")
		last := n.sendDurable(user, "5", `"key":"k"`)

		n.call(http.MethodGet, path, nil).want(t, http.StatusOK, `"data":{"n": 9007199254740993}`)
		page := n.inbox("a%2Fb", "limit=2")
		if len(page.Gaps) != 1 || page.Gaps[0].Reason != "expired" || page.Gaps[0].Count != 1 || string(page.Messages[1].DataBase64) != "\xff\x00" {
			t.Fatalf("got %+v", page)
		}
		if rest := n.inbox("a%2Fb", "cursor="+page.Next); len(rest.Messages) != 1 || rest.Messages[0].Cursor != last.Cursor || rest.Next != "" {
			t.Fatalf("got %+v", rest)
		}
		n.mustCall(http.MethodPost, path+"/ack", api.InboxAck{Cursor: page.Cursor}, nil)
		n.sendDurable(user, "6")
		n.openMailbox(user, "", client.Options{}).want("5", "6")

		live := n.publish(`{"user":"x","data":1}`).Cursor
		n.call(http.MethodPost, path+"/ack", api.InboxAck{Cursor: live}).want(t, http.StatusBadRequest, "not a cursor of an inbox")
		n.call(http.MethodPost, "/v1/publish", `{"user":"x","key":"$inbox","data":1}`).want(t, http.StatusBadRequest, "the server's")
		n.call(http.MethodPost, "/v1/publish", `{"user":"x","key":"k","delete":true,"durable":true}`).want(t, http.StatusBadRequest, "durable")
	})
}

func TestExpiryByAgeIsAGapOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(c *node.Config) { c.Inbox.InboxAge = time.Microsecond })
	n.sendDurable("ann", "1")
	n.sendDurable("ann", "2")
	m := n.openMailbox("ann", "", client.Options{})
	if gap := receive(t, m.gaps); gap.Reason != proto.Expired || gap.Count != 2 || len(m.events) > 0 {
		t.Errorf("got %+v and %d events", gap, len(m.events))
	}
	eventually(t, "the gap is acknowledged", func() bool { return len(n.inbox("ann", "").Gaps) == 0 })
}

func TestMutedCategories(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		n := startNode(t, withStore)
		wantStatus := func(event, want string) {
			t.Helper()
			if got := n.publish(event).Status; got != want {
				t.Fatalf("%s was %s, want %s", event, got, want)
			}
		}
		wantStatus(`{"user":"ann","category":"offers","data":1}`, "offline")
		n.call(http.MethodPut, "/v1/users/ann/muted/offers", nil).want(t, http.StatusOK, `{"muted":["offers"]}`)
		wantStatus(`{"user":"ann","category":"offers","data":1}`, "muted")
		n.restart()
		m := n.openMailbox("ann", "", client.Options{})
		wantStatus(`{"user":"ann","category":"offers","durable":true,"data":2}`, "muted")
		wantStatus(`{"user":"ann","category":"orders","data":3}`, "online")
		m.want("3")
		n.call(http.MethodPost, "/v1/publish", `{"users":["ann","bob"],"category":"offers","durable":true,"data":4}`).
			want(t, http.StatusOK, `"online":false,"users":{"ann":{"status":"muted"},"bob":{"status":"stored"`)
		n.call(http.MethodDelete, "/v1/users/ann/muted/offers", nil).want(t, http.StatusOK, `{"muted":[]}`)
		r, err := n.backend().Publish(patient(t), client.Message{User: "ann", Category: "offers", Durable: true, Data: []byte("5")})
		if err != nil || r.Status != proto.Stored || !r.Online {
			t.Errorf("got %+v, %v", r, err)
		}
		m.want("5")
	})
}

func padded(i, size int) []byte { return fmt.Appendf(nil, "%0*d", size, i) }

// sendNumbered pipelines durable messages 0 to count-1, each of size bytes.
func (n *testNode) sendNumbered(user string, count, size int) {
	n.t.Helper()
	b := n.backend()
	for i := range count {
		if err := b.PublishAsync(patient(n.t), client.Message{User: user, Durable: true, Data: padded(i, size)}, nil); err != nil {
			n.t.Fatal(err)
		}
	}
	if err := b.Flush(patient(n.t)); err != nil {
		n.t.Fatal(err)
	}
}

func TestALargeInboxDrainsPacedAndHighOvertakesIt(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		const size, stopAt = 4 << 10, 100
		n := startNode(t, withStore)
		count := 5 * n.cfg.Queue.QueueBytes / size
		n.sendNumbered("ann", count, size)

		var states atomic.Int32
		events, stopped, resume := make(chan client.Event, count+1), make(chan struct{}), make(chan struct{})
		c := n.connect(everything("ann"), client.Options{
			OnState: func(client.State) { states.Add(1) },
			OnGap:   func(g client.Gap) { t.Errorf("unexpected gap: %+v", g) },
			OnMessage: func(e client.Event) {
				if events <- e; bytes.Equal(e.Data, padded(stopAt, size)) {
					close(stopped)
					<-resume
				}
			},
		})
		receive(t, stopped)
		n.publish(`{"user":"ann","priority":"high","data":"alert"}`)
		// The answers come behind the alert, on the same stream.
		for range 3 {
			must(c.Publish(patient(t), "t", nil, client.PublishOptions{}))
		}
		if sent := n.metric(`buzz_sent_bytes_total`); sent > float64(n.cfg.Queue.QueueBytes) {
			t.Errorf("%.0f bytes were sent to an app that has taken %d", sent, stopAt*size)
		}
		close(resume)
		for i := range count {
			e := receive(t, events)
			if i == stopAt+1 {
				if string(e.Data) != `"alert"` {
					t.Fatal("the alert did not overtake the backlog")
				}
				e = receive(t, events)
			}
			if !bytes.Equal(e.Data, padded(i, size)) {
				t.Fatalf("message %d is %s", i, bytes.TrimLeft(e.Data, "0"))
			}
		}
		if n.awaitInbox("ann", "", 0); states.Load() != 1 {
			t.Errorf("the state changed %d times", states.Load())
		}
	})
}

// metric reads a sample of /metrics by its name and labels.
func (n *testNode) metric(name string) float64 {
	n.t.Helper()
	for line := range strings.Lines(string(n.call(http.MethodGet, "/metrics", nil).body)) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return must(strconv.ParseFloat(strings.TrimSpace(value), 64))
		}
	}
	n.t.Fatalf("there is no metric %s", name)
	return 0
}

// A session that takes nothing has its pushes replaced, and must read what they held.
func TestABurstToAStalledSessionArrivesInOrderWithNoGap(t *testing.T) {
	t.Parallel()
	const count, size = 3000, 2 << 10
	n := startNode(t, func(c *node.Config) { c.Queue.QueueBurst = 0 })
	events, resume := make(chan client.Event, count), make(chan struct{})
	n.connect(proto.Grants{User: "ann"}, client.Options{
		OnMessage: func(e client.Event) { <-resume; events <- e },
		OnGap:     func(g client.Gap) { t.Errorf("unexpected gap: %+v", g) },
	})
	n.sendNumbered("ann", count, size)
	close(resume)
	for i := range count {
		if e := receive(t, events); !bytes.Equal(e.Data, padded(i, size)) {
			t.Fatalf("message %d is %s", i, bytes.TrimLeft(e.Data, "0"))
		}
	}
}

func TestAPushCostsNoRead(t *testing.T) {
	t.Parallel()
	const count, trips = 20, "buzz_store_round_trips_total"
	n := startNode(t)
	n.sendDurable("ann", "0")
	m := n.openMailbox("ann", "", client.Options{ManualAck: true})
	m.want("0")
	n.sendDurable("ann", "1") // by its arrival, the first page has ended
	m.want("1")
	before, dearer := n.metric(trips), 0
	for i := range count {
		n.connect(proto.Grants{User: fmt.Sprint("no handler ", i)}, client.Options{})
		n.sendDurable("ann", "2")
		m.want("2")
		after := n.metric(trips)
		if after > before+1 {
			dearer++
		}
		before = after
	}
	// The node's own chores call the store about once a second, and so fall in some sends.
	if dearer > count/2 {
		t.Errorf("%d of %d sends took more than one call to the store", dearer, count)
	}
	large := `"` + strings.Repeat("x", n.cfg.Limits.MaxPayload-2) + `"`
	n.sendDurable("ann", large)
	m.want(large)
}

func TestCLISubAcknowledgesWhatItPrints(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.sendDurable("ann", `{"a": 1}`, `"category":"c"`)
	sub := startProcess(t, cliEnv(n), "sub", "--json", "--user", "ann", "--device", "d")
	sub.wantLines(`{"type":"connected"}`, `{"type":"event","priority":"normal","durable":true,"category":"c","data":{"a": 1}}`)
	n.sendDurable("ann", "2")
	sub.wantLines(`{"type":"event","priority":"normal","durable":true,"data":2}`)
	sub.stopWith(os.Interrupt)
	if left := n.inbox("ann", "device=d").Messages; len(left) > 0 {
		t.Errorf("it left %+v", left)
	}
}
