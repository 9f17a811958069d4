package edge

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

const (
	// loadWindow is how often a shard takes stock.
	loadWindow = 100 * time.Millisecond
	// Waking a connection costs far more than an event does, so a shard with many
	// busy sessions sends to each less often, and more at a time. Each adds wakeShare
	// to the tick, which leaves half of the time for making up for any delay.
	wakeCost  = 50 * time.Microsecond
	wakeShare = 2 * wakeCost
	maxTick   = 20 * time.Millisecond
	// byteCost is the CPU that a byte takes to send. What it leaves is for wake-ups.
	byteCost = 3 * time.Nanosecond
	// From a lag of strainLag, keyed events are coalesced before fan-out.
	strainLag = 50 * time.Millisecond
	maxGather = 250 * time.Millisecond
	// Low events are rationed after this many windows with this much lag, and
	// until as many have passed with neither lag nor coalescing.
	rationAfter = 3
	rationLag   = 10 * time.Millisecond
	// minQueueBytes is what a session may queue however short memory is.
	minQueueBytes = 16 << 10

	// Publishers wait while this much waits for fan-out on a shard.
	maxInboxBytes = 32 << 20
	admitPoll     = 2 * time.Millisecond
	admitPatience = 2 * time.Second
)

// load is a shard's measure of how well it keeps up, and what it does about it.
type load struct {
	// lag is how long work has lately waited for the CPU. behind says that this,
	// and not their links, is what makes most sessions' queues grow.
	lag    atomic.Int64
	behind atomic.Bool

	strain queue.Strain
	// tick is the time between two sends to a busy session. Their turns are
	// spacing apart, the last one given out being at slot.
	tick, spacing, slot time.Duration

	// While rationing, no low event is sent before restUntil.
	rationing bool
	restUntil time.Duration
	streak    int
	coalesced uint64 // the count of low events coalesced, when the window began
	lowKeyed  int    // bytes of keyed low deliveries in the window

	// What sessions with a backlog hold, as of when each was last tended.
	queuedBytes, queuedSessions int

	window        uint32
	until         time.Duration
	longest       time.Duration // wait in this window
	busy          int           // sessions sent to more than once in it
	bytes         int           // sent in it
	sends, lagged int           // sends, and those that left much behind
}

func (l *load) waited(d time.Duration) { l.longest = max(l.longest, d) }

// sent records a send to s on the lower lanes.
func (l *load) sent(s *session, bytes int) {
	l.bytes += bytes
	if s.sentWindow != l.window {
		s.sentWindow, s.sentInWindow = l.window, 0
	}
	if s.sentInWindow++; s.sentInWindow == 2 {
		// A surge can't wait for the window to end.
		if l.busy++; time.Duration(l.busy)*wakeShare > l.tick {
			l.setTick(1)
		}
	}
	if l.sends++; s.queue.Bytes() > s.srv.config.Queue.QueueBytes/8 {
		l.lagged++
	}
}

// setTick fits the busy sessions' wake-ups into a share of the CPU.
func (l *load) setTick(share float64) {
	if l.tick = min(time.Duration(float64(l.busy)*float64(wakeShare)/share), maxTick); l.tick < time.Millisecond {
		l.tick = 0
	}
	l.spacing = l.tick / time.Duration(max(l.busy, 1))
}

// nextTurn is when a session that has just been sent to may be again. Turns are
// spread over the tick, so that sessions don't wait for each other in a burst.
func (l *load) nextTurn(now time.Duration) time.Duration {
	l.slot = min(max(l.slot+l.spacing, now+l.tick/2), now+l.tick)
	return l.slot
}

// tookLow records a batch of low events.
func (l *load) tookLow(batch []delivery) {
	for _, d := range batch {
		if d.m.Keyed() {
			l.lowKeyed += len(d.m.Frame) * len(d.route.subs)
		}
	}
}

