package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
)

const (
	durableSenders = 64
	durableUsers   = 10_000
)

var durable = Scenario{
	Name: "durable", Group: "storage", Systems: []string{system.Buzz, system.JetStream}, Run: runDurable,
	Table: report.Table{
		Title: "Durable: 64 senders, each waiting for its answer, to 10,000 offline users",
		Columns: []report.Column{
			{Key: "fastest", Title: "Sends/s", Against: system.JetStream},
			{Key: "fastest p99", Title: "p99, ms"},
			{Key: "fastest server", Title: "Server's core, %"},
			{Key: "http", Title: "Sends/s over HTTP"},
			{Key: "sync", Title: "The disk's sync, ms"},
		},
		Targets: []report.Target{{
			Text: "2× JetStream that syncs every write", For: native, Key: "fastest", Is: report.AtLeast, Limit: report.Of(system.JetStream).Times(2),
		}},
	},
}

// durableData is a JSON string of eventSize bytes that does not compress away.
func durableData() []byte {
	data := make([]byte, eventSize)
	for i := range data {
		data[i] = 'a' + byte(rand.IntN(26))
	}
	data[0], data[eventSize-1] = '"', '"'
	return data
}

func runDurable(ctx context.Context, c *cell.Cell) (err error) {
	if c.Values["sync"], err = syncMillis(c.Dir); err != nil {
		return err
	}
	for _, ingest := range []system.Ingest{system.Fastest, system.HTTP} {
		server, err := c.Start(ctx, system.Site{})
		if err != nil {
			return err
		}
		if err := measureDurable(ctx, c, server, ingest); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}

func measureDurable(ctx context.Context, c *cell.Cell, server *system.Server, ingest system.Ingest) error {
	sends, err := connectSenders(ctx, server, ingest, durableSenders)
	if err != nil {
		return err
	}
	if _, err := sendFor(sends, time.Second); err != nil {
		return err
	}
	var latency *stats.Histogram
	d, used := cmp.Or(c.Duration, 5*time.Second), load.Meter(server)
	if err := c.Profiled(ctx, server, string(ingest), d, func() (err error) {
		latency, err = sendFor(sends, d)
		return err
	}); err != nil {
		return err
	}
	usage, err := used()
	c.Qualify(usage)
	key := string(ingest)
	c.Values[key] = float64(latency.Count()) / usage.Elapsed.Seconds()
	c.Values[key+" p99"], c.Values[key+" server"] = latency.Millis(0.99), 100*usage.ServerShare()
	return err
}

func connectSenders(ctx context.Context, server *system.Server, ingest system.Ingest, n int) (sends []system.Send, err error) {
	sends = make([]system.Send, n)
	for i := range sends {
		if sends[i], err = server.System.(system.Durable).Sender(ctx, server.Site, ingest); err != nil {
			return nil, err
		}
	}
	return sends, nil
}

func sendFor(sends []system.Send, d time.Duration) (*stats.Histogram, error) {
	var (
		latency stats.Histogram
		over    atomic.Bool
		group   errgroup.Group
	)
	time.AfterFunc(d, func() { over.Store(true) })
	for _, send := range sends {
		group.Go(func() error {
			for !over.Load() {
				data, began := durableData(), time.Now()
				if err := send(strconv.Itoa(rand.IntN(durableUsers)), data); err != nil {
					return fmt.Errorf("sending: %w", err)
				}
				latency.Add(time.Since(began))
			}
			return nil
		})
	}
	return &latency, group.Wait()
}

// syncMillis is the median time to append to a file in dir and sync it, on which both systems' rates depend.
func syncMillis(dir string) (float64, error) {
	f, err := os.CreateTemp(dir, "sync")
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var times stats.Histogram
	for range 200 {
		began := time.Now()
		if _, err := f.Write(durableData()); err != nil {
			return 0, err
		}
		if err := f.Sync(); err != nil {
			return 0, err
		}
		times.Add(time.Since(began))
	}
	return times.Millis(0.5), nil
}
