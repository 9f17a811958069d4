package scenario

import (
	"cmp"
	"context"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/system"
)

var lone = Scenario{
	Name: "lone", Group: "speed", Systems: everyone, Run: runLone,
	Table: report.Table{
		Title:   "A lone event on an idle node",
		Columns: []report.Column{{Key: "p50", Title: "Median, ms", Against: system.Bare}, {Key: "p99", Title: "p99, ms"}},
		Targets: []report.Target{{
			Text: "no batching delay: the median within 0.5 ms of bare", For: []string{system.Buzz, system.BuzzWT, system.BuzzWS},
			Key: "p50", Is: report.AtMost, Limit: report.Of(system.Bare).Plus(0.5),
		}},
	},
}

func runLone(ctx context.Context, c *cell.Cell) error {
	// The interval is no multiple of a likely tick, so that events can't fall in step with one.
	traffic := load.Traffic{Topic: "t", Size: eventSize, Rate: cmp.Or(c.Rate, 19)}
	stage, err := c.Stage(ctx, system.Site{}, listeners(1, traffic.Topic))
	if err != nil {
		return err
	}
	outcome, err := c.Measure(ctx, stage, "steady", traffic, cmp.Or(c.Duration, 2*time.Second))
	if err == nil {
		recordOutcome(c, outcome)
	}
	return err
}