// rest follows work on the low lane. A ration is a quarter of the time.
func (l *load) rest(began, ended time.Duration) {
	if l.rationing {
		l.restUntil = max(l.restUntil, ended) + min(3*(ended-began), strainLag)
	}
}

// makeWay keeps rationed events back while urgent writes go out.
func (l *load) makeWay(now time.Duration, writes int) {
	if l.rationing && writes >= sliceSessions {
		l.restUntil = max(l.restUntil, now+min(time.Duration(writes)*wakeCost, strainLag))
	}
}

// ration decides whether to ration the low lane. Keyed low events would take all
// the CPU that there is, and everything else would wait for it in the scheduler,
// although sending fewer of them loses nothing but freshness.
func (l *load) ration(sh *shard) {
	coalesced := sh.stats.Coalesced[proto.Low]
	if flooded := l.longest >= rationLag && l.lowKeyed > l.bytes/2; flooded != l.rationing && (flooded || coalesced == l.coalesced) {
		l.streak++
	} else {
		l.streak = 0
	}
	if l.streak == rationAfter {
		l.rationing, l.streak = !l.rationing, 0
	}
	l.coalesced, l.lowKeyed = coalesced, 0
}

func (l *load) update(sh *shard) {
	now, config := sh.now.Mono, &sh.srv.config
	if now < l.until {
		return
	}
	if now > l.until+10*loadWindow {
		l.longest, l.busy, l.lagged = 0, 0, 0 // what was measured is long past
	}
	l.ration(sh)
	lag := max(l.longest, time.Duration(l.lag.Load())*2/3).Truncate(time.Millisecond)
	l.lag.Store(int64(lag))
	l.behind.Store(l.longest > strainLag/5 && 2*l.lagged > l.sends || lag > config.Queue.QueueDelay/2)

	l.setTick(max(1-float64(l.bytes)*float64(byteCost)/float64(loadWindow), 0.1))
	l.strain = queue.Strain{Pressure: float64(lag) / float64(config.Queue.QueueDelay)}
	if lag >= strainLag {
		l.strain.Pressure = max(l.strain.Pressure, config.Queue.CoalesceAt)
	}
	if budget := int(config.QueueMemory) / len(sh.srv.shards); l.queuedBytes > budget/4 {
		l.strain.Bytes = max(budget/l.queuedSessions, minQueueBytes)
	}
	l.window++
	l.until, l.longest, l.busy, l.bytes, l.sends, l.lagged = now+loadWindow, 0, 0, 0, 0, 0
}

// book records how much a session's queue holds.
func (l *load) book(s *session, bytes int) {
	l.queuedBytes += bytes - s.booked
	l.queuedSessions += min(bytes, 1) - min(s.booked, 1)
	s.booked = bytes
}

// lag is that of the slowest shard.
func (srv *Server) lag() (lag time.Duration) {
	for _, sh := range srv.shards {
		lag = max(lag, time.Duration(sh.load.lag.Load()))
	}
	return lag
}

// outrun reports whether p would add to work that the node can't keep up with.
// Keyed events cost little, since they coalesce.
func (srv *Server) outrun(p *proto.Publish) bool {
	for _, sh := range srv.shards {
		if sh.inbox.bytes[p.Priority].Load() > maxInboxBytes || p.Key == "" && p.Priority != proto.High && sh.load.behind.Load() {
			return true
		}
	}
	return false
}

func errOutrun() *proto.Error {
	return proto.Errorf(proto.CodeOverloaded, "the node is behind with its events").After(loadWindow)
}

// Admit slows a backend that outruns the node: it waits until there is room for
// p, and refuses it if that takes too long.
func (srv *Server) Admit(ctx context.Context, p *proto.Publish) error {
	for waited := time.Duration(0); srv.outrun(p); waited += admitPoll {
		if waited >= admitPatience || ctx.Err() != nil {
			return errOutrun()
		}
		time.Sleep(admitPoll)
	}
	return nil
}
