package queue

import "github.com/buzz/buzz/proto"

// Fate is why an event left a queue unsent.
type Fate uint8

// Deferred events are fetched from current state when there is room.
const (
	Coalesced Fate = iota
	Shed
	Expired
	Deferred
)

// Witness is told of each event that leaves a queue unsent. It must not touch the queue.
type Witness func(m *proto.Message, fate Fate)

// Watch sets the queue's witness, which may be nil.
func (q *Queue) Watch(w Witness) { q.witness = w }

// dropped accounts for an event that will not be sent.
func (q *Queue) dropped(m *proto.Message, fate Fate) {
	switch p := m.Priority; fate {
	case Coalesced:
		q.stats.Coalesced[p]++
	case Shed:
		q.stats.Shed[p]++
	case Expired:
		q.stats.Expired[p]++
	case Deferred:
		q.stats.Deferred[p]++
	}
	if q.witness != nil {
		q.witness(m, fate)
	}
}

// lose makes a gap of an event that has been taken from f, as Shed or Expired.
func (q *Queue) lose(f *flow, it item, fate Fate) {
	reason := proto.Shed
	if fate == Expired {
		reason = proto.Expired
	}
	q.lanes[it.m.Priority].book(it, -1)
	f.gaps.lose(it.m, reason)
	q.dropped(it.m, fate)
}
