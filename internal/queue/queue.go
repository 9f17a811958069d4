// Package queue is the bounded priority queue between fan-out and a slow
// reader. It coalesces and sheds under pressure, and reports what it shed. It
// does no I/O, reads no clock, and is not safe for concurrent use.
package queue

import (
	"math"
	"time"

	"github.com/buzz/buzz/proto"
)

// Now is the time on the two clocks that a queue needs.
type Now struct {
	// Mono measures waits. It is positive and never goes back.
	Mono time.Duration
	// Wall is in microseconds since 1970, for ttls.
	Wall uint64
}

// Stats count events by priority. Many queues can share one.
type Stats struct {
	Coalesced, Shed, Expired, Deferred [proto.Lanes]uint64
}

// Sink takes what leaves a queue, and returns the bytes that it used.
type Sink interface {
	Event(sub uint64, m *proto.Message) int
	// Gap gets an empty topic for a gap in any of the subscription's topics.
	Gap(sub uint64, topic string, gap proto.Gap) int
}

// item is an event that waits for one subscription.
type item struct {
	m   *proto.Message
	sub uint64
	// at is when its place in line was taken, or 0 if it was pulled.
	at time.Duration
}

// itemOverhead keeps a flood of tiny events from counting as next to nothing.
const itemOverhead = 16

func size(m *proto.Message) int { return len(m.Frame) + itemOverhead }

// Queue holds one reader's events in a lane for each priority.
type Queue struct {
	limits  *Limits
	stats   *Stats
	witness Witness
	lanes   [proto.Lanes]lane

	coalescing bool
	expiring   bool          // an event with a ttl has come since the queue was last empty
	fullSince  time.Duration // when the burst allowance began, or 0
	alarm      int           // the bytes at which Push asks for Tend
	forecast   forecast
}

// New makes an empty queue. It keeps both pointers.
func New(limits *Limits, stats *Stats) Queue {
	q := Queue{limits: limits, stats: stats}
	q.rest()
	return q
}

// rest resets the ladder, for an empty queue.
func (q *Queue) rest() {
	q.coalescing, q.expiring, q.fullSince = false, false, 0
	q.alarm = int(q.limits.CoalesceAt * float64(q.limits.QueueBytes))
	q.forecast = forecast{}
}

// Push adds a live event or a notice. If it returns true, call Tend before pushing more.
func (q *Queue) Push(sub uint64, m *proto.Message, now Now) (full bool) {
	q.add(item{m, sub, now.Mono})
	return q.Bytes() >= q.alarm
}

// PushPulled adds an event of a replay or a snapshot, which causes no pressure.
// The lane must hold no live event of that subscription and kind, keyed or not.
func (q *Queue) PushPulled(sub uint64, m *proto.Message) { q.add(item{m, sub, 0}) }

func (q *Queue) add(it item) {
	m := it.m
	l := &q.lanes[m.Priority]
	if m.Lost != proto.NoGap {
		l.notice(it)
		return
	}
	q.expiring = q.expiring || m.Expires != 0
	q.forecast.arrived += size(m)
	if l.flows == nil && !q.coalescing {
		l.fresh = append(l.fresh, it)
		l.book(it, 1)
		return
	}
	l.sort()
	if stale := l.file(it, q.coalescing); stale != nil {
		q.dropped(stale, Coalesced)
	}
}

// Pop gives sink the lane's next gaps and events, until room bytes are used.
// The last one may overshoot.
func (q *Queue) Pop(p proto.Priority, room int, now Now, sink Sink) {
	l := &q.lanes[p]
	before := l.live + l.pulled
	if l.flows == nil && before <= room && !q.expiring {
		l.popFresh(room, sink)
	} else {
		l.sort()
		l.popFlows(q, room, now.Wall, sink)
	}
	q.forecast.drained += before - l.live - l.pulled
	if q.Empty() {
		q.rest()
	}
}

// Bytes is the size of the live events that wait.
func (q *Queue) Bytes() int { return q.lanes[0].live + q.lanes[1].live + q.lanes[2].live }

// Pulled is the size of the pulled events that wait on a lane.
func (q *Queue) Pulled(p proto.Priority) int { return q.lanes[p].pulled }

// Waiting reports whether a lane has anything to pop.
func (q *Queue) Waiting(p proto.Priority) bool {
	return len(q.lanes[p].fresh) > 0 || q.lanes[p].flows != nil
}

// Empty reports whether no lane has.
func (q *Queue) Empty() bool { return !q.Waiting(0) && !q.Waiting(1) && !q.Waiting(2) }

// Oldest is the lowest stamp that has been neither popped nor reported, or
// math.MaxUint64. A checkpoint must stay below it.
func (q *Queue) Oldest() uint64 {
	n := uint64(math.MaxUint64)
	for i := range q.lanes {
		n = min(n, q.lanes[i].oldest())
	}
	return n
}

// Remove discards all that waits for a subscription.
func (q *Queue) Remove(sub uint64) {
	for i := range q.lanes {
		q.lanes[i].remove(sub)
	}
	if q.Empty() {
		q.rest()
	}
}

// Shrink lets go of the spare room of an idle queue.
func (q *Queue) Shrink() {
	for i := range q.lanes {
		if len(q.lanes[i].fresh) == 0 {
			q.lanes[i].fresh = nil
		}
	}
}
