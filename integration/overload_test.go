package integration

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// These tests run in virtual time, so a bound on a delay is about behaviour and not about the machine.

func smallQueue(c *node.Config) { c.Queue.QueueBytes, c.Queue.QueueBurst = 64<<10, 0 }

func sleeps(d time.Duration) func() { return func() { time.Sleep(d) } }

// closures counts the times that a client is closed with code.
func closures(code proto.Code) (*atomic.Int32, client.Options) {
	count := new(atomic.Int32)
	return count, client.Options{OnState: func(s client.State) {
		if e, ok := errors.AsType[*proto.Error](s.Err); ok && e.Code == code {
			count.Add(1)
		}
	}}
}

func TestPromise1NoSilentLossUnderOverload(t *testing.T) {
	for seed := range uint64(3) {
		simulated(t, func(t *testing.T, n *simNode) {
			watchers := map[string]*simWatcher{
				"thin link":    n.watch(n.dial("a", thinLink, client.Options{}), "t.*", nil),
				"webtransport": n.watch(n.dial("b", thinLink, client.Options{Transport: client.WebTransport}), "t.>", nil),
				"slow handler": n.watch(n.dial("c", fastLink, client.Options{}), "t.*", sleeps(2*time.Millisecond)),
				"healthy":      n.watch(n.dial("d", fastLink, client.Options{}), "t.*", nil),
			}
			random := rand.New(rand.NewPCG(seed, 0))
			var published []simEvent
			for range 80 {
				from := len(published)
				for range 1 + random.IntN(200) {
					published = append(published, randomEvent(random, len(published)))
				}
				n.publish(published[from:]...)
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
			}
			time.Sleep(20 * time.Second)
			for name, w := range watchers {
				delivered, superseded, reported := audit(t, published, w)
				if delivered+superseded+reported != len(published) || name != "healthy" && (superseded == 0 || reported == 0) {
					t.Errorf("seed %d, %s: %d published, but %d delivered, %d superseded and %d reported", seed, name, len(published), delivered, superseded, reported)
				}
			}
			for _, series := range []string{`low",reason="shed`, `normal",reason="shed`, `normal",reason="coalesced`, `normal",reason="expired`} {
				if n.metric(`buzz_dropped_total{priority="`+series) == 0 {
					t.Errorf("nothing was counted for %s", series)
				}
			}
		}, smallQueue)
	}
}

func randomEvent(random *rand.Rand, i int) simEvent {
	e := simEvent{Topic: fmt.Sprint("t.", random.IntN(4)), Data: simData(i, 20+random.IntN(300))}
	if roll := random.IntN(100); roll < 2 {
		e.Priority = proto.High
	} else if roll < 40 {
		e.Priority = proto.Low
	}
	if roll := random.IntN(10); roll < 4 {
		e.Key = strconv.Itoa(random.IntN(60))
	} else if roll == 4 && e.Priority != proto.High {
		e.TTL = "100ms"
	}
	return e
}

// audit checks order, and sorts what was published by what became of it.
func audit(t *testing.T, published []simEvent, w *simWatcher) (delivered, superseded, reported int) {
	t.Helper()
	events, _, gaps := w.seen()
	line := func(e simEvent) string {
		if e.Key != "" {
			return e.Topic + " key " + e.Key
		}
		return e.Topic + " " + e.Priority.String()
	}
	got, newest := map[int]bool{}, map[string]int{}
	for _, e := range events {
		i := simNumber(e)
		if last, ok := newest[line(published[i])]; ok && i <= last {
			t.Fatalf("%s: event %d came after %d", line(published[i]), i, last)
		}
		got[i], newest[line(published[i])] = true, i
	}
	for i, e := range published {
		if !got[i] && e.Key != "" && newest[line(e)] > i {
			superseded++
		}
	}
	for _, g := range gaps {
		if reported += int(g.Count); g.Count == 0 || g.Priority == proto.High {
			t.Errorf("unexpected gap: %+v", g)
		}
	}
	return len(got), superseded, reported
}

