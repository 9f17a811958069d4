package traffic

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// Tally checks that each member of a fleet gets its events of a flow once and in order.
type Tally struct {
	Latency Histogram
	// OutOfTurn counts the deliveries that were repeats, came after a later one, or were another member's.
	OutOfTurn atomic.Int64
	// Limit, if set, stops the flow as soon as the p99 is sure to pass it.
	Limit time.Duration

	flow *Flow
	// Each event reaches fanOut members, and each member gets every stride'th event.
	fanOut, stride int
	late           atomic.Int64
	members        []progress
}

// progress is a member's count of deliveries, and the number after its last.
type progress struct {
	received, next atomic.Int64
}

// NewTally returns a tally for a fleet of the given size.
func NewTally(flow *Flow, members int) *Tally {
	t := &Tally{flow: flow, fanOut: members, stride: 1, members: make([]progress, members)}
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
	m := &t.members[member]
	m.received.Add(1)
	if m.next.Swap(int64(s.Seq)+1) > int64(s.Seq) || s.Seq%t.stride != member%t.stride {
		t.OutOfTurn.Add(1)
	}
	t.Latency.Add(at - s.Due)
	// Once a hundredth of the whole schedule is late, the p99 cannot recover.
	if t.Limit > 0 && at-s.Due > t.Limit && t.late.Add(1) > int64(t.flow.Count*t.fanOut/100) {
		t.flow.Stop()
	}
}

// Delivered is the number of deliveries so far.
func (t *Tally) Delivered() int {
	var n int64
	for i := range t.members {
		n += t.members[i].received.Load()
	}
	return int(n)
}

// Missing is how many deliveries of accepted events have not been made.
func (t *Tally) Missing() int { return t.flow.Accepted()*t.fanOut - t.Delivered() }

// Drain waits until nothing is missing, or nothing has arrived for patience.
func (t *Tally) Drain(ctx context.Context, patience time.Duration) {
	for before := -1; t.Delivered() != before && ctx.Err() == nil; {
		before = t.Delivered()
		if Await(ctx, patience, func() bool { return t.Missing() <= 0 }) {
			return
		}
	}
}

// Fault is nil if every scheduled event reached its audience once and in order.
func (t *Tally) Fault(fleet *Fleet) error {
	for _, check := range []struct {
		count int64
		what  string
	}{
		{fleet.Dropped.Load(), "clients were disconnected"},
		{fleet.Gaps.Load(), "gaps were reported"},
		{fleet.Damaged.Load(), "payloads were damaged"},
		{t.flow.refused.Load(), "events were refused"},
		{t.OutOfTurn.Load(), "deliveries were out of turn"},
		{int64(t.Missing()), "deliveries are missing"},
		{int64(t.flow.Count - t.flow.Accepted()), "events were not sent"},
	} {
		if check.count != 0 {
			return fmt.Errorf("%d %s", check.count, check.what)
		}
	}
	return nil
}
