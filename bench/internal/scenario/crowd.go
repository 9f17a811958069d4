package scenario

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/proto"
)

const (
	crowdP99      = 30 * time.Millisecond
	crowdRun      = time.Minute
	overloadRate  = 30_000
	crowdTries    = 4
	warmCrowdRate = 1000
	// serverMemory leaves the clients half of a machine of 24 GiB.
	serverMemory = "BUZZ_MEMORY=11GiB"
)

var multitude = Scenario{
	Name: "crowd", Group: "scale", Systems: []string{system.BuzzLean}, Run: runCrowd, Timeout: 30 * time.Minute,
	Table: report.Table{
		Title: "Crowd: 100,000 sessions on one core",
		Columns: []report.Column{
			{Key: "memory", Title: "Memory, GiB"},
			{Key: "idle", Title: "Idle CPU, %"},
			{Key: "normal", Title: "One broadcast reaches all, s"},
			{Key: "high", Title: "A high one, s"},
			{Key: "overload", Title: "Longest wait after 5 s of 30,000 events/s, s"},
			{Key: "short", Title: "Unicast events/s with p99 ≤ 30 ms, for 2 s"},
			{Key: "rate", Title: "Offered for 60 s"},
			{Key: "p99", Title: "p99, ms"},
			{Key: "cpu", Title: "CPU an event, µs"},
			{Key: "collecting", Title: "p99 of 30 s with a collection, ms"},
		},
	},
}

func runCrowd(ctx context.Context, c *cell.Cell) error {
	size := cmp.Or(c.Sessions, 100_000)
	audience := listeners(size, "t")
	audience.Direct = true
	stage, err := c.Stage(ctx, system.Site{BuzzEnv: []string{serverMemory, "BUZZ_MAX_SESSIONS=" + strconv.Itoa(size)}}, audience)
	if err != nil {
		return err
	}
	stage.Patience = 20 * time.Second
	stopCollecting()
	if err := idleCrowd(ctx, c, stage); err != nil {
		return err
	}
	// A session's first event also opens a stream, and starts QUIC's probes of the path's MTU.
	warmUp, err := stage.Step(ctx, load.Traffic{Users: size, Size: eventSize, Rate: warmCrowdRate}.For(time.Duration(size)*time.Second/warmCrowdRate), 0)
	if err != nil {
		return err
	}
	c.Logf("warm-up: %s", warmUp)
	if err := unicastToCrowd(ctx, c, stage); err != nil {
		return err
	}
	if err := collectBeside(ctx, c, stage); err != nil {
		return err
	}
	for _, priority := range []proto.Priority{proto.Normal, proto.High} {
		if err := broadcastToCrowd(ctx, c, stage, priority); err != nil {
			return err
		}
		if err := overloadCrowd(ctx, c, stage, priority); err != nil {
			return err
		}
	}
	return nil
}

// overloadCrowd offers more than the server can send, and records the longest wait.
func overloadCrowd(ctx context.Context, c *cell.Cell, stage load.Stage, priority proto.Priority) error {
	traffic := load.Traffic{Users: stage.Fleet.Size(), Priority: priority, Size: eventSize, Rate: overloadRate}
	outcome, err := crowdStep(ctx, c, stage, priority.String()+" overload", traffic.For(5*time.Second))
	if err == nil {
		c.Values["overload"] = max(c.Values["overload"], outcome.Latency.Millis(1)/1000)
	}
	return err
}

// crowdStep starts from a server at rest, and fails unless every event arrives and every session stays.
func crowdStep(ctx context.Context, c *cell.Cell, stage load.Stage, label string, flow *load.Flow) (load.Outcome, error) {
	if err := settle(ctx, stage); err != nil {
		return load.Outcome{}, err
	}
	outcome, err := stage.Step(ctx, flow, 0)
	if err != nil {
		return outcome, err
	}
	c.Logf("%s: %s", label, outcome)
	c.Qualify(outcome.Usage)
	return outcome, outcome.Fault
}

