package scenario

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/proto"
)

const (
	floodFactor = 5
	// floodBudget is buzz's --memory, in MiB.
	floodBudget = 256
)

var flood = Scenario{
	Name: "flood", Group: "overload", Systems: underStress, Run: runFlood,
	Table: report.Table{
		Title: "Flood: keyed low events to 500 sessions at 5× the node's capacity for 60 s, and an alert a second",
		Columns: []report.Column{
			{Key: "capacity", Title: "Capacity, deliveries/s"},
			{Key: "offered", Title: "Offered"},
			{Key: "accepted", Title: "Accepted"},
			{Key: "delivered", Title: "Delivered"},
			{Key: "alerts", Title: "Alerts delivered, %"},
			{Key: "p99", Title: "Their p99, ms"},
			{Key: "resident", Title: "Peak resident, MiB"},
			{Key: "dropped", Title: "Sessions dropped, %"},
			{Key: "recovery", Title: "Normal again after, s"},
		},
		Targets: []report.Target{
			{Text: "every alert arrives", For: native, Key: "alerts", Is: report.AtLeast, Limit: report.Fixed(100)},
			{Text: "alert p99", For: native, Key: "p99", Is: report.AtMost, Limit: report.Fixed(50)},
			{Text: "memory within `--memory`", For: native, Key: "resident", Is: report.AtMost, Limit: report.Fixed(floodBudget)},
			{Text: "few sessions dropped", For: native, Key: "dropped", Is: report.Below, Limit: report.Fixed(0.1)},
			{Text: "normal again soon", For: native, Key: "recovery", Is: report.AtMost, Limit: report.Fixed(2)},
		},
	},
}

func runFlood(ctx context.Context, c *cell.Cell) error {
	traffic := load.Traffic{Topic: "t", Keys: 200, Priority: proto.Low, Size: eventSize}
	site := system.Site{BuzzEnv: []string{fmt.Sprintf("BUZZ_MEMORY=%dMiB", floodBudget)}}
	stage, err := c.Stage(ctx, site, listeners(cmp.Or(c.Sessions, 500), traffic.Topic, alerts(0).Topic))
	if err != nil {
		return err
	}
	c.Values["offered"] = c.Rate
	if c.Rate == 0 {
		most, _, err := capacity(ctx, c, stage, traffic, 2*time.Second)
		if err != nil {
			return err
		}
		c.Values["capacity"], c.Values["offered"] = most, floodFactor*most
	}
	traffic.Rate = c.Values["offered"] / float64(stage.Fleet.Size())
	if err := measureFlood(ctx, c, stage, traffic, cmp.Or(c.Duration, time.Minute)); err != nil {
		return err
	}
	_, peak, err := stage.Server.Resident()
	c.Values["resident"] = peak / mib
	return err
}

func measureFlood(ctx context.Context, c *cell.Cell, stage load.Stage, traffic load.Traffic, d time.Duration) error {
	sessions := float64(stage.Fleet.Size())
	w := watchFlood(stage.Fleet, traffic.For(d), alerts(1).For(d))
	used := load.Meter(stage.Server)
	if err := c.Profiled(ctx, stage.Server, "flood", d, func() error { return offer(ctx, stage, w.flood, w.alerts, d) }); err != nil {
		return err
	}
	delivered := float64(w.delivered.Load())
	usage, err := used()
	if err != nil {
		return err
	}
	c.Qualify(usage)
	c.Logf("server %.0f%%, load %.0f%%", 100*usage.ServerShare(), 100*usage.LoadShare())
	if err := w.probes.Publish(ctx, stage.Publisher); err != nil {
		return err
	}
	w.tally.Drain(ctx)

	c.Values["accepted"] = float64(w.flood.Accepted()) * sessions / d.Seconds()
	c.Values["delivered"] = delivered / usage.Elapsed.Seconds()
	c.Values["alerts"] = 100 * float64(w.tally.Delivered()) / float64(w.alerts.Count) / sessions
	c.Values["p99"] = w.tally.Latency.Millis(0.99)
	c.Values["recovery"] = w.recovery(w.flood.Start+d, stage.Fleet.Size())
	recordDrops(c, stage.Fleet, w.flood.Start)
	c.Values["dropped"] = 100 * c.Values["drops"] / sessions
	return nil
}

// floodWatch follows a flood, its alerts, and the light traffic that comes after it.
type floodWatch struct {
	flood, alerts, probes *load.Flow
	tally                 *load.Tally
	// delivered and lastAt count the flood's deliveries and time the last.
	delivered, lastAt atomic.Int64
	// prompt counts, for each probe, the sessions that got it in good time.
	prompt []atomic.Int64
}

func watchFlood(fleet *load.Fleet, flood, alerts *load.Flow) *floodWatch {
	probes := load.Traffic{Topic: flood.Topic, Priority: proto.Low, Rate: 10, Size: eventSize}.For(4 * time.Second)
	w := &floodWatch{flood: flood, alerts: alerts, probes: probes, tally: load.NewTally(alerts, fleet.Size()), prompt: make([]atomic.Int64, probes.Count)}
	fleet.Observe(func(member int, s load.Stamp, at time.Duration) {
		switch {
		case s.Flow == flood.ID:
			w.delivered.Add(1)
			w.lastAt.Store(int64(at))
		case s.Flow == probes.ID && at-s.Due <= prompt:
			w.prompt[s.Seq].Add(1)
		default:
			w.tally.Observe(member, s, at)
		}
	})
	return w
}

// recovery is the seconds from the flood's end until its last event has been
// delivered, and a second's probes in a row each reach 99% of the sessions promptly.
func (w *floodWatch) recovery(end time.Duration, sessions int) float64 {
	streak := 0
	for seq := range w.prompt {
		if streak++; float64(w.prompt[seq].Load()) < 0.99*float64(sessions) {
			streak = 0
		}
		if streak == int(w.probes.Rate) {
			return (max(w.probes.Due(seq+1-streak), time.Duration(w.lastAt.Load()), end) - end).Seconds()
		}
	}
	return math.Inf(1)
}
