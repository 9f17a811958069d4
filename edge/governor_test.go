package edge

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// bottleneck is a link with a tail-drop buffer, and a sender that always has
// more to send, under a governor and a fixed congestion window.
type bottleneck struct {
	rate func(t time.Duration) float64 // bytes a second
	// extra is delay that is none of our doing.
	extra func(t time.Duration) time.Duration
	// visit is how often the node gets round to the session.
	visit time.Duration
}

// run gives the share of the link used and the p99 of our own queue, after settle.
func (b bottleneck) run(settle, length time.Duration) (share float64, queued time.Duration) {
	const base, start = 50 * time.Millisecond, time.Hour
	type ack struct {
		at, rtt time.Duration
		bytes   int
	}
	var (
		g              governor
		p              = path{minRTT: base}
		acks           []ack
		waits          []time.Duration
		freeAt         time.Duration
		inFlight       int
		used, capacity float64
	)
	for t := time.Duration(0); t < length; t += time.Millisecond {
		for ; len(acks) > 0 && acks[0].at <= t; acks = acks[1:] {
			p.latestRTT, inFlight = acks[0].rtt, inFlight-acks[0].bytes
		}
		if t >= settle {
			capacity += b.rate(t) / 1000
		}
		if t%b.visit != 0 {
			continue
		}
		for room := g.allow(start+t, p); room > 0 && float64(inFlight) < b.rate(t)*0.35; room -= packetBytes {
			const bytes = packetBytes + packetOverhead
			wait := max(freeAt-t, 0)
			freeAt = t + wait + time.Duration(bytes/b.rate(t)*float64(time.Second))
			arrives := freeAt + base + b.extra(t)
			if len(acks) > 0 {
				arrives = max(arrives, acks[len(acks)-1].at)
			}
			acks, inFlight, p.sent = append(acks, ack{arrives, arrives - t, bytes}), inFlight+bytes, p.sent+bytes
			if g.spend(packetBytes); t >= settle {
				used, waits = used+bytes, append(waits, wait)
			}
		}
		g.next(start+t, true)
	}
	slices.Sort(waits)
	return used / capacity, waits[len(waits)*99/100]
}

func steady(bits float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return bits / 8 }
}

func stepAt(at time.Duration, before, after float64) func(time.Duration) float64 {
	return func(t time.Duration) float64 {
		if t < at {
			return before / 8
		}
		return after / 8
	}
}

func TestGovernor(t *testing.T) {
	const ms, second = time.Millisecond, time.Second
	random := rand.New(rand.NewPCG(1, 1))
	none := func(time.Duration) time.Duration { return 0 }
	from := func(at, d time.Duration) func(time.Duration) time.Duration {
		return func(t time.Duration) time.Duration {
			if t < at {
				return 0
			}
			return d
		}
	}
	for _, c := range []struct {
		name     string
		link     bottleneck
		settle   time.Duration
		minShare float64
		maxQueue time.Duration
	}{
		{"thin", bottleneck{steady(1e6), none, ms}, 3 * second, 0.95, 45 * ms},
		{"very thin", bottleneck{steady(1e5), none, ms}, 8 * second, 0.7, 250 * ms},
		{"fast", bottleneck{steady(50e6), none, ms}, 3 * second, 0.95, 45 * ms},
		{"a late node", bottleneck{steady(8e6), none, 25 * ms}, 3 * second, 0.9, 80 * ms},
		{"slows down", bottleneck{stepAt(5*second, 10e6, 1e6), none, ms}, 12 * second, 0.9, 45 * ms},
		{"speeds up", bottleneck{stepAt(5*second, 1e6, 10e6), none, ms}, 10 * second, 0.9, second},
		{"jitter", bottleneck{steady(6e6), func(time.Duration) time.Duration { return time.Duration(random.Int64N(int64(60 * ms))) }, ms}, 3 * second, 0.6, second},
		{"somebody else's queue", bottleneck{steady(1e6), from(2*second, 200*ms), ms}, 3 * second, 0.5, second},
		{"speeds up behind a lasting delay", bottleneck{stepAt(5*second, 1e6, 10e6), from(2*second, 45*ms), ms}, 12 * second, 0.85, 150 * ms},
		{"a longer route", bottleneck{steady(1e6), from(2*second, 45*ms), ms}, 3 * second, 0.7, second},
	} {
		share, queued := c.link.run(c.settle, 30*second)
		if share < c.minShare || queued > c.maxQueue {
			t.Errorf("%s: used %.2f of the link, with a queue of %v", c.name, share, queued)
		}
	}
}

func TestGovernorTellsALostPacketFromAQueueOnWebSocket(t *testing.T) {
	const ms = time.Millisecond
	for slow, wantPaced := range map[int]bool{3: false, 8: true} {
		var g governor
		var l socketLink
		paced := false
		for i := range 40 {
			rtt := 80*ms + time.Duration(i)
			if i%20 >= 20-slow {
				rtt += 150 * ms
			}
			l.Ponged(rtt)
			l.sent.Add(8 << 10)
			g.allow(time.Hour+time.Duration(i)*probeEvery, l.Path())
			paced = paced || g.rate > 0
		}
		if paced != wantPaced {
			t.Errorf("%d slow pings in a row: paced is %v", slow, paced)
		}
	}
}
