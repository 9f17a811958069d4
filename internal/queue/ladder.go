package queue

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// relief is how far below a threshold shedding goes, as a share of the byte
	// budget, so that it happens in batches and not at every push.
	relief = 0.05
	// burstDelays is how many delay budgets a burst has in which to drain.
	burstDelays = 4
	// maxGapFlows is how many topics of one subscription may wait with only a gap
	// to tell. Past that they become one gap, for the whole pattern.
	maxGapFlows = 64
)

// Strain is the node's own trouble, which drives the same ladder.
type Strain struct {
	// Pressure is a floor under the queue's pressure.
	Pressure float64
	// Bytes, if set, is all that the node can spare for this queue.
	Bytes int
}

// Deferral says that a subscription's keyed events on a lane were taken out of
// the queue. They are to be fetched from current state when there is room.
type Deferral struct {
	Sub    uint64
	Lane   proto.Priority
	Oldest uint64 // the lowest stamp taken
}

// Outcome is what Tend leaves to its caller.
type Outcome struct {
	Deferred []Deferral
	// Overflow says that high events alone are over the budget.
	Overflow bool
}

// Tend climbs the pressure ladder. Call it when Push asks, and every few tens
// of milliseconds while events wait.
func (q *Queue) Tend(now Now, strain Strain) (out Outcome) {
	limits := q.limits
	if q.expiring {
		q.expire(now.Wall)
	}
	budget, ceiling := q.budgets(now.Mono, strain)

	// Low events go for their own wait or for that of the lanes above them, but
	// not for that of other low events, or a flood would starve a quiet topic.
	urgent := min(q.lanes[proto.High].since(), q.lanes[proto.Normal].since())
	waited := func(since time.Duration) float64 { return float64(now.Mono-since) / float64(limits.QueueDelay) }
	pressure := max(float64(q.Bytes())/budget, waited(min(urgent, q.lanes[proto.Low].since())), strain.Pressure)
	if !limits.FixedThresholds {
		pressure = max(pressure, float64(q.forecast.wait(now.Mono, q.Bytes(), limits.QueueDelay))/float64(limits.QueueDelay))
	}
	// Stopping lower than it starts keeps coalescing from flapping.
	if pressure >= limits.CoalesceAt && !q.coalescing {
		q.coalesce()
	} else if pressure < limits.CoalesceAt/2 {
		q.coalescing = false
	}

	if max(waited(urgent), strain.Pressure) >= limits.ShedLowAt {
		q.shedBefore(proto.Low, math.MaxInt64)
	} else if pressure >= limits.ShedLowAt {
		q.shedBefore(proto.Low, now.Mono-time.Duration(limits.ShedLowAt*float64(limits.QueueDelay)))
	}
	if float64(q.Bytes()) >= limits.ShedLowAt*ceiling {
		q.shedDownTo(proto.Low, int((limits.ShedLowAt-relief)*ceiling))
	}
	if float64(q.Bytes()) >= limits.ShedOtherAt*ceiling {
		out.Deferred = q.makeRoom(int((limits.ShedOtherAt - relief) * ceiling))
	}
	out.Overflow = float64(q.lanes[proto.High].live) > ceiling

	for i := range q.lanes {
		q.lanes[i].tidy()
	}
	if q.alarm = min(q.Bytes()+int(relief*ceiling), int(ceiling)+1); out.Overflow {
		q.alarm = math.MaxInt // there is nothing more to do but close
	}
	if q.Empty() {
		q.rest()
	}
	return out
}

// budgets returns the byte budget, and the ceiling at which bytes are shed,
// which for a moment after the queue fills also has room for a burst.
func (q *Queue) budgets(now time.Duration, strain Strain) (budget, ceiling float64) {
	bytes, burst := q.limits.QueueBytes, q.limits.QueueBurst
	if strain.Bytes > 0 {
		bytes, burst = min(bytes, strain.Bytes), min(burst, max(0, strain.Bytes-bytes))
	}
	if q.fullSince == 0 && float64(q.Bytes()) >= q.limits.ShedLowAt*float64(bytes) {
		q.fullSince = now
	} else if q.Bytes() < bytes/8 {
		q.fullSince = 0
	}
	if q.fullSince != 0 && now-q.fullSince >= burstDelays*q.limits.QueueDelay {
		burst = 0
	}
	return float64(bytes), float64(bytes + burst)
}