func TestPromise4TheLastValueLands(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		w := n.watch(n.dial("a", thinLink, client.Options{}), "prices.*", nil)
		const keys = 2000 // seven times what the queue holds
		var published []simEvent
		for range 40 {
			from := len(published)
			for i := from; i < from+250; i++ {
				published = append(published, simEvent{Topic: fmt.Sprint("prices.", i%2), Key: strconv.Itoa(i % keys), Data: simData(i, 200)})
			}
			n.publish(published[from:]...)
			time.Sleep(60 * time.Millisecond)
			if queued := n.metric("buzz_queued_bytes"); queued > 64<<10 {
				t.Fatalf("%.0f bytes are queued", queued)
			}
		}
		time.Sleep(15 * time.Second)
		if delivered, superseded, reported := audit(t, published, w); delivered+superseded != len(published) || reported != 0 {
			t.Errorf("%d published, %d delivered, %d superseded, %d reported", len(published), delivered, superseded, reported)
		}
		if n.metric(`buzz_dropped_total{priority="normal",reason="deferred`) == 0 {
			t.Error("the keys fitted in the queue")
		}
	}, smallQueue)
}

func TestPromise5HighGoesFirst(t *testing.T) {
	for _, transport := range []client.Transport{client.QUIC, client.WebTransport} {
		simulated(t, func(t *testing.T, n *simNode) {
			c := n.dial("a", thinLink, client.Options{Transport: transport})
			alerts, prices := n.watch(c, "alerts", nil), n.watch(c, "prices", nil)
			const ticks = 100
			for tick := range ticks {
				batch := make([]simEvent, 200, 201)
				for i := range batch {
					batch[i] = simEvent{Topic: "prices", Key: strconv.Itoa(i), Data: simData(tick, 200)}
				}
				n.publish(append(batch, simEvent{Topic: "alerts", Priority: proto.High, Data: simData(tick, 100)})...)
				time.Sleep(97 * time.Millisecond)
			}
			got, ages, gaps := alerts.seen()
			if len(got) != ticks || len(gaps) > 0 {
				t.Fatalf("%v: %d alerts and %d gaps", transport, len(got), len(gaps))
			}
			// Left to congestion control, the link's buffer would hold each for 300 ms.
			if worst := slices.Max(ages[ticks/3:]); worst > thinLink.buffer/2 {
				t.Errorf("%v: an alert took %v", transport, worst)
			}
			// The governor must not get there by leaving the link idle.
			events, _, _ := prices.seen()
			share := float64(len(events)*200*8) / 9.7 / float64(thinLink.bitsPerSecond)
			if share < 0.7 {
				t.Errorf("%v: payload was %.2f of the link", transport, share)
			}
		})
	}
}

func TestPromise5ASessionThatCannotTakeItsHighEventsIsClosed(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		closed, opts := closures(proto.CodeTooSlow)
		w := n.watch(n.dial("a", thinLink, opts), "alerts", nil)
		published := make([]simEvent, 300)
		for i := range published {
			published[i] = simEvent{Topic: "alerts", Priority: proto.High, Data: simData(i, 1000)}
		}
		n.publish(published...)
		time.Sleep(20 * time.Second)
		// It then resumes, and history has them all.
		if delivered, _, _ := audit(t, published, w); closed.Load() != 1 || delivered != len(published) {
			t.Errorf("closed %d times, and %d were delivered", closed.Load(), delivered)
		}
	}, smallQueue)
}

