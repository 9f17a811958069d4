package scenario

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/link"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
)

var (
	thinLink = link.Shape{RTT: 50 * time.Millisecond, Kbits: 1000, Buffer: 300 * time.Millisecond}
	// prices are 200 keys at 20 Hz: 6.4 Mbit/s.
	prices = load.Traffic{Topic: "prices", Keys: 200, Rate: 4000, Size: 200}

	thinColumns = []report.Column{
		{Key: "alerts", Title: "Alerts delivered, %"},
		{Key: "settled", Title: "Their p99 above the base delay after 5 s, ms"},
		{Key: "whole", Title: "From the start, ms"},
		{Key: "share", Title: "Payload, % of the link"},
		{Key: "interval", Title: "Longest wait for a key, ms"},
		{Key: "behind", Title: "Keys not on their last value"},
		{Key: "drops", Title: "Disconnected"},
	}
)

var thin = Scenario{
	Name: "thin", Group: "overload", Systems: onLinks, Shaped: true, Together: 2, Run: runThin, Plot: plotThin,
	Table: report.Table{
		Title:   "Thin link: 1 Mbit/s with a 300 ms buffer and 50 ms RTT, offered 6.4 Mbit/s and 10 alerts a second",
		Columns: thinColumns,
		Targets: []report.Target{
			{Text: "every alert arrives", For: nativeAndBrowser, Key: "alerts", Is: report.AtLeast, Limit: report.Fixed(100)},
			{Text: "alert p99 after 5 s", For: nativeAndBrowser, Key: "settled", Is: report.AtMost, Limit: report.Fixed(100)},
			never("no disconnect", "drops", nativeAndBrowser),
			{Text: "payload fills the link", For: nativeAndBrowser, Key: "share", Is: report.AtLeast, Limit: report.Fixed(80)},
			{Text: "every key is updated every second", For: nativeAndBrowser, Key: "interval", Is: report.AtMost, Limit: report.Fixed(1000)},
			never("every key ends on its last value", "behind", nativeAndBrowser),
			{Text: "alert p99 from the start", Aim: true, For: nativeAndBrowser, Key: "whole", Is: report.AtMost, Limit: report.Fixed(50)},
		},
	},
}

func runThin(ctx context.Context, c *cell.Cell) error {
	stage, err := thinStage(ctx, c)
	if err != nil {
		return err
	}
	return measureThin(ctx, c, stage)
}

func thinStage(ctx context.Context, c *cell.Cell) (load.Stage, error) {
	if err := c.Shape(ctx, thinLink); err != nil {
		return load.Stage{}, err
	}
	return c.Stage(ctx, system.Site{}, listeners(1, prices.Topic, alerts(0).Topic))
}

func measureThin(ctx context.Context, c *cell.Cell, stage load.Stage) error {
	d, traffic := cmp.Or(c.Duration, 20*time.Second), prices
	traffic.Rate = cmp.Or(c.Rate, traffic.Rate)
	values, urgent := traffic.For(d), alerts(10).For(d)
	log := load.Record(stage.Fleet)
	if err := c.Profiled(ctx, stage.Server, "steady", d, func() error { return offer(ctx, stage, values, urgent, d) }); err != nil {
		return err
	}
	behind := func() int { return keysBehind(values.Keys, values.Accepted(), log.Of(values)) }
	rig.Await(ctx, 5*time.Second, func() bool {
		return stage.Fleet.Dropped.Load() > 0 || len(log.Of(urgent)) == urgent.Count && behind() == 0
	})

	base := stats.Millis(thinLink.RTT / 2)
	c.Values["alerts"] = 100 * float64(len(log.Of(urgent))) / float64(urgent.Count)
	c.Values["settled"] = p99(log.Of(urgent), urgent.Start+5*time.Second, math.MaxInt64) - base
	c.Values["whole"] = p99(log.Of(urgent), 0, math.MaxInt64) - base
	bits := 8 * (bytesBy(values, log, values.Start+d) + bytesBy(urgent, log, values.Start+d))
	c.Values["share"] = 100 * float64(bits) / d.Seconds() / float64(1000*thinLink.Kbits)
	c.Values["interval"] = stats.Millis(longestInterval(values, log.Of(values), values.Start+d))
	c.Values["behind"] = float64(behind())
	recordDrops(c, stage.Fleet, values.Start)
	if values.Accepted() < values.Count {
		c.Note("it took only %d%% of the events", 100*values.Accepted()/values.Count)
	}

	c.Series["staleness"] = staleness(values, log.Of(values), d)
	for _, a := range log.Of(urgent) {
		c.Series["alerts"] = append(c.Series["alerts"], report.Point{X: (a.Due - urgent.Start).Seconds(), Y: stats.Millis(a.Latency())})
	}
	return nil
}

func plotThin(systems []string, rs report.Results) []byte {
	return report.Plot(systems, rs,
		report.Panel{Series: "alerts", Title: "Alert latency on a 1 Mbit/s link that is offered 6.4 Mbit/s (a line ends with its last alert)"},
		report.Panel{Series: "staleness", Title: "Mean age of the 200 values that the client holds"})
}
