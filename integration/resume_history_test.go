package integration

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func TestResumeDeliversWhatWasMissed(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a := connectApp(t, n, transport)
		exact, wild := a.follow("news", client.SubscribeOptions{}), a.follow("rooms.*", client.SubscribeOptions{})

		a.whileAway(func() {})
		exact.live()
		wild.live()

		a.whileAway(func() {
			n.emit("news", "1", "2", "3")
			n.emit("rooms.new", "4", "5") // this topic did not exist
			n.publish(`{"user":"ann","data":6}`)
		})
		exact.want("1", "2", "3")
		wild.want("4", "5")
		a.inbox.want("6")

		a.whileAway(func() {})
		exact.wantNoMore(n, "news")
		wild.wantNoMore(n, "rooms.other")
		n.publish(`{"user":"ann","data":7}`)
		a.inbox.want("7")
	})
}

func TestResumeAfterIdlingPastHistory(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			exact, wild := a.follow("news", client.SubscribeOptions{}), a.follow("*", client.SubscribeOptions{})
			v.emit("news", "1")
			time.Sleep(3 * v.cfg.Topics.HistoryAge)
			if got := a.sessions.Load(); got != 1 {
				t.Fatalf("an idle client had %d sessions", got)
			}
			a.whileAway(func() { v.emit("news", "2") })
			exact.want("1", "2")
			wild.want("1", "2")
			exact.wantNoMore(v.testNode, "news")
			if len(a.inbox.seen) > 0 {
				t.Errorf("the user's events had a %s", <-a.inbox.seen)
			}
		})
	})
}

func TestResumeReportsWhatHistoryLost(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t, func(c *node.Config) { c.Topics.HistoryEvents = 5 })
		a := connectApp(t, n, transport)
		f := a.follow("news", client.SubscribeOptions{})
		a.whileAway(func() { n.emit("news", counting(1, 5)...) })
		f.want(counting(1, 5)...)
		late := a.follow("late", client.SubscribeOptions{})
		a.whileAway(func() { n.emit("late", counting(1, 7)...) })
		late.wantAnyOrder(append(counting(3, 7), "gap late evicted")...)
		late.wantNoMore(n, "late")
		f.wantNoMore(n, "news")
	})
}

func TestResumeFromAnUnknownCursorIsAGap(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a := connectApp(t, n, transport)
		future := must(proto.ParseCursor(n.publish(`{"topic":"news","data":1}`).Cursor))
		future[0].N += uint64(time.Hour.Microseconds())
		f := a.follow("news", client.SubscribeOptions{Cursor: future.String()})
		f.want("gap news reset")
		f.wantNoMore(n, "news")

		if state := a.whileAway(n.restart); state.ZeroRTT != (transport == client.QUIC) {
			t.Errorf("after a restart, ZeroRTT is %v", state.ZeroRTT)
		}
		f.want("gap news reset")
		a.inbox.want("gap  reset")
		f.wantNoMore(n, "news")
	})
}

func TestResumeAfterHighOvertookLow(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			first, high := newHandlerGate("1"), newHandlerGate("4")
			f := a.follow("news", client.SubscribeOptions{OnEvent: func(e client.Event) {
				first.onEvent(e)
				high.onEvent(e)
			}})
			v.publish(`{"topic":"news","data":1,"priority":"low"}`)
			receive(t, first.reached)
			v.publish(`{"topic":"news","data":2,"priority":"low"}`)
			v.publish(`{"topic":"news","data":3}`)
			v.publish(`{"topic":"news","data":4,"priority":"high"}`)
			time.Sleep(2 * time.Second) // all of them, and a checkpoint, reach the client
			close(first.open)
			receive(t, high.reached)
			a.whileAway(func() {})
			time.Sleep(time.Second)
			close(high.open)
			f.want("1", "4", "3", "2")
			f.live()
			f.wantNoMore(v.testNode, "news")
		})
	})
}