func TestPromise6ASlowSessionHurtsOnlyItself(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		unblock := make(chan struct{})
		defer close(unblock)
		n.watch(n.dial("stuck", fastLink, client.Options{}), "t", func() { <-unblock })
		healthy := n.watch(n.dial("healthy", fastLink, client.Options{}), "t", nil)
		start := time.Now()
		const rounds = 200
		for range rounds {
			n.publish(slices.Repeat([]simEvent{{Topic: "t", Data: simData(0, 4000)}}, 5)...)
			time.Sleep(20 * time.Millisecond)
		}
		events, ages, gaps := healthy.seen()
		if took := time.Since(start); took != rounds*20*time.Millisecond || len(events) != 5*rounds || len(gaps) > 0 || slices.Max(ages) > 20*time.Millisecond {
			t.Errorf("publishing took %v; the healthy session got %d events and %d gaps, within %v", took, len(events), len(gaps), slices.Max(ages))
		}
		if queued := n.metric("buzz_queued_bytes"); queued == 0 || queued > 1<<20 {
			t.Errorf("%.0f bytes are queued", queued)
		}
		if time.Sleep(30 * time.Second); n.metric(`buzz_closed_total{code="too_slow`) != 1 {
			t.Error("the session that takes nothing was not closed")
		}
	})
}

func TestABurstOnAHealthyLinkArrivesWhole(t *testing.T) {
	for _, burst := range []struct {
		link                 simLink
		batches, count, size int
	}{
		{simLink{50e6, 100 * time.Millisecond, 200 * time.Millisecond}, 10, 1000, 64},
		{fastLink, 1, 60, 64 << 10},
	} {
		simulated(t, func(t *testing.T, n *simNode) {
			w := n.watch(n.dial("a", burst.link, client.Options{}), "t", nil)
			for range burst.batches {
				n.publish(slices.Repeat([]simEvent{{Topic: "t", Data: simData(0, burst.size)}}, burst.count)...)
			}
			// Slow start alone needs five round trips for the first burst.
			time.Sleep(max(10*burst.link.rtt, 200*time.Millisecond))
			if events, _, gaps := w.seen(); len(events) != burst.batches*burst.count || len(gaps) > 0 {
				t.Errorf("%+v: %d events and gaps %v", burst, len(events), gaps)
			}
		})
	}
}

func TestASlowHandlerGetsFreshValues(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		var slow atomic.Bool
		w := n.watch(n.dial("a", fastLink, client.Options{}), "t", func() {
			if slow.Load() {
				time.Sleep(10 * time.Millisecond)
			}
		})
		// A burst while it is fast widens the window, which must narrow again.
		n.publish(slices.Repeat([]simEvent{{Topic: "t", Data: simData(0, 700)}}, 1000)...)
		time.Sleep(time.Second)
		slow.Store(true)
		for tick := range 500 {
			batch := make([]simEvent, 10)
			for i := range batch {
				batch[i] = simEvent{Topic: "t", Key: strconv.Itoa(i), Data: simData(tick, 200)}
			}
			n.publish(batch...)
			time.Sleep(20 * time.Millisecond)
		}
		if _, ages, _ := w.seen(); slices.Max(ages[len(ages)-300:]) > 400*time.Millisecond {
			t.Errorf("values were up to %v old", slices.Max(ages[len(ages)-300:]))
		}
	})
}

func TestAFloodStarvesNoOtherTopicOrLane(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		c := n.dial("a", thinLink, client.Options{})
		n.watch(c, "flood", nil)
		quiet, low := n.watch(c, "quiet", nil), n.watch(c, "low", nil)
		for tick := range 50 {
			batch := slices.Repeat([]simEvent{{Topic: "flood", Data: simData(0, 1000)}}, 60)
			n.publish(append(batch, simEvent{Topic: "quiet", Data: simData(tick, 50)}, simEvent{Topic: "low", Key: "k", Priority: proto.Low, Data: simData(tick, 50)})...)
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(500 * time.Millisecond)
		if events, _, gaps := quiet.seen(); len(events) != 50 || len(gaps) > 0 {
			t.Errorf("the quiet topic got %d events, and gaps %v", len(events), gaps)
		}
		if events, _, _ := low.seen(); len(events) == 0 || simNumber(events[len(events)-1]) != 49 {
			t.Errorf("the low key got %d events, but not its last", len(events))
		}
	})
}

