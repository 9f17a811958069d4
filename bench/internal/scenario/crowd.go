package scenario

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"strconv"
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
	crowdRun   = 130 * time.Second
	crowdBatch = 20_000
	// The clients and the server share a machine of 24 GiB.
	loadHeap     = 12 << 30
	serverMemory = "BUZZ_MEMORY=9GiB"
)

var multitude = Scenario{
	Name: "crowd", Group: "scale", Systems: []string{system.BuzzLean}, Run: runCrowd, Timeout: 20 * time.Minute,
	Table: report.Table{
		Title: "Crowd: 100,000 sessions on one core",
		Columns: []report.Column{
			{Key: "memory", Title: "Memory, GiB"},
			{Key: "idle", Title: "Idle CPU, %"},
			{Key: "broadcast", Title: "One broadcast reaches all, s"},
			{Key: "short", Title: "Unicast events/s with p99 ≤ 30 ms, for 2 s"},
			{Key: "rate", Title: "For 130 s"},
			{Key: "p99", Title: "p99, ms"},
			{Key: "cpu", Title: "CPU an event, µs"},
			{Key: "collections", Title: "Collections in that time"},
		},
	},
}

func runCrowd(ctx context.Context, c *cell.Cell) error {
	stage, err := gatherCrowd(ctx, c, cmp.Or(c.Sessions, 100_000))
	if err != nil {
		return err
	}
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

// gatherCrowd connects the clients. They collect their garbage only between
// batches: a collection of their heap outlasts a handshake's deadline, and later
// on would be taken for the server's.
func gatherCrowd(ctx context.Context, c *cell.Cell, size int) (stage load.Stage, err error) {
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(loadHeap)
	if stage.Server, err = c.Start(ctx, system.Site{BuzzEnv: []string{serverMemory, "BUZZ_MAX_SESSIONS=" + strconv.Itoa(size)}}); err != nil {
		return stage, err
	}
	audience := listeners(size, "t")
	audience.Direct = true
	if stage.Fleet, err = load.NewFleet(ctx, stage.Server.System, stage.Server.Site, audience); err != nil {
		return stage, err
	}
	for in := 0; in < size; {
		in = min(in+crowdBatch, size)
		if err := stage.Fleet.ConnectFirst(ctx, in); err != nil {
			return stage, err
		}
		runtime.GC()
		c.Logf("%d clients connected", in)
	}
	stage.Publisher, err = stage.Server.System.Publisher(ctx, stage.Server.Site, system.Fastest)
	return stage, err
}

// idleCrowd watches one round of heartbeats.
func idleCrowd(ctx context.Context, c *cell.Cell, stage load.Stage) error {
	used := load.Meter(stage.Server)
	waitErr := rig.Sleep(ctx, 25*time.Second)
	usage, usageErr := used()
	resident, _, err := stage.Server.Resident()
	c.Values["memory"], c.Values["idle"] = resident/(1<<30), 100*usage.ServerShare()
	ours, _, oursErr := rig.Self().Resident()
	c.Logf("idle: the server has %.2f GiB and uses %.0f%%, the load %.2f GiB and %.0f%%", c.Values["memory"], c.Values["idle"], ours/(1<<30), 100*usage.LoadShare())
	return errors.Join(waitErr, usageErr, err, oursErr)
}

// unicastToCrowd finds the highest rate in short steps, and then the part of it that holds through a collection.
func unicastToCrowd(ctx context.Context, c *cell.Cell, stage load.Stage) (err error) {
	var last load.Outcome
	holds := func(rate float64, d time.Duration) (_ bool, err error) {
		traffic := load.Traffic{Users: stage.Fleet.Size(), Size: eventSize, Rate: rate}
		if last, err = stage.Step(ctx, traffic.For(d), crowdP99); err != nil {
			return false, err
		}
		c.Logf("%.0f/s for %v: %s", rate, d, last)
		return last.Fault == nil && last.Latency.Millis(0.99) <= stats.Millis(crowdP99), nil
	}
	short := func(rate float64) (bool, error) { return holds(rate, 2*time.Second) }
	if c.Values["short"], err = (stats.Search{Start: 4000, Floor: 250, Precision: 0.15, Probe: short, Confirm: short}).Run(); err != nil {
		return err
	}
	for rate := cmp.Or(c.Rate, math.Round(c.Values["short"]*0.6)); rate >= 250; rate = math.Round(rate * 0.6) {
		before, beforeErr := stage.Server.Collections(ctx)
		held, err := holds(rate, cmp.Or(c.Duration, crowdRun))
		after, afterErr := stage.Server.Collections(ctx)
		if err := errors.Join(beforeErr, err, afterErr); err != nil {
			return err
		}
		if held {
			c.Qualify(last.Usage)
			recordOutcome(c, last)
			c.Values["rate"], c.Values["collections"] = rate, after-before
			return nil
		}
	}
	return errors.New("it kept up at no rate: " + last.String())
}
