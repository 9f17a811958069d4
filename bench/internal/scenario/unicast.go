package scenario

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

// unicast measures idle memory too, since connecting 10,000 clients is the slow part of both.
var unicast = Scenario{
	Name: "unicast", Group: "speed", Run: runUnicast,
	// Batching gains nothing when a session gets an event every two seconds.
	Systems: slices.DeleteFunc(slices.Clone(everyone), func(s string) bool { return s == system.EngineBatched }),
	Table: report.Table{
		Title: "Idle and unicast: 10,000 sessions, then 5,000 events/s, each to one of them",
		Columns: []report.Column{
			{Key: "idle", Title: "Idle memory a session, KiB", Against: system.Bare},
			{Key: "http", Title: "CPU a delivery over HTTP, µs", Against: system.CentrifugoWT},
			{Key: "http p99", Title: "p99, ms"},
			{Key: "fastest", Title: "On the fastest ingest, µs", Against: system.CentrifugoWT},
			{Key: "fastest p99", Title: "p99, ms"},
		},
		Targets: []report.Target{
			{Text: "CPU over HTTP 0.75× Centrifugo's WebTransport", For: native, Key: "http", Is: report.AtMost, Limit: report.Of(system.CentrifugoWT).Times(0.75)},
			{Text: "CPU on the fastest ingest 0.75× Centrifugo's WebTransport", For: native, Key: "fastest", Is: report.AtMost, Limit: report.Of(system.CentrifugoWT).Times(0.75)},
			{Text: "memory within 1.25× bare", For: native, Key: "idle", Is: report.AtMost, Limit: report.Of(system.Bare).Times(1.25)},
			{Text: "memory below Centrifugo's WebTransport", For: []string{system.BuzzWT}, Key: "idle", Is: report.Below, Limit: report.Of(system.CentrifugoWT)},
			{Text: "CPU over HTTP below the best peer", Aim: true, For: native, Key: "http", Is: report.Below, Limit: report.Best(math.Min, system.CentrifugoWS, system.CentrifugoWT)},
			{Text: "CPU on the fastest ingest below the best peer", Aim: true, For: native, Key: "fastest", Is: report.Below, Limit: leanestPeer},
			{Text: "memory below the best peer", Aim: true, For: native, Key: "idle", Is: report.Below, Limit: leanestPeer},
		},
	},
}

var leanestPeer = report.Best(math.Min, system.CentrifugoWS, system.CentrifugoWT, system.NATS)

func runUnicast(ctx context.Context, c *cell.Cell) error {
	stage, err := measureIdle(ctx, c, cmp.Or(c.Sessions, 10_000))
	if err != nil {
		return err
	}
	// A session's first events cost more: they open streams, touch new memory
	// and carry QUIC's probes of the path's MTU.
	const warmRate, warmRounds = 10_000, 4
	sessions := stage.Fleet.Size()
	warmUp := load.Traffic{Users: sessions, Size: eventSize, Rate: warmRate}.For(time.Duration(warmRounds*sessions) * time.Second / warmRate)
	if _, err := stage.Step(ctx, warmUp, 0); err != nil {
		return err
	}
	if err := measureIngest(ctx, c, stage, system.Fastest); err != nil {
		return err
	}
	stage.Publisher, err = stage.Server.System.Publisher(ctx, stage.Server.Site, system.HTTP)
	if errors.Is(err, errors.ErrUnsupported) {
		c.Note("no HTTP ingest")
		return nil
	} else if err != nil {
		return err
	}
	return measureIngest(ctx, c, stage, system.HTTP)
}

// measureIdle connects sessions, and records what each adds to the server's resident memory.
func measureIdle(ctx context.Context, c *cell.Cell, sessions int) (load.Stage, error) {
	server, err := c.Start(ctx, system.Site{SaveMemory: true})
	if err != nil {
		return load.Stage{}, err
	}
	empty, _, err := server.Resident()
	if err != nil {
		return load.Stage{}, err
	}
	stage, err := c.Fill(ctx, server, users(sessions))
	if err != nil {
		return stage, err
	}
	settling := rig.Sleep(ctx, 2*time.Second)
	full, _, err := server.Resident()
	c.Values["idle"] = (full - empty) / 1024 / float64(sessions)
	return stage, errors.Join(settling, err)
}

func measureIngest(ctx context.Context, c *cell.Cell, stage load.Stage, ingest system.Ingest) error {
	// A collection of this heap costs as much as seconds of traffic, so chance
	// would decide the result if one fell in some servers' windows only.
	if _, err := stage.Server.Collect(ctx); err != nil {
		return err
	}
	traffic := load.Traffic{Users: stage.Fleet.Size(), Size: eventSize, Rate: cmp.Or(c.Rate, 5000)}
	outcome, err := c.Measure(ctx, stage, string(ingest), traffic, cmp.Or(c.Duration, 3*time.Second))
	if err == nil {
		c.Values[string(ingest)] = outcome.MicrosPerDelivery()
		c.Values[string(ingest)+" p99"] = outcome.Latency.Millis(0.99)
	}
	return err
}