func TestResumeWithAHandlerBlockedInReplay(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		a := connectApp(t, n, transport)
		events := counting(1, 600)
		for i := range events {
			events[i] = strconv.Quote(events[i] + strings.Repeat(".", 500)) // several windows in all
		}
		gate := newHandlerGate(events[199])
		f := a.follow("news", client.SubscribeOptions{OnEvent: gate.onEvent})
		a.whileAway(func() { n.emit("news", events...) })
		receive(t, gate.reached)
		a.whileAway(func() {})

		// Confirmed while the handler is blocked, and so never announced before the next drop.
		late := a.ask("late", client.SubscribeOptions{})
		if err := late.Ready(patient(t)); err != nil {
			t.Fatal(err)
		}
		a.whileAway(func() { n.emit("late", "1") })
		close(gate.open)
		f.want(events...)
		f.wantNoMore(n, "news")
		late.want("1")
	})
}

func TestSubscribeFromAnAPICursor(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		n.emit("news", "1")
		cursor := n.publish(`{"topic":"news","data":2}`).Cursor
		n.emit("news", "3")
		a := connectApp(t, n, transport)
		own := a.send("news", "4", client.PublishOptions{})
		n.emit("news", "5")
		a.follow("news", client.SubscribeOptions{Cursor: cursor}).want("3", "4", "5")
		a.follow("news", client.SubscribeOptions{Cursor: own.Cursor()}).want("5")
	})
}

// Both the publisher's and the subscriber's connections are cut, at any stage.
func TestPromise1NoSilentLossAcrossHundredsOfCuts(t *testing.T) {
	const cuts = 300
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			random := rand.New(rand.NewPCG(1, uint64(transport)))
			reader := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			writer := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			var feeds [proto.Lanes]*sdkFeed
			for p := range feeds {
				feeds[p] = reader.follow(fmt.Sprintf("lane%d.*", p), client.SubscribeOptions{})
			}
			var published [proto.Lanes]int
			var publishers sync.WaitGroup
			done := make(chan struct{})
			for p := range feeds {
				publishers.Go(func() { published[p] = publishUntil(done, writer, proto.Priority(p)) })
			}
			for range cuts {
				time.Sleep(time.Duration(random.IntN(1200)) * time.Millisecond)
				if reader.cut(); random.IntN(2) == 0 {
					writer.cut()
				}
			}
			close(done)
			publishers.Wait()
			for p, f := range feeds {
				f.want(counting(1, published[p])...)
				f.wantNoMore(v.testNode, fmt.Sprintf("lane%d.end", p))
			}
			sessions := reader.sessions.Load()
			t.Logf("%v events by lane, over %d sessions", published, sessions)
			if sessions < cuts/3 || published[0] < cuts {
				t.Error("the test did too little")
			}
		})
	})
}

// publishUntil publishes 1, 2, 3 and so on, and returns the last.
func publishUntil(done <-chan struct{}, a *sdkApp, p proto.Priority) (last int) {
	for {
		select {
		case <-done:
			return last
		case <-time.After(40 * time.Millisecond):
		}
		_, err := a.Publish(a.t.Context(), fmt.Sprintf("lane%d.n", p), []byte(strconv.Itoa(last+1)), client.PublishOptions{Priority: p})
		if err != nil {
			a.t.Error(err)
			return last
		}
		last++
	}
}

// The same on real sockets, with the events in a dense stream.
func TestPromise1NoSilentLossWhenRealSocketsAreCut(t *testing.T) {
	const total, cuts = 5000, 25
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t, func(c *node.Config) { c.Topics.HistoryEvents = total })
		a, backend := connectApp(t, n, transport), n.backend()
		f := a.follow("news", client.SubscribeOptions{})
		random := rand.New(rand.NewPCG(2, uint64(transport)))
		for batch := range cuts {
			numbers := counting(batch*total/cuts+1, (batch+1)*total/cuts)
			for _, number := range numbers {
				if err := backend.PublishAsync(t.Context(), client.Message{Topic: "news", Data: []byte(number)}, nil); err != nil {
					t.Fatal(err)
				}
			}
			before := random.IntN(len(numbers))
			f.want(numbers[:before]...)
			a.whileAway(func() {})
			f.want(numbers[before:]...)
		}
		f.wantNoMore(n, "news")
	})
}
