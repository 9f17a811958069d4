package scenario

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/system"
)

var wide = Scenario{
	Name: "wide", Group: "speed", Systems: everyone, Run: runWide,
	Table: report.Table{
		Title:   "Wide: 1,000 subscribers on one topic, 20 events/s",
		Columns: outcomeColumns(system.Bare),
		Targets: []report.Target{
			{Text: "p99 within 1.25× bare", For: native, Key: "p99", Is: report.AtMost, Limit: report.Of(system.Bare).Times(1.25)},
			{Text: "p99 below the best peer", Aim: true, For: native, Key: "p99", Is: report.Below, Limit: report.Best(math.Min, system.Peers...)},
		},
	},
}

// wideStage sets up the wide workload.
func wideStage(ctx context.Context, c *cell.Cell) (load.Stage, load.Traffic, error) {
	sessions := cmp.Or(c.Sessions, 1000)
	traffic := load.Traffic{Topic: "t", Size: eventSize, Rate: cmp.Or(c.Rate/float64(sessions), 20)}
	stage, err := c.Stage(ctx, system.Site{}, listeners(sessions, traffic.Topic))
	return stage, traffic, err
}

func runWide(ctx context.Context, c *cell.Cell) error {
	stage, traffic, err := wideStage(ctx, c)
	if err != nil {
		return err
	}
	outcome, err := c.Measure(ctx, stage, "steady", traffic, cmp.Or(c.Duration, 5*time.Second))
	if err == nil {
		recordOutcome(c, outcome)
	}
	return err
}
