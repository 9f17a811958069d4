package load

import (
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/bench/internal/stats"
)

// Tally checks that each member of a fleet gets its events of a flow once and in order.
type Tally struct {
	Latency stats.Histogram

	flow *Flow
	// Each event reaches fanOut members, and each member gets every stride'th event.
	fanOut, stride int
	// limit is the latency above which a delivery counts as late.
	limit          time.Duration
	late, disorder atomic.Int64
	// received counts each member's deliveries.
	received []atomic.Int64
}

// NewTally returns a tally for a fleet of the given size.
func NewTally(flow *Flow, members int) *Tally {
	t := &Tally{flow: flow, fanOut: members, stride: 1, received: make([]atomic.Int64, members)}
	if flow.Topic == "" {
		t.fanOut, t.stride = 1, flow.Users
	}
	return t
}

// Observe is an Observer. It ignores other flows.
func (t *Tally) Observe(member int, s Stamp, at time.Duration) {
	if s.Flow != t.flow.ID {
		return
	}
	before := int(t.received[member].Add(1) - 1)
	if s.Seq != before*t.stride+member%t.stride {
		t.disorder.Add(1)
	}
	t.Latency.Add(at - s.Due)
	// Once a hundredth of the whole schedule is late, the p99 cannot recover.
	if t.limit > 0 && at-s.Due > t.limit && t.late.Add(1) > int64(t.flow.Count*t.fanOut/100) {
		t.flow.Stop()
	}
}

// Delivered is the number of deliveries so far.
func (t *Tally) Delivered() int {
	var n int64
	for i := range t.received {
		n += t.received[i].Load()
	}
	return int(n)
}

// Missing is how many deliveries of accepted events have not been made.
func (t *Tally) Missing() int { return t.flow.Accepted()*t.fanOut - t.Delivered() }
