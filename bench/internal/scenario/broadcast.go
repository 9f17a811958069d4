package scenario

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
)

var broadcast = Scenario{
	Name: "broadcast", Group: "speed", Systems: everyone, Run: runBroadcast,
	Table: report.Table{
		Title: "Broadcast: 200 subscribers on one topic, the highest rate with p99 ≤ 50 ms",
		Columns: append([]report.Column{{Key: "rate", Title: "Deliveries/s", Against: system.CentrifugoWT}},
			outcomeColumns("")...),
		Targets: []report.Target{
			{Text: "3× Centrifugo's WebTransport", For: overQUIC, Key: "rate", Is: report.AtLeast, Limit: report.Of(system.CentrifugoWT).Times(3)},
			{Text: "ahead of every peer", For: overQUIC, Key: "rate", Is: report.Above, Limit: report.Best(math.Max, system.Peers...)},
			{Text: "2× the best peer", Aim: true, For: overQUIC, Key: "rate", Is: report.AtLeast, Limit: report.Best(math.Max, system.Peers...).Times(2)},
		},
	},
}

func runBroadcast(ctx context.Context, c *cell.Cell) error {
	traffic := load.Traffic{Topic: "t", Size: eventSize}
	stage, err := c.Stage(ctx, system.Site{}, listeners(cmp.Or(c.Sessions, 200), traffic.Topic))
	if err != nil {
		return err
	}
	d := cmp.Or(c.Duration, 4*time.Second)
	rate := c.Rate
	var outcome load.Outcome
	if rate == 0 {
		rate, outcome, err = capacity(ctx, c, stage, traffic, d)
	} else {
		traffic.Rate = rate / float64(stage.Fleet.Size())
		outcome, err = c.Measure(ctx, stage, "fixed", traffic, d)
	}
	if err != nil {
		return err
	}
	recordOutcome(c, outcome)
	if keptUp(outcome) {
		c.Values["rate"] = rate
	}
	return nil
}

func keptUp(o load.Outcome) bool {
	return o.Fault == nil && o.Latency.Millis(0.99) <= stats.Millis(prompt)
}

// capacity finds the most deliveries a second with which the server keeps up for d.
func capacity(ctx context.Context, c *cell.Cell, stage load.Stage, traffic load.Traffic, d time.Duration) (float64, load.Outcome, error) {
	var last load.Outcome
	var lowestFailure load.Usage
	lowestFailed := math.Inf(1)
	trial := func(rate float64, d time.Duration) (ok bool, err error) {
		runtime.GC()
		traffic.Rate = rate / float64(stage.Fleet.Size())
		if last, err = stage.Step(ctx, traffic.For(d), prompt); err != nil {
			return false, err
		}
		c.Logf("%.0fk/s for %v: %s", rate/1000, d, last)
		if !keptUp(last) && rate <= lowestFailed {
			lowestFailed, lowestFailure = rate, last.Usage
		}
		return keptUp(last), nil
	}
	rate, err := stats.Search{
		Start: 400_000, Floor: 1000, Precision: 0.05,
		Probe: func(rate float64) (bool, error) { return trial(rate, d/5) },
		Confirm: func(rate float64) (ok bool, err error) {
			err = c.Profiled(ctx, stage.Server, "confirm", d, func() (err error) {
				ok, err = trial(rate, d)
				return err
			})
			return ok, err
		},
	}.Run()
	if err != nil || rate == 0 {
		return 0, last, cmp.Or(err, errors.New("it kept up at no rate: "+last.String()))
	}
	c.Qualify(last.Usage)
	c.LowerBound = c.LowerBound || lowestFailure.Saturated()
	return math.Round(rate/1000) * 1000, last, nil
}
