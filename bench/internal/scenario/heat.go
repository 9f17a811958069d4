package scenario

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

const (
	boardItems    = 10_000
	boardAccounts = 10_000_000
)

var heatIngest = Scenario{
	Name: "heat-ingest", Group: "heat", Systems: native, Run: runHeatIngest,
	Table: report.Table{
		Title: "Interactions through the batch API, saved to the embedded store",
		Columns: []report.Column{
			{Key: "rate", Title: "Counted a second"}, {Key: "bytes", Title: "Live heap, bytes each"},
			{Key: "server", Title: "Server's core, %"}, {Key: "load", Title: "Load's core, %"},
		},
		Targets: []report.Target{{Text: "100,000 a second on one core", For: native, Key: "rate", Is: report.AtLeast, Limit: report.Fixed(100_000)}},
	},
}

var heatPush = Scenario{
	Name: "heat-push", Group: "heat", Systems: native, Run: runHeatPush,
	Table: report.Table{
		Title: "Push beside 10,000 interactions a second",
		Columns: []report.Column{
			{Key: "alone", Title: "p99 alone, ms"}, {Key: "p99", Title: "p99 beside them, ms"},
			{Key: "rate", Title: "Counted a second"}, {Key: "server", Title: "Server's core, %"},
		},
		Targets: []report.Target{
			{Text: "p99 within 1.2× or 2 ms", For: native, Key: "p99", Is: report.AtMost, Limit: report.Own("alone").Times(1.2).Or(report.Own("alone").Plus(2))},
			{Text: "the interactions keep their pace", For: native, Key: "rate", Is: report.AtLeast, Limit: report.Fixed(9_800)},
		},
	},
}

// putItems gives the authors audiences so large that every surge is judged, and none is held.
func putItems(ctx context.Context, server *system.Server) error {
	var group errgroup.Group
	group.SetLimit(4)
	for i := range boardItems {
		body := fmt.Appendf(nil, `{"published_at":%q,"audience":100000000}`, time.Now().Add(-time.Duration(i)*time.Second).Format(time.RFC3339))
		group.Go(func() error {
			_, err := server.Send(ctx, http.MethodPut, fmt.Sprint("/v1/boards/b/items/item-", i), body)
			return err
		})
	}
	return group.Wait()
}

// crowd sends interactions: mostly likes, by many accounts, for items of skewed popularity.
type crowd struct {
	server  *system.Server
	random  *rand.Rand
	items   *rand.Zipf
	body    []byte
	counted int
}

func newCrowd(server *system.Server, seed uint64) *crowd {
	random := rand.New(rand.NewPCG(seed, 0))
	return &crowd{server: server, random: random, items: rand.NewZipf(random, 1.1, 10, boardItems-1)}
}

func (c *crowd) send(ctx context.Context, n int) error {
	kinds := [...]string{"like", "like", "like", "like", "like", "like", "like", "like", "comment", "share"}
	c.body = c.body[:0]
	for range n {
		c.body = fmt.Appendf(c.body, `,{"item":"item-%d","user":"user-%d","device":"device-%[2]d","kind":"%s"}`,
			c.items.Uint64(), c.random.IntN(boardAccounts), kinds[c.random.IntN(len(kinds))])
	}
	c.body[0] = '['
	answer, err := c.server.Send(ctx, http.MethodPost, "/v1/boards/b/interactions", append(c.body, ']'))
	c.counted += bytes.Count(answer, []byte(`"counted"`))
	return err
}

func runHeatIngest(ctx context.Context, c *cell.Cell) error {
	server, err := c.Start(ctx, system.Site{})
	if err != nil {
		return err
	}
	if err := putItems(ctx, server); err != nil {
		return err
	}
	before, beforeErr := server.Collect(ctx)
	d, crowds, used := cmp.Or(c.Duration, 10*time.Second), []*crowd{newCrowd(server, 1), newCrowd(server, 2)}, load.Meter(server)
	err = c.Profiled(ctx, server, "ingest", d, func() error {
		var group errgroup.Group
		for _, crowd := range crowds {
			group.Go(func() (err error) {
				for end := rig.Now() + d; err == nil && rig.Now() < end; {
					err = crowd.send(ctx, 1000)
				}
				return err
			})
		}
		return group.Wait()
	})
	usage, usageErr := used()
	after, afterErr := server.Collect(ctx)
	counted := float64(crowds[0].counted + crowds[1].counted)
	c.Qualify(usage)
	c.Values["rate"], c.Values["bytes"] = counted/usage.Elapsed.Seconds(), (after-before)/counted
	c.Values["server"], c.Values["load"] = 100*usage.ServerShare(), 100*usage.LoadShare()
	return errors.Join(err, beforeErr, usageErr, afterErr)
}

func runHeatPush(ctx context.Context, c *cell.Cell) error {
	const subscribers, batch, every = 100, 100, 10 * time.Millisecond
	traffic := load.Traffic{Topic: "t", Size: eventSize, Rate: cmp.Or(c.Rate, 4_700) / subscribers}
	d := cmp.Or(c.Duration, 10*time.Second)
	stage, err := c.Stage(ctx, system.Site{}, listeners(subscribers, traffic.Topic))
	if err != nil {
		return err
	}
	alone, err := c.Measure(ctx, stage, "alone", traffic, d)
	if err = errors.Join(err, putItems(ctx, stage.Server)); err != nil {
		return err
	}
	measured, sent := make(chan struct{}), make(chan error)
	crowd, began := newCrowd(stage.Server, 1), rig.Now()
	go func() {
		var err error
		for due := began; err == nil; due += every {
			select {
			case <-measured:
				sent <- nil
				return
			case <-time.After(due - rig.Now()):
				err = crowd.send(ctx, batch)
			}
		}
		sent <- err
	}()
	beside, err := c.Measure(ctx, stage, "beside", traffic, d)
	close(measured)
	if err = errors.Join(err, <-sent); err != nil {
		return err
	}
	c.Values["alone"], c.Values["p99"] = alone.Latency.Millis(0.99), beside.Latency.Millis(0.99)
	c.Values["rate"], c.Values["server"] = float64(crowd.counted)/(rig.Now()-began).Seconds(), 100*beside.ServerShare()
	return nil
}
