package scenario

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/proto"
)

const (
	floodFactor = 5
	// floodBudget is buzz's --memory, in MiB.
	floodBudget = 256
)

var floodTraffic = load.Traffic{Topic: "t", Keys: 200, Priority: proto.Low, Size: eventSize}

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
			{Key: "witness", Title: "At 5 more sessions in an idle process"},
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
	if c.Part != nil {
		return beWitness(ctx, c)
	}
	traffic := floodTraffic
	site := system.Site{BuzzEnv: []string{fmt.Sprintf("BUZZ_MEMORY=%dMiB", floodBudget)}}
	stage, err := c.Stage(ctx, site, listeners(cmp.Or(c.Sessions, 500), traffic.Topic, alerts(0).Topic))
	if err != nil {
		return err
	}
	c.Values["offered"] = c.Rate
	if c.Rate == 0 {
		// Capacity is that for events which can't be coalesced or rationed.
		most, _, err := capacity(ctx, c, stage, load.Traffic{Topic: traffic.Topic, Size: traffic.Size}, 2*time.Second)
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
	var witness errgroup.Group
	var witnessed float64
	witness.Go(func() (err error) {
		witnessed, err = callWitness(ctx, c, stage, w.alerts)
		return err
	})
	stopCollecting()
	if err := rig.Sleep(ctx, witnessLead); err != nil {
		return err
	}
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
	w.tally.Drain(ctx, load.Patience)
	if err := witness.Wait(); err != nil {
		return err
	}

	c.Values["accepted"] = float64(w.flood.Accepted()) * sessions / d.Seconds()
	c.Values["delivered"] = delivered / usage.Elapsed.Seconds()
	c.Values["alerts"] = 100 * float64(w.tally.Delivered()) / float64(w.alerts.Count) / sessions
	c.Values["p99"], c.Values["witness"] = w.tally.Latency.Millis(0.99), witnessed
	c.Values["recovery"] = w.recovery(w.flood.Start+d, stage.Fleet.Size())
	recordDrops(c, stage.Fleet, w.flood.Start)
	c.Values["dropped"] = 100 * c.Values["drops"] / sessions
	return nil
}
