package load

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
)

// Patience is how long a step waits for deliveries that have stopped coming.
const Patience = time.Second

// Stage is a server with a backend and an audience.
type Stage struct {
	Server    *system.Server
	Publisher system.Publisher
	Fleet     *Fleet
	// Others are the rest of a cluster, on the server's core.
	Others []rig.PID
	// Patience, if set, replaces the usual.
	Patience time.Duration
}

// Outcome is what happened in a step.
type Outcome struct {
	Usage
	Latency   *stats.Histogram
	Delivered int
	// Fault is set unless every scheduled event reached its audience once and in order.
	Fault error
}

// MicrosPerDelivery is the server's CPU time for each delivery, ingest included.
func (o Outcome) MicrosPerDelivery() float64 { return o.Server.Seconds() * 1e6 / float64(o.Delivered) }

func (o Outcome) String() string {
	text := fmt.Sprintf("p50 %.2f ms, p99 %.2f ms, %.2f µs a delivery, server %.0f%%, load %.0f%%, other %.0f%%",
		o.Latency.Millis(0.5), o.Latency.Millis(0.99), o.MicrosPerDelivery(), 100*o.ServerShare(), 100*o.LoadShare(), 100*o.OtherShare())
	if o.Fault != nil {
		text += ": " + o.Fault.Error()
	}
	return text
}

// Step publishes a flow and waits for its deliveries. If limit is set, it gives
// up as soon as the p99 is sure to pass it.
func (s Stage) Step(ctx context.Context, flow *Flow, limit time.Duration) (Outcome, error) {
	if err := s.Fleet.Connect(ctx); err != nil {
		return Outcome{}, err
	}
	s.Fleet.Gaps.Store(0)
	tally := NewTally(flow, s.Fleet.Size())
	tally.Limit = limit
	s.Fleet.Observe(tally.Observe)

	used := Meter(s.Server, s.Others...)
	if err := flow.Publish(ctx, s.Publisher); err != nil {
		return Outcome{}, fmt.Errorf("publishing: %w", err)
	}
	tally.Drain(ctx, cmp.Or(s.Patience, Patience))
	usage, err := used()
	return Outcome{usage, &tally.Latency, tally.Delivered(), tally.Fault(s.Fleet)}, err
}
