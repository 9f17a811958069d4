package edge

import (
	"cmp"
	"math"
	"time"
)

// path is what a link knows of the network. Bytes are totals.
type path struct {
	latestRTT, smoothedRTT, minRTT time.Duration
	sent, lost                     uint64
	packetsIn                      uint64 // 0 on a link that does not count them
	window                         int    // what congestion control lets be in flight
	// recentRTT is the lowest of the last few samples, on a link that has so few
	// that one lost packet can delay all those of a step. Otherwise it is 0.
	recentRTT time.Duration
}

const (
	governStep = 100 * time.Millisecond
	// Pacing starts when packets queue for longer than startDelay, and aims at targetDelay.
	startDelay  = 70 * time.Millisecond
	targetDelay = 20 * time.Millisecond
	clearDelay  = 10 * time.Millisecond
	// drainTime is the time in which an excess of delay is to be worked off.
	drainTime = 400 * time.Millisecond
	minRate   = 4000 // bytes a second
	// A queue that pacing has not shortened in foreignAfter is somebody else's.
	// Yielding to it would only starve us, so pacing stops for foreignPause.
	foreignAfter = 2500 * time.Millisecond
	foreignPause = 5 * time.Second
	// At 90% of its capacity, a link works off any delay below startDelay in this
	// time. What is left is jitter or a longer route, and hides any room to grow.
	lastingAfter = 800 * time.Millisecond
	// Pacing also stops when it has held nothing back for needlessAfter.
	needlessAfter = 2 * time.Second
	// A paced write is about one packet: less wastes the link on headers, and
	// more makes a high event wait.
	packetBytes    = 1150
	packetOverhead = 32
	// minInFlight is the least that could have caused a queue worth pacing for.
	minInFlight = 4 * packetBytes
	rateSteps   = 3
)

// governor paces a session's lower lanes so that the network's own queue stays
// short: congestion control alone fills it, and high events then wait there.
// It does no I/O. Its zero value does not pace.
type governor struct {
	// steps are the latest steps, newest first.
	steps   [12]step
	lowest  time.Duration // RTT sample of this step, or 0
	sampled time.Duration // the last sample, to tell a new one

	rate     float64 // bytes a second, or 0 when not pacing
	capacity float64 // what was delivered when the link was last full
	tokens   float64
	filledAt time.Duration
	// When something was last held back; since when the delay has been high, or
	// clear, or the rate at its floor (0 if it is not); until when pacing is paused.
	heldAt, highSince, clearSince, floorSince, pausedUntil time.Duration
}

type step struct {
	at time.Duration
	// sent is the bytes sent by then. arrived is those known to have got through.
	sent, arrived float64
}

// allow says how many bytes the lower lanes may write now.
func (g *governor) allow(now time.Duration, p path) int {
	if p.latestRTT != g.sampled {
		if g.sampled = p.latestRTT; g.lowest == 0 || p.latestRTT < g.lowest {
			g.lowest = p.latestRTT
		}
	}
	if elapsed := now - g.steps[0].at; elapsed > time.Second {
		// What was learnt before a pause says little about now.
		*g = governor{sampled: g.sampled}
		g.steps[0] = step{now, float64(p.sent), float64(p.sent - p.lost)}
	} else if elapsed >= governStep {
		g.step(now, p)
	}
	if g.rate == 0 {
		return math.MaxInt
	}
	// A turn that the node was late for is made up. Otherwise less would be
	// delivered than the rate, which follows what is delivered, down and down.
	burst := 1.5 * g.quantum()
	if g.heldAt >= g.filledAt {
		burst += g.rate * governStep.Seconds()
	}
	g.tokens, g.filledAt = min(g.tokens+g.rate*(now-g.filledAt).Seconds(), burst), now
	if g.tokens < packetBytes {
		g.heldAt = now
		return 0
	}
	if g.tokens < 2*packetBytes {
		return packetBytes
	}
	return int(g.tokens)
}

// quantum is what a paced session sends at a time.
func (g *governor) quantum() float64 { return max(packetBytes, g.rate*clearDelay.Seconds()/2) }

