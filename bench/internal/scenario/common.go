package scenario

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/proto"
)

const loadHeap = 11 << 30

// stopCollecting keeps the load's garbage collections, which would be taken for
// the server's, out of a long run.
func stopCollecting() {
	runtime.GC()
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(loadHeap)
}

// listeners are n clients that subscribe to the same topics.
func listeners(n int, topics ...string) load.Audience {
	return load.Audience{Size: n, Subscriber: system.Subscriber{Topics: topics}}
}

// users are n clients that each get events of their own.
func users(n int) load.Audience {
	return load.Audience{Size: n, Subscriber: system.Subscriber{Direct: true}}
}

// outcomeColumns show what recordOutcome records, with the p99 set against a system.
func outcomeColumns(against string) []report.Column {
	return []report.Column{
		{Key: "p50", Title: "p50, ms"},
		{Key: "p99", Title: "p99, ms", Against: against},
		{Key: "cpu", Title: "CPU a delivery, µs"},
		{Key: "server", Title: "Server's core, %"},
		{Key: "load", Title: "Load's core, %"},
	}
}

func recordOutcome(c *cell.Cell, o load.Outcome) {
	c.Values["p50"], c.Values["p99"] = o.Latency.Millis(0.5), o.Latency.Millis(0.99)
	c.Values["cpu"] = o.MicrosPerDelivery()
	c.Values["server"], c.Values["load"] = 100*o.ServerShare(), 100*o.LoadShare()
}

// alerts are the events that must get through whatever else is going on.
func alerts(rate float64) load.Traffic {
	return load.Traffic{Topic: "alerts", Priority: proto.High, Rate: rate, Size: eventSize}
}

// offer publishes a flow beside alerts, and cuts both off if the server has
// slowed them past the end of their schedules.
func offer(ctx context.Context, stage load.Stage, flow, alerts *load.Flow, d time.Duration) error {
	defer time.AfterFunc(d+100*time.Millisecond, flow.Stop).Stop()
	return stage.Beside(ctx, alerts, func() error { return flow.Publish(ctx, stage.Publisher) })
}

// recordDrops counts the clients that lost their connection, and says when the first did.
func recordDrops(c *cell.Cell, fleet *load.Fleet, start time.Duration) {
	c.Values["drops"] = float64(fleet.Dropped.Load())
	if drop := fleet.FirstDrop.Load(); drop != nil {
		c.Note("first disconnected after %.1f s: %v", (drop.At - start).Seconds(), drop.Why)
	}
}

// p99 is of the latencies of the arrivals that were due between from and to, in milliseconds.
func p99(arrivals []load.Arrival, from, to time.Duration) float64 {
	var h stats.Histogram
	for _, a := range arrivals {
		if from <= a.Due && a.Due <= to {
			h.Add(a.Latency())
		}
	}
	return h.Millis(0.99)
}

// never is a target that a count stays at zero.
func never(text, key string, systems []string) report.Target {
	return report.Target{Text: text, For: systems, Key: key, Is: report.AtMost, Limit: report.Fixed(0)}
}