func TestShortMemoryShrinksEveryQueue(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		unblock := make(chan struct{})
		defer close(unblock)
		for i := range 30 {
			n.watch(n.dial(strconv.Itoa(i), fastLink, client.Options{}), "t", func() { <-unblock })
		}
		for range 20 {
			n.publish(slices.Repeat([]simEvent{{Topic: "t", Data: simData(0, 10_000)}}, 10)...)
			time.Sleep(100 * time.Millisecond)
		}
		if queued := n.metric("buzz_queued_bytes"); queued == 0 || queued > 16<<20 {
			t.Errorf("%.0f bytes are queued, of 64 MiB for the whole node", queued)
		}
	}, func(c *node.Config) { c.Memory = 64 << 20 })
}

func TestHandshakesArePaced(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		var clients []*client.Client
		for i := range 80 {
			clients = append(clients, n.dial(strconv.Itoa(i), fastLink, client.Options{}))
		}
		time.Sleep(200 * time.Millisecond)
		early := n.metric("buzz_sessions")
		for _, c := range clients {
			if err := c.Ready(patient(t)); err != nil {
				t.Fatal(err)
			}
		}
		if early == 0 || early > 40 {
			t.Errorf("%.0f sessions were in after 200 ms, at 50 a second", early)
		}
	}, func(c *node.Config) { c.HandshakeRate = 50 })
}

func TestHandshakesThatPileUpAreValidatedAndThenRefused(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		far := simLink{1e9, time.Second, 400 * time.Millisecond}
		returning := n.dial("returning", far, client.Options{})
		time.Sleep(3 * time.Second)
		_ = returning.Suspend()
		time.Sleep(3 * time.Second)

		var crowd []*client.Client
		for i := range 20 {
			crowd = append(crowd, n.dial(strconv.Itoa(i), far, client.Options{}))
		}
		time.Sleep(450 * time.Millisecond)
		returning.Resume() // it knocks just after the crowd has taken its places
		time.Sleep(2*far.rtt + 100*time.Millisecond)
		if returning.State().Status != client.Connected {
			t.Errorf("the returning client is not in: %+v", returning.State())
		}
		if n.metric(`buzz_admission_total{outcome="validated`) == 0 || n.metric(`buzz_admission_total{outcome="refused`) == 0 {
			t.Error("the crowd was not asked for proof, or none of it was refused")
		}
		for _, c := range crowd {
			if err := c.Ready(patient(t)); err != nil {
				t.Fatal(err)
			}
		}
	}, func(c *node.Config) { c.MaxHandshakes = 8 })
}

func TestSessionAndUserLimits(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		first, second := n.dial("a", fastLink, client.Options{}), n.dial("a", fastLink, client.Options{})
		accepted := func(c *client.Client) (count int) {
			for {
				_, err := c.Publish(patient(t), "t", nil, client.PublishOptions{})
				if e, ok := errors.AsType[*proto.Error](err); ok && e.Code == proto.CodeRateLimited && e.RetryAfter > 0 {
					return count
				} else if count++; err != nil || count > 100 {
					t.Fatalf("publish %d: %v", count, err)
				}
			}
		}
		if own, shared := accepted(first), accepted(second); own != 10 || shared > 1 {
			t.Errorf("a session published %d in a burst, and then the user's other one %d", own, shared)
		}
		refused, opts := closures(proto.CodeLimit)
		third := n.dial("a", fastLink, opts)
		if time.Sleep(time.Second); refused.Load() == 0 {
			t.Error("a third session was let in")
		}
		_ = first.Close()
		if err := third.Ready(patient(t)); err != nil {
			t.Error(err)
		}
		n.watch(second, "one", nil)
		if err := must(second.Subscribe("two", client.SubscribeOptions{})).Ready(patient(t)); proto.AsError(err).Code != proto.CodeLimit {
			t.Errorf("a second subscription got %v", err)
		}
	}, func(c *node.Config) {
		c.PublishRate, c.UserRateFactor, c.MaxUserSessions, c.MaxSubscriptions = 5, 1, 2, 1
	})
}
