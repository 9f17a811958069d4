package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/link"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
)

const resumeRTT = 100 * time.Millisecond

var resume = Scenario{
	Name: "resume", Group: "resume", Shaped: true, Run: runResume,
	Systems: []string{system.Buzz, system.BuzzCold, system.BuzzChromium, system.BuzzWS, system.CentrifugoWT},
	Table: report.Table{
		Title: "Resume: 100 ms RTT, 10 subscriptions that have each missed an event",
		Columns: []report.Column{
			{Key: "first", Title: "Dial to the first missed event, RTTs", Against: system.CentrifugoWT},
			{Key: "last", Title: "To the last"},
		},
		Targets: []report.Target{
			{Text: "native, resumed", For: native, Key: "first", Is: report.AtMost, Limit: report.Fixed(1.2)},
			{Text: "native, cold", For: []string{system.BuzzCold}, Key: "first", Is: report.AtMost, Limit: report.Fixed(2.2)},
			{Text: "browser", For: []string{system.BuzzChromium}, Key: "first", Is: report.AtMost, Limit: report.Fixed(3.3)},
		},
	},
}

func runResume(ctx context.Context, c *cell.Cell) error {
	if err := c.Shape(ctx, link.Shape{RTT: resumeRTT}); err != nil {
		return err
	}
	var dialled atomic.Int64
	audience := listeners(1)
	audience.Resume, audience.OnDial = true, func(at time.Duration) { dialled.Store(int64(at)) }
	for i := range 10 {
		audience.Topics = append(audience.Topics, fmt.Sprint("t", i))
	}
	stage, err := c.Stage(ctx, system.Site{History: true}, audience)
	if err != nil {
		return err
	}
	// A first round, while connected, gives the client its position.
	if _, err := round(ctx, stage, audience.Topics, func() error { return nil }); err != nil {
		return err
	}
	var firsts, lasts []float64
	for range 5 {
		// The waits let the ticket, and then the close, cross the link.
		if err := errors.Join(rig.Sleep(ctx, 2*resumeRTT), stage.Fleet.Disconnect(ctx), rig.Sleep(ctx, resumeRTT)); err != nil {
			return err
		}
		times, err := round(ctx, stage, audience.Topics, func() error {
			dialled.Store(int64(rig.Now()))
			return stage.Fleet.Connect(ctx)
		})
		if err != nil {
			return err
		}
		rtts := func(at time.Duration) float64 { return float64(at-time.Duration(dialled.Load())) / float64(resumeRTT) }
		firsts, lasts = append(firsts, rtts(slices.Min(times))), append(lasts, rtts(slices.Max(times)))
	}
	c.Logf("RTTs to the first missed event: %.2f", firsts)
	c.Values["first"], c.Values["last"] = stats.Median(firsts), stats.Median(lasts)
	return nil
}

// round publishes an event on each topic, calls then, and returns when each event arrived.
func round(ctx context.Context, stage load.Stage, topics []string, then func() error) (times []time.Duration, err error) {
	log := load.Record(stage.Fleet)
	var flows []*load.Flow
	for _, topic := range topics {
		flow := load.Traffic{Topic: topic, Rate: 1, Size: eventSize}.For(time.Second)
		if err := flow.Publish(ctx, stage.Publisher); err != nil {
			return nil, err
		}
		flows = append(flows, flow)
	}
	if err := then(); err != nil {
		return nil, err
	}
	for _, flow := range flows {
		rig.Await(ctx, 5*time.Second, func() bool { return len(log.Of(flow)) > 0 })
		if n := len(log.Of(flow)); n != 1 {
			return nil, fmt.Errorf("the event on %s arrived %d times", flow.Topic, n)
		}
		times = append(times, log.Of(flow)[0].At)
	}
	return times, nil
}
