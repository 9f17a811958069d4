package queue

import (
	"math"
	"time"

	"github.com/buzz/buzz/proto"
)

// Throttle lets each key through at most once an interval. What comes sooner
// waits, and only the newest of a key is kept.
type Throttle struct {
	interval time.Duration
	stats    *Stats
	// resting has the keys that passed within the interval, each with the event
	// that waits, if one does.
	resting map[restingKey]*proto.Message
	order   fifo[rest]
	bytes   int
}

type restingKey struct {
	topic string
	slot  proto.Slot
}

type rest struct {
	key   restingKey
	until time.Duration
}

// restOverhead is the memory that a resting key takes.
const restOverhead = 128

// NewThrottle makes a Throttle.
func NewThrottle(interval time.Duration, stats *Stats) *Throttle {
	return &Throttle{interval: interval, stats: stats, resting: map[restingKey]*proto.Message{}}
}

// Pass reports whether the keyed event m may go now. If not, it is kept for Next.
// Without room, a key that is not resting passes and is not remembered. stale is
// the older of m and an event that was already waiting, which will never go.
func (t *Throttle) Pass(m *proto.Message, now time.Duration, room bool) (passed bool, stale *proto.Message) {
	key := restingKey{m.Topic, m.Slot}
	old, resting := t.resting[key]
	if !resting {
		if room {
			t.rest(key, now)
		}
		return true, nil
	}
	if old != nil {
		t.stats.Coalesced[old.Priority]++
		if old.N > m.N {
			return false, m
		}
		t.bytes -= size(old)
	}
	t.resting[key] = m
	t.bytes += size(m)
	return false, old
}

func (t *Throttle) rest(key restingKey, now time.Duration) {
	t.resting[key] = nil
	t.order.push(rest{key, now + t.interval})
}

// Next returns an event whose time has come, or nil.
func (t *Throttle) Next(now time.Duration) *proto.Message {
	for t.order.len() > 0 && t.order.all()[0].until <= now {
		key := t.order.pop().key
		if m := t.resting[key]; m != nil {
			t.bytes -= size(m)
			t.rest(key, now)
			return m
		}
		delete(t.resting, key)
	}
	return nil
}

// Due is when Next should be called again. active is false if it need not be.
func (t *Throttle) Due() (at time.Duration, active bool) {
	if t.order.len() == 0 {
		return 0, false
	}
	return t.order.all()[0].until, true
}

// Bytes estimates the throttle's memory.
func (t *Throttle) Bytes() int { return t.bytes + restOverhead*t.order.len() }

// Oldest is the lowest stamp that waits, or math.MaxUint64.
func (t *Throttle) Oldest() uint64 {
	n := uint64(math.MaxUint64)
	for _, m := range t.resting {
		if m != nil {
			n = min(n, m.N)
		}
	}
	return n
}