// broadcastToCrowd records how long one event takes to reach the last session: the median of three.
func broadcastToCrowd(ctx context.Context, c *cell.Cell, stage load.Stage, priority proto.Priority) error {
	var seconds []float64
	for range 3 {
		traffic := load.Traffic{Topic: "t", Priority: priority, Size: eventSize, Rate: 1}
		outcome, err := crowdStep(ctx, c, stage, priority.String()+" broadcast", traffic.For(time.Second))
		if err != nil {
			return err
		}
		seconds = append(seconds, outcome.Latency.Millis(1)/1000)
	}
	c.Values[priority.String()] = stats.Median(seconds)
	return nil
}

// settle waits, for a minute at most, until the server has a third of its core to spare.
func settle(ctx context.Context, stage load.Stage) error {
	for range 30 {
		used := load.Meter(stage.Server)
		waitErr := rig.Sleep(ctx, 2*time.Second)
		if usage, err := used(); err != nil || waitErr != nil || usage.ServerShare() < 2.0/3 {
			return errors.Join(waitErr, err)
		}
	}
	return nil
}

// idleCrowd watches one round of heartbeats.
func idleCrowd(ctx context.Context, c *cell.Cell, stage load.Stage) error {
	used := load.Meter(stage.Server)
	waitErr := rig.Sleep(ctx, 25*time.Second)
	usage, usageErr := used()
	resident, _, err := stage.Server.Resident()
	c.Values["memory"], c.Values["idle"] = resident/(1<<30), 100*usage.ServerShare()
	c.Logf("idle: the server has %.2f GiB and uses %.0f%%, the load %.0f%%", c.Values["memory"], c.Values["idle"], 100*usage.LoadShare())
	return errors.Join(waitErr, usageErr, err)
}

// unicastToCrowd finds the highest rate in short steps. It then offers less and
// less for longer, until a rate holds or the tries run out.
func unicastToCrowd(ctx context.Context, c *cell.Cell, stage load.Stage) (err error) {
	var last load.Outcome
	holds := func(rate float64, d, limit time.Duration) (_ bool, err error) {
		if err := settle(ctx, stage); err != nil {
			return false, err
		}
		traffic := load.Traffic{Users: stage.Fleet.Size(), Size: eventSize, Rate: rate}
		if last, err = stage.Step(ctx, traffic.For(d), limit); err != nil {
			return false, err
		}
		c.Logf("%.0f/s for %v: %s", rate, d, last)
		return last.Fault == nil && last.Latency.Millis(0.99) <= stats.Millis(crowdP99), nil
	}
	short := func(rate float64) (bool, error) { return holds(rate, 2*time.Second, crowdP99) }
	if c.Values["short"], err = (stats.Search{Start: 2000, Floor: 250, Precision: 0.15, Probe: short, Confirm: short}).Run(); err != nil {
		return err
	}
	for rate, tries := cmp.Or(c.Rate, c.Values["short"]*3/4, warmCrowdRate), 1; ; rate, tries = rate*2/3, tries+1 {
		c.Values["rate"] = math.Round(rate)
		held, err := holds(c.Values["rate"], cmp.Or(c.Duration, crowdRun), 0)
		if err = errors.Join(err, last.Fault); err != nil || held || c.Rate > 0 || tries == crowdTries {
			recordOutcome(c, last)
			return err
		}
	}
}

// collectBeside forces a collection beside the same traffic, since a heap this large needs one only rarely.
func collectBeside(ctx context.Context, c *cell.Cell, stage load.Stage) error {
	collected := make(chan error, 1)
	go func() {
		began := rig.Now()
		_, err := stage.Server.Collect(ctx)
		c.Logf("the collection took %v", rig.Now()-began)
		collected <- err
	}()
	traffic := load.Traffic{Users: stage.Fleet.Size(), Size: eventSize, Rate: c.Values["rate"]}
	outcome, err := stage.Step(ctx, traffic.For(30*time.Second), 0)
	if err = errors.Join(err, <-collected); err != nil {
		return err
	}
	c.Logf("beside a collection: %s", outcome)
	c.Values["collecting"] = outcome.Latency.Millis(0.99)
	return outcome.Fault
}
