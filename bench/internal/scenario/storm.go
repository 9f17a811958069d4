package scenario

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

var storm = Scenario{
	Name: "storm", Group: "overload", Systems: underStress, Run: runStorm,
	Table: report.Table{
		Title: "Storm: 10,000 clients connect at once, beside 1,000 that each get an event a second",
		Columns: []report.Column{
			{Key: "ramp", Title: "Orderly ramp, s"},
			{Key: "ramp p99", Title: "Established p99, ms"},
			{Key: "storm", Title: "All at once, s"},
			{Key: "storm p99", Title: "Established p99, ms"},
			{Key: "storm missing", Title: "Their events lost"},
		},
		Targets: []report.Target{
			{Text: "all are in within 2× the ramp", For: native, Key: "storm", Is: report.AtMost, Limit: report.Own("ramp").Times(2)},
			{Text: "established p99", For: native, Key: "storm p99", Is: report.AtMost, Limit: report.Fixed(50)},
			never("the established lose nothing", "storm missing", native),
		},
	},
}

// stormLimit is how long the crowd keeps trying.
func stormLimit(c *cell.Cell) time.Duration { return cmp.Or(c.Duration, 2*time.Minute) }

// runStorm keeps the crowd in a second process, since its handshakes would
// otherwise delay the established clients on the load's side.
func runStorm(ctx context.Context, c *cell.Cell) error {
	if c.Part != nil && c.Profile == "load" {
		return c.Profiled(ctx, nil, c.Part.Role+"-crowd", 0, func() error { return beCrowd(ctx, c) })
	} else if c.Part != nil {
		return beCrowd(ctx, c)
	}
	if err := hostCrowd(ctx, c, "ramp"); err != nil {
		return err
	}
	return hostCrowd(ctx, c, "storm")
}

func crowdSize(c *cell.Cell) int { return cmp.Or(c.Sessions, 10_000) }

// hostCrowd measures the established clients of a new server while a crowd arrives.
func hostCrowd(ctx context.Context, c *cell.Cell, role string) error {
	established := max(crowdSize(c)/10, 1)
	stage, err := c.Stage(ctx, system.Site{}, users(established))
	if err != nil {
		return err
	}
	flow := load.Traffic{Users: established, Rate: cmp.Or(c.Rate, float64(established)), Size: eventSize}.For(time.Hour)
	log := load.Record(stage.Fleet)
	var crowd *report.Result
	used := load.Meter(stage.Server)
	if err := c.Profiled(ctx, stage.Server, role, 5*time.Second, func() error {
		return stage.Beside(ctx, flow, func() (err error) {
			crowd, err = c.Assist(ctx, cell.Part{Role: role, Site: stage.Server.Site, Yield: true})
			return err
		})
	}); err != nil {
		return err
	}
	usage, err := used()
	if err != nil {
		return err
	}
	c.Logf("%s: the server used %.0f%% of its core", role, 100*usage.ServerShare())
	rig.Await(ctx, 5*time.Second, func() bool { return len(log.Of(flow)) >= flow.Accepted() })

	began, ended := time.Duration(crowd.Values["began"]), time.Duration(crowd.Values["ended"])
	c.Values[role] = (ended - began).Seconds()
	c.Values[role+" p99"] = p99(log.Of(flow), began, ended)
	c.Values[role+" missing"] = float64(flow.Accepted() - len(log.Of(flow)))
	c.LowerBound = c.LowerBound || crowd.LowerBound
	if out := crowd.Values["left out"]; out > 0 {
		c.Values[role] = math.Inf(1)
		c.Note("%.0f were still out after %v", out, stormLimit(c))
	}
	return errors.Join(stage.Fleet.Disconnect(ctx), stage.Publisher.Close(), stage.Server.Close())
}

// beCrowd connects the crowd, and reports when that began and ended.
func beCrowd(ctx context.Context, c *cell.Cell) error {
	audience := listeners(crowdSize(c), "t")
	audience.Prefix, audience.OwnAddress = "crowd", true
	fleet, err := load.NewFleet(ctx, system.All[c.System], c.Part.Site, audience)
	if err != nil {
		return err
	}
	cpuBefore, beforeErr := rig.Self().CPU()
	began := rig.Now()
	if c.Part.Role == "ramp" {
		err = fleet.Connect(ctx)
	} else {
		c.Values["left out"], err = rush(ctx, c, fleet)
	}
	ended := rig.Now()
	cpuAfter, afterErr := rig.Self().CPU()
	c.Values["began"], c.Values["ended"] = float64(began), float64(ended)
	usage := load.Usage{Elapsed: ended - began, Load: cpuAfter - cpuBefore}
	c.LowerBound = usage.Saturated()
	c.Logf("%s: %.1f s, the crowd used %.0f%% of its core", c.Part.Role, usage.Elapsed.Seconds(), 100*usage.LoadShare())
	return errors.Join(err, beforeErr, afterErr)
}

// rush dials every member at once, and returns how many never got in. buzz's SDK
// retries by itself; the peers' clients do so here, with the same backoff.
func rush(ctx context.Context, c *cell.Cell, fleet *load.Fleet) (float64, error) {
	var in atomic.Int64
	trying, cancel := context.WithTimeout(ctx, stormLimit(c))
	defer cancel()
	err := fleet.Each(ctx, fleet.Size(), func(_ context.Context, i int) error {
		for limit := 200 * time.Millisecond; fleet.Dial(trying, i) != nil; limit = min(2*limit, 15*time.Second) {
			if rig.Sleep(trying, rand.N(limit)) != nil {
				return nil
			}
		}
		if n := in.Add(1); n%500 == 0 {
			c.Logf("%d are in", n)
		}
		return nil
	})
	return float64(int64(fleet.Size()) - in.Load()), err
}
