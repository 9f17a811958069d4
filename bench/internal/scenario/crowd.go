package scenario

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
)

const (
	crowdP99 = 30 * time.Millisecond
	// crowdRun is longer than the two minutes after which Go collects garbage by itself.
	crowdRun = 130 * time.Second
	// loadHeap is what the clients may use of a 24 GiB machine.
	loadHeap = 13 << 30
)

var multitude = Scenario{
	Name: "crowd", Group: "scale", Systems: native, Run: runCrowd, Timeout: 20 * time.Minute,
	Table: report.Table{
		Title: "Crowd: 100,000 sessions on one core",
		Columns: []report.Column{
			{Key: "memory", Title: "Memory, GiB"},
			{Key: "idle", Title: "Idle CPU, %"},
			{Key: "broadcast", Title: "One broadcast reaches all, s"},
			{Key: "rate", Title: "Unicast events/s with p99 ≤ 30 ms"},
			{Key: "p99", Title: "Their p99 over 130 s, ms"},
			{Key: "cpu", Title: "CPU an event, µs"},
			{Key: "collections", Title: "Collections in that time"},
		},
	},
}

func runCrowd(ctx context.Context, c *cell.Cell) error {
	// A collection of the clients' heap would be taken for the server's, so they make none while they are timed.
	debug.SetMemoryLimit(loadHeap)
	audience := listeners(cmp.Or(c.Sessions, 100_000), "t")
	audience.Direct = true
	stage, err := c.Stage(ctx, system.Site{}, audience)
	if err != nil {
		return err
	}
	debug.SetGCPercent(-1)
	runtime.GC()
	if err := idleCrowd(ctx, c, stage); err != nil {
		return err
	}
	outcome, err := stage.Step(ctx, load.Traffic{Topic: "t", Size: eventSize, Rate: 1}.For(time.Second), 0)
	if err = errors.Join(err, outcome.Fault); err != nil {
		return err
	}
	c.Logf("broadcast: %s", outcome)
	c.Values["broadcast"] = outcome.Latency.Millis(1) / 1000
	return unicastToCrowd(ctx, c, stage)
}

// idleCrowd watches one round of heartbeats.
func idleCrowd(ctx context.Context, c *cell.Cell, stage load.Stage) error {
	used := load.Meter(stage.Server)
	waitErr := rig.Sleep(ctx, 25*time.Second)
	usage, usageErr := used()
	resident, _, err := stage.Server.Resident()
	c.Values["memory"], c.Values["idle"] = resident/(1<<30), 100*usage.ServerShare()
	c.Logf("idle: %.2f GiB, server %.0f%%, load %.0f%%", c.Values["memory"], c.Values["idle"], 100*usage.LoadShare())
	return errors.Join(waitErr, usageErr, err)
}

// unicastToCrowd finds the highest rate in short steps, and then holds it for long.
func unicastToCrowd(ctx context.Context, c *cell.Cell, stage load.Stage) (err error) {
	traffic := load.Traffic{Users: stage.Fleet.Size(), Size: eventSize, Rate: c.Rate}
	trial := func(d time.Duration) stats.Trial {
		return func(rate float64) (bool, error) {
			traffic.Rate = rate
			outcome, err := stage.Step(ctx, traffic.For(d), crowdP99)
			if err != nil {
				return false, err
			}
			c.Logf("%.0f/s for %v: %s", rate, d, outcome)
			return outcome.Fault == nil && outcome.Latency.Millis(0.99) <= stats.Millis(crowdP99), nil
		}
	}
	rate := c.Rate
	if rate == 0 {
		if rate, err = (stats.Search{Start: 4000, Floor: 250, Precision: 0.15, Probe: trial(2 * time.Second), Confirm: trial(8 * time.Second)}).Run(); err != nil {
			return err
		} else if rate == 0 {
			return errors.New("it kept up at no rate")
		}
	}
	before, beforeErr := stage.Server.Collections(ctx)
	traffic.Rate = rate
	outcome, err := stage.Step(ctx, traffic.For(cmp.Or(c.Duration, crowdRun)), 0)
	after, afterErr := stage.Server.Collections(ctx)
	if err := errors.Join(beforeErr, err, afterErr); err != nil {
		return err
	}
	c.Qualify(outcome.Usage)
	recordOutcome(c, outcome)
	c.Values["rate"], c.Values["collections"] = rate, after-before
	return outcome.Fault
}
