package scenario

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

// durableEvery makes 200 durable sends a second.
const durableEvery = 5 * time.Millisecond

var paused = Scenario{
	Name: "paused", Group: "storage", Systems: native, Run: runPaused,
	Table: report.Table{
		Title: "Paused: 2,000 live events a second to 1,000 users beside 200 durable sends, while mongod is stopped for 10 s",
		Columns: []report.Column{
			{Key: "before", Title: "Live p99 before, ms"},
			{Key: "during", Title: "During"},
			{Key: "refusal", Title: "Median refusal, ms"},
			{Key: "slowest", Title: "Slowest"},
			{Key: "recovery", Title: "Storing again after, ms"},
		},
		Targets: []report.Target{
			{
				Text: "live p99 within 1.2× or 2 ms", For: native, Key: "during", Is: report.AtMost,
				Limit: report.Own("before").Times(1.2).Or(report.Own("before").Plus(2)),
			},
			never("every refusal is retryable", "final", native),
		},
	},
}

func runPaused(ctx context.Context, c *cell.Cell) error {
	mongod, err := storetest.StartMongod()
	if err != nil {
		return err
	}
	defer mongod.Stop()
	traffic := load.Traffic{Users: cmp.Or(c.Sessions, 1000), Rate: cmp.Or(c.Rate, 2000), Size: eventSize}
	stage, err := c.Stage(ctx, system.Site{BuzzEnv: []string{"BUZZ_STORE=" + mongod.Config().Store}}, users(traffic.Users))
	if err != nil {
		return err
	}
	backend, err := stage.Server.Site.Backend(ctx)
	if err != nil {
		return err
	}
	var (
		sends   durableSends
		sending sync.WaitGroup
	)
	running, stop := context.WithCancel(ctx)
	sending.Go(func() { sends.run(running, backend) })
	defer sending.Wait()
	defer stop()

	d := cmp.Or(c.Duration, 10*time.Second)
	before, err := c.Measure(ctx, stage, "before", traffic, d)
	if err = errors.Join(err, mongod.Process.Signal(syscall.SIGSTOP)); err != nil {
		return err
	}
	during, err := stage.Step(ctx, traffic.For(d), 0)
	stored, resumed := sends.stored.Load(), time.Now()
	if err = errors.Join(err, during.Fault, mongod.Process.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	if stored == 0 || !rig.Await(ctx, 30*time.Second, func() bool { return sends.stored.Load() > stored }) {
		return errors.New("nothing was stored before the pause, or after it")
	}
	c.Values["recovery"] = stats.Millis(time.Since(resumed))
	c.Values["before"], c.Values["during"] = before.Latency.Millis(0.99), during.Latency.Millis(0.99)
	c.Values["refusal"], c.Values["slowest"] = sends.refusals.Millis(0.5), sends.refusals.Millis(1)
	c.Values["final"] = float64(sends.final.Load())
	return nil
}

// durableSends is an open-loop load to users who are offline.
type durableSends struct {
	stored, final atomic.Int64
	refusals      stats.Histogram
}

func (s *durableSends) run(ctx context.Context, backend *client.Backend) {
	for tick := time.Tick(durableEvery); ctx.Err() == nil; <-tick {
		m := client.Message{User: "offline " + strconv.Itoa(rand.IntN(durableUsers)), Durable: true, Data: durableData()}
		began := time.Now()
		_ = backend.PublishAsync(ctx, m, func(_ client.Result, err error) { // it fails only when ctx ends
			if err == nil {
				s.stored.Add(1)
				return
			}
			if s.refusals.Add(time.Since(began)); proto.AsError(err).RetryAfter == 0 {
				s.final.Add(1)
			}
		})
	}
}
