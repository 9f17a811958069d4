package scenario

import (
	"cmp"
	"context"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/link"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/proto"
)

var (
	jitter = unsteady("jitter", "Jitter: a fast link, 80 ms RTT ± 30 ms with order kept, offered 6 Mbit/s", 0, 6000)
	loss   = unsteady("loss", "Loss: the same link losing 1% each way, offered 500 kbit/s", 0.01, 500)
)

// unsteady is a link that has room for the traffic, but could be mistaken for a full one.
func unsteady(name, title string, loss, kbits float64) Scenario {
	shape := link.Shape{RTT: 80 * time.Millisecond, Jitter: 30 * time.Millisecond, Loss: loss}
	// Unkeyed low events are the first to be shed.
	const size = 200
	traffic := load.Traffic{Topic: "t", Priority: proto.Low, Size: size, Rate: kbits * 1000 / 8 / size}
	return Scenario{
		Name: name, Group: "overload", Systems: onLinks, Shaped: true, Together: 2,
		Run: func(ctx context.Context, c *cell.Cell) error { return runUnsteady(ctx, c, shape, traffic) },
		Table: report.Table{
			Title: title,
			Columns: []report.Column{
				{Key: "sent", Title: "Events"},
				{Key: "missing", Title: "Not delivered"},
				{Key: "p50", Title: "p50, ms"},
				{Key: "p99", Title: "p99, ms"},
			},
			Targets: []report.Target{never("nothing is shed", "missing", onLinks[:3])},
		},
	}
}

func runUnsteady(ctx context.Context, c *cell.Cell, shape link.Shape, traffic load.Traffic) error {
	if err := c.Shape(ctx, shape); err != nil {
		return err
	}
	stage, err := c.Stage(ctx, system.Site{}, listeners(1, traffic.Topic))
	if err != nil {
		return err
	}
	traffic.Rate = cmp.Or(c.Rate, traffic.Rate)
	flow := traffic.For(cmp.Or(c.Duration, 12*time.Second))
	outcome, err := stage.Step(ctx, flow, 0)
	if err != nil {
		return err
	}
	recordOutcome(c, outcome)
	c.Values["sent"], c.Values["missing"] = float64(flow.Count), float64(flow.Count-outcome.Delivered)
	if outcome.Fault != nil && outcome.Delivered < flow.Count {
		c.Note("%v", outcome.Fault)
		return nil
	}
	return outcome.Fault
}
