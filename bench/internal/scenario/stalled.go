package scenario

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/stats"
)

var stalled = Scenario{
	Name: "stalled", Group: "overload", Systems: underStress, Run: runStalled,
	Table: report.Table{
		Title: "Stalled: the wide workload, and 100 more sessions that never read and are sent 1 MB/s each",
		Columns: []report.Column{
			{Key: "without", Title: "Healthy p99 without them, ms"},
			{Key: "with", Title: "With them, ms"},
			{Key: "without heap", Title: "Live heap without them, MiB"},
			{Key: "with middle heap", Title: "After three runs with them"},
			{Key: "with heap", Title: "After five"},
			{Key: "resident", Title: "Peak resident, MiB"},
		},
		Targets: []report.Target{
			{
				Text: "healthy p99 within 1.2× or 2 ms", For: native, Key: "with", Is: report.AtMost,
				Limit: report.Own("without").Times(1.2).Or(report.Own("without").Plus(2)),
			},
			{
				Text: "memory levels off: under 5% more in the last two runs", For: native, Key: "with heap", Is: report.AtMost,
				Limit: report.Own("with middle heap").Times(1.05),
			},
		},
	},
}

// backlog fills a session's queue in about a second. The wide workload alone would take minutes.
var backlog = load.Traffic{Topic: "backlog", Rate: 500, Size: 2000}

func runStalled(ctx context.Context, c *cell.Cell) error {
	stage, traffic, err := wideStage(ctx, c)
	if err != nil {
		return err
	}
	if err := fiveRuns(ctx, c, stage, traffic, "without"); err != nil {
		return err
	}
	audience := listeners(max(stage.Fleet.Size()/10, 1), traffic.Topic, backlog.Topic)
	audience.Prefix = "stalled"
	stuck, err := c.Fill(ctx, stage.Server, audience)
	if err != nil {
		return err
	}
	stuck.Fleet.Observe(func(int, load.Stamp, time.Duration) { <-ctx.Done() })
	if err := fiveRuns(ctx, c, stage, traffic, "with"); err != nil {
		return err
	}
	_, peak, err := stage.Server.Resident()
	c.Values["resident"] = peak / mib
	return err
}

func fiveRuns(ctx context.Context, c *cell.Cell, stage load.Stage, traffic load.Traffic, key string) error {
	var p99s, heaps []float64
	for i := range 5 {
		if err := stage.Beside(ctx, backlog.For(time.Hour), func() error {
			outcome, err := c.Measure(ctx, stage, fmt.Sprint(key, i), traffic, cmp.Or(c.Duration, 2*time.Second))
			if err == nil {
				p99s = append(p99s, outcome.Latency.Millis(0.99))
			}
			return err
		}); err != nil {
			return err
		}
		heap, err := stage.Server.Collect(ctx)
		if err != nil {
			return err
		}
		heaps = append(heaps, heap/mib)
	}
	c.Values[key], c.Values[key+" middle heap"], c.Values[key+" heap"] = stats.Median(p99s), heaps[2], heaps[4]
	return nil
}
