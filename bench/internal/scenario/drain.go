package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/client"
)

const (
	drainMessages = 1000
	drainReaders  = 21
	// otherMessages is how many each of the other users has.
	otherMessages = 5
)

var drain = Scenario{
	Name: "drain", Group: "storage", Systems: native, Run: runDrain,
	Table: report.Table{
		Title: "Drain: from dialling to the last of 1,000 durable messages, beside 10,000 and 100,000 other users",
		Columns: []report.Column{
			{Key: "few", Title: "Beside 10,000, ms"},
			{Key: "many", Title: "Beside 100,000, ms"},
		},
		Targets: []report.Target{{
			Text: "the same time, within 1.2×", For: native, Key: "many", Is: report.AtMost, Limit: report.Own("few").Times(1.2),
		}},
	},
}

// runDrain takes the two servers in turn, so that a change in the machine's speed meets both.
func runDrain(ctx context.Context, c *cell.Cell) error {
	others := cmp.Or(c.Sessions, 10_000)
	servers, times := map[string]*system.Server{}, map[string][]float64{}
	for key, users := range map[string]int{"few": others, "many": 10 * others} {
		server, err := c.Start(ctx, system.Site{})
		if err == nil {
			err = fillInboxes(ctx, server, users)
		}
		if err != nil {
			return err
		}
		c.Logf("%d users stored", users)
		servers[key] = server
	}
	for _, server := range servers {
		if _, err := server.Collect(ctx); err != nil {
			return err
		}
	}
	for reader := range drainReaders {
		for key, server := range servers {
			took, err := drainOne(ctx, server, readerName(reader))
			if err != nil {
				return err
			}
			times[key] = append(times[key], stats.Millis(took))
		}
	}
	for key := range servers {
		c.Values[key] = stats.Median(times[key])
	}
	return nil
}

// readerName sorts among the other users' names.
func readerName(i int) string { return fmt.Sprint(i*401, " reader") }

// fillInboxes spreads the readers' messages among the others', and stores each on its own.
func fillInboxes(ctx context.Context, server *system.Server, others int) error {
	backend, err := server.Site.Backend(ctx)
	if err != nil {
		return err
	}
	send := func(user string) {
		err = cmp.Or(err, backend.PublishAsync(ctx, client.Message{User: user, Durable: true, Data: durableData()}, nil))
	}
	order, sent := rand.Perm(others), 0
	for round := 1; round <= drainMessages && err == nil; round++ {
		for reader := range drainReaders {
			send(readerName(reader))
		}
		for ; sent < others*otherMessages*round/drainMessages; sent++ {
			send(fmt.Sprint(order[sent%others]))
		}
		err = cmp.Or(err, backend.Flush(ctx))
	}
	return err
}

func drainOne(ctx context.Context, server *system.Server, user string) (time.Duration, error) {
	got, done := 0, make(chan time.Duration, 1)
	dial, err := server.System.Subscriber(ctx, server.Site, system.Subscriber{
		User: user, OnGap: func() {}, OnDrop: func(error) {},
		OnEvent: func(_ []byte, at time.Duration) {
			if got++; got == drainMessages {
				done <- at
			}
		},
	})
	if err != nil {
		return 0, err
	}
	began := rig.Now()
	session, err := dial(ctx)
	if err != nil {
		return 0, err
	}
	defer session.Close()
	select {
	case at := <-done:
		return at - began, nil
	case <-time.After(30 * time.Second):
		return 0, errors.New("the inbox did not drain")
	}
}
