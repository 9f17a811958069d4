package scenario

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/proto"
)

// floodWatch follows a flood, its alerts, and the light traffic that comes after it.
type floodWatch struct {
	flood, alerts, probes *load.Flow
	tally                 *load.Tally
	// delivered and lastAt count the flood's deliveries and time the last.
	delivered, lastAt atomic.Int64
	// prompt counts, for each probe, the sessions that got it in good time.
	prompt []atomic.Int64
}

func watchFlood(fleet *load.Fleet, flood, alerts *load.Flow) *floodWatch {
	probes := load.Traffic{Topic: flood.Topic, Priority: proto.Low, Rate: 10, Size: eventSize}.For(4 * time.Second)
	w := &floodWatch{flood: flood, alerts: alerts, probes: probes, tally: load.NewTally(alerts, fleet.Size()), prompt: make([]atomic.Int64, probes.Count)}
	fleet.Observe(func(member int, s load.Stamp, at time.Duration) {
		switch {
		case s.Flow == flood.ID:
			w.delivered.Add(1)
			w.lastAt.Store(int64(at))
		case s.Flow == probes.ID && at-s.Due <= prompt:
			w.prompt[s.Seq].Add(1)
		default:
			w.tally.Observe(member, s, at)
		}
	})
	return w
}

// recovery is the seconds from the flood's end until its last event has been
// delivered, and a second's probes in a row each reach 99% of the sessions promptly.
func (w *floodWatch) recovery(end time.Duration, sessions int) float64 {
	streak := 0
	for seq := range w.prompt {
		if streak++; float64(w.prompt[seq].Load()) < 0.99*float64(sessions) {
			streak = 0
		}
		if streak == int(w.probes.Rate) {
			return (max(w.probes.Due(seq+1-streak), time.Duration(w.lastAt.Load()), end) - end).Seconds()
		}
	}
	return math.Inf(1)
}

// witnessLead is the time that the witness gets to connect before the flood.
const witnessLead = time.Second

// callWitness has a second process time the alerts at a few more sessions, which
// get the flood too. If the load's core saturates, the other sessions' latency
// includes their wait for each other, and the witness's is still the server's.
func callWitness(ctx context.Context, c *cell.Cell, stage load.Stage, alerts *load.Flow) (float64, error) {
	result, err := c.Assist(ctx, cell.Part{Role: "witness", Site: stage.Server.Site, Values: map[string]float64{
		"flow": float64(alerts.ID), "seconds": float64(alerts.Count) / alerts.Rate,
	}})
	if err != nil {
		return 0, err
	}
	return result.Values["p99"], nil
}

func beWitness(ctx context.Context, c *cell.Cell) error {
	audience := listeners(5, floodTraffic.Topic, alerts(0).Topic)
	audience.Prefix = c.Part.Role
	fleet, err := load.NewFleet(ctx, system.All[c.System], c.Part.Site, audience)
	if err != nil {
		return err
	}
	var latency stats.Histogram
	flow := uint16(c.Part.Values["flow"])
	fleet.Observe(func(_ int, s load.Stamp, at time.Duration) {
		if s.Flow == flow {
			latency.Add(at - s.Due)
		}
	})
	if err := fleet.Connect(ctx); err != nil {
		return err
	}
	err = rig.Sleep(ctx, 2*witnessLead+time.Duration(c.Part.Values["seconds"]*float64(time.Second)))
	c.Values["p99"] = latency.Millis(0.99)
	return err
}