// spend records a write on any lane.
func (g *governor) spend(bytes int) {
	if g.rate > 0 {
		g.tokens -= float64(bytes + packetOverhead*(1+bytes/1400))
	}
}

// next is when to ask again. waiting says that events have been left behind.
func (g *governor) next(now time.Duration, waiting bool) time.Duration {
	if g.rate == 0 || g.tokens >= packetBytes {
		return now
	}
	if waiting {
		g.heldAt = now
	}
	return now + min(time.Duration((g.quantum()-g.tokens)/g.rate*float64(time.Second))+1, governStep)
}

// sentAt estimates the bytes that had been sent by a time in the last steps.
func (g *governor) sentAt(at time.Duration) float64 {
	for i, newer := range g.steps[:len(g.steps)-1] {
		older := g.steps[i+1]
		if older.at == 0 {
			return newer.sent
		}
		if older.at <= at {
			return older.sent + (newer.sent-older.sent)*float64(at-older.at)/float64(newer.at-older.at)
		}
	}
	return g.steps[len(g.steps)-1].sent
}

func (g *governor) step(now time.Duration, p path) {
	copy(g.steps[1:], g.steps[:])
	g.steps[0] = step{at: now, sent: float64(p.sent)}
	// What was sent a round trip ago has been acknowledged, or lost.
	acknowledged := g.sentAt(now - p.latestRTT)
	g.steps[0].arrived = max(acknowledged-float64(p.lost), g.steps[1].arrived)
	// An old sample is good enough to go on pacing by, but not to start.
	lowest := cmp.Or(g.lowest, p.latestRTT)
	fresh := g.lowest != 0
	g.lowest = 0
	back := rateSteps
	for g.steps[back].at == 0 {
		back--
	}
	delivered := (g.steps[0].arrived - g.steps[back].arrived) / (now - g.steps[back].at).Seconds()
	// On a very thin link, a full packet takes a while even with no queue.
	sending := time.Duration(packetBytes / max(delivered, 2*minRate) * float64(time.Second))
	delay := lowest - p.minRTT - max(sending-clearDelay, 0)
	if delay > startDelay && p.recentRTT != 0 && p.recentRTT-p.minRTT <= startDelay {
		return
	}
	if g.rate == 0 {
		if !fresh || delay <= startDelay || now < g.pausedUntil || float64(p.sent)-acknowledged < minInFlight {
			return
		}
		g.tokens, g.filledAt, g.heldAt, g.highSince, g.clearSince, g.floorSince = 0, now, now, 0, 0, 0
	}
	g.steer(now, delay, delivered)
}

func (g *governor) steer(now, delay time.Duration, delivered float64) {
	since := func(start *time.Duration, holds bool) time.Duration {
		if !holds {
			*start = 0
			return 0
		}
		if *start == 0 {
			*start = now
		}
		return now - *start
	}
	high, clear := since(&g.highSince, delay > startDelay), since(&g.clearSince, delay < clearDelay)
	// What a late turn makes up for queues behind itself.
	floored := since(&g.floorSince, delay > targetDelay+now-g.filledAt && delay <= startDelay && g.rate <= 0.9*g.capacity)
	waiting := now-g.heldAt <= 2*governStep
	switch {
	case high > foreignAfter:
		g.rate, g.pausedUntil = 0, now+foreignPause
	case now-g.heldAt > needlessAfter:
		g.rate = 0
	case delay >= clearDelay:
		g.rate = max(delivered*max(1+float64(targetDelay-delay)/float64(drainTime), 0.5), minRate)
		// A lesser delay may be jitter, which slowing down would never cure. If
		// the link really has shrunk, the delay will grow and say so.
		if delay > startDelay {
			g.capacity = delivered
			break
		}
		if floored > lastingAfter && waiting {
			g.capacity *= 1.05
		}
		g.rate = max(g.rate, 0.9*g.capacity)
	case !waiting:
		// With nothing waiting, a higher rate would be untested.
	case clear > time.Second:
		g.rate *= 1.25
	default:
		g.rate = max(g.rate, delivered) * 1.05
	}
}