// coalesce begins coalescing, with the events that already wait.
func (q *Queue) coalesce() {
	q.coalescing = true
	for p := range q.lanes {
		l := &q.lanes[p]
		for _, f := range l.sorted() {
			items := f.takeKeyed()
			l.unbook(items)
			for _, it := range items {
				if stale := l.file(it, true); stale != nil {
					q.dropped(stale, Coalesced)
				}
			}
		}
	}
}

// expire drops the expired events at the front of each flow. Pop finds the rest.
func (q *Queue) expire(wall uint64) {
	for p := range q.lanes {
		l := &q.lanes[p]
		for _, f := range l.sorted() {
			for f.plain.len() > 0 && f.plain.all()[0].m.ExpiredAt(wall) {
				q.lose(f, f.popPlain(), Expired)
			}
			for f.keyed.len() > 0 && f.keyed.all()[0].m.ExpiredAt(wall) {
				q.lose(f, f.popKeyed(), Expired)
			}
		}
	}
}

// shedBefore sheds the live unkeyed events that came up to cutoff, along with
// any pulled ones ahead of them.
func (q *Queue) shedBefore(p proto.Priority, cutoff time.Duration) {
	l := &q.lanes[p]
	for _, f := range l.sorted() {
		for at := since(f.plain.all()); at <= cutoff && at != math.MaxInt64; at = since(f.plain.all()) {
			q.lose(f, f.popPlain(), Shed)
		}
	}
}

// shedDownTo sheds a lane's unkeyed events until the queue holds target bytes.
// It cuts the largest flows down to one level, each from its oldest event.
func (q *Queue) shedDownTo(p proto.Priority, target int) {
	l := &q.lanes[p]
	largest := slices.DeleteFunc(slices.Clone(l.sorted()), func(f *flow) bool { return since(f.plain.all()) == math.MaxInt64 })
	slices.SortStableFunc(largest, func(a, b *flow) int { return cmp.Compare(b.plainBytes, a.plainBytes) })
	level, kept := 0, target-q.Bytes()
	for i, f := range largest {
		kept += f.plainBytes
		if level = max(0, kept/(i+1)); i+1 < len(largest) && level >= largest[i+1].plainBytes {
			break
		}
	}
	for _, f := range largest {
		for f.plainBytes > level && q.Bytes() > target {
			q.lose(f, f.popPlain(), Shed)
		}
	}
}

// makeRoom brings the queue down to target bytes if it can without touching high.
// Putting off keys loses nothing, so where it frees a good part it comes first.
func (q *Queue) makeRoom(target int) []Deferral {
	deferred := q.deferKeys(nil, target, target/8)
	q.shedDownTo(proto.Normal, target)
	return q.deferKeys(deferred, target, 0)
}

// deferKeys takes out the keyed events of subscriptions that have over least
// bytes of them on a lane, low first, until the queue holds target bytes.
func (q *Queue) deferKeys(deferred []Deferral, target, least int) []Deferral {
	for _, p := range []proto.Priority{proto.Low, proto.Normal} {
		l := &q.lanes[p]
		if q.Bytes() <= target {
			break
		}
		bytes := map[uint64]int{}
		for _, f := range l.sorted() {
			bytes[f.sub] += f.keyedBytes
		}
		places := map[uint64]int{} // in deferred
		for _, f := range l.sorted() {
			if bytes[f.sub] <= least || f.keyed.len() == 0 {
				continue
			}
			if _, ok := places[f.sub]; !ok {
				places[f.sub] = len(deferred)
				deferred = append(deferred, Deferral{f.sub, p, math.MaxUint64})
			}
			items, d := f.takeKeyed(), &deferred[places[f.sub]]
			l.unbook(items)
			d.Oldest = min(d.Oldest, lowest(items))
			for _, it := range items {
				q.dropped(it.m, Deferred)
			}
		}
	}
	return deferred
}

// tidy forgets the flows that have nothing to say, and merges those with only
// gaps when they are many.
func (l *lane) tidy() {
	var gapFlows map[uint64]int
	for _, f := range l.all() {
		if f.events() == 0 {
			if gapFlows == nil {
				gapFlows = map[uint64]int{}
			}
			gapFlows[f.sub] += min(1, len(f.gaps))
		}
	}
	if gapFlows == nil {
		return
	}
	l.prune(func(f *flow) bool {
		if f.events() > 0 || len(f.gaps) > 0 && gapFlows[f.sub] <= maxGapFlows {
			return false
		}
		for _, g := range f.gaps {
			g.N = 0
			l.flows.wideOf(f.sub).add(g)
		}
		return true
	})
}
