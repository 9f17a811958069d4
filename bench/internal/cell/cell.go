package cell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/buzz/buzz/bench/internal/link"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

// Cell is a scenario's view of its process. What it starts ends with the process.
type Cell struct {
	Job
	report.Result
	// Net is where servers run, once Shape has been called.
	Net *rig.Namespace

	began   time.Time
	servers []*system.Server
	fail    context.CancelCauseFunc
}

// finish stops the servers, and prefers a cause of failure to err, its symptom.
func (c *Cell) finish(ctx context.Context, err error) error {
	for _, server := range c.servers {
		if err != nil {
			err = errors.Join(err, server.Err())
		}
		err = errors.Join(err, server.Close())
	}
	return cmp.Or(context.Cause(ctx), err)
}

// Logf shows progress, if that was asked for.
func (c *Cell) Logf(format string, args ...any) {
	if c.Verbose {
		fmt.Fprintf(os.Stderr, "%6.1fs %s %s: %s\n", time.Since(c.began).Seconds(), c.Scenario, c.System, fmt.Sprintf(format, args...))
	}
}

// Shape puts a link between the clients and the servers that start after it.
func (c *Cell) Shape(ctx context.Context, shape link.Shape) (err error) {
	c.Net, err = link.Make(ctx, shape, c.fail)
	return err
}

// Start runs the system's server. site needs only the settings that the scenario cares about.
func (c *Cell) Start(ctx context.Context, site system.Site) (*system.Server, error) {
	dir, err := os.MkdirTemp(c.Dir, c.System)
	if err != nil {
		return nil, err
	}
	site.Bin, site.Dir, site.BuzzEnv = c.Bin, dir, append(site.BuzzEnv, c.BuzzEnv...)
	site.Host, site.APIHost = "127.0.0.1", "127.0.0.1"
	if c.Net != nil {
		site.Host, site.APIHost = link.ServerHost, link.BackendHost
	}
	server, err := system.Start(ctx, system.All[c.System], site, c.ServerCore, c.Net)
	if err == nil {
		c.servers = append(c.servers, server)
	}
	return server, err
}

// Stage starts a server, and connects an audience and a backend on the fastest ingest.
func (c *Cell) Stage(ctx context.Context, site system.Site, audience load.Audience) (load.Stage, error) {
	server, err := c.Start(ctx, site)
	if err != nil {
		return load.Stage{}, err
	}
	return c.Fill(ctx, server, audience)
}

// Fill is Stage for a server that is running already.
func (c *Cell) Fill(ctx context.Context, server *system.Server, audience load.Audience) (load.Stage, error) {
	fleet, err := load.NewFleet(ctx, server.System, server.Site, audience)
	if err == nil {
		err = fleet.Connect(ctx)
	}
	if err != nil {
		return load.Stage{}, err
	}
	c.Logf("%d clients connected", audience.Size)
	publisher, err := server.System.Publisher(ctx, server.Site, system.Fastest)
	return load.Stage{Server: server, Publisher: publisher, Fleet: fleet}, err
}

// Measure runs traffic for d after a short warm-up, and fails unless all of it
// arrives. label names the step in logs and profiles.
func (c *Cell) Measure(ctx context.Context, stage load.Stage, label string, traffic load.Traffic, d time.Duration) (load.Outcome, error) {
	runtime.GC()
	if _, err := stage.Step(ctx, traffic.For(300*time.Millisecond), 0); err != nil {
		return load.Outcome{}, err
	}
	var outcome load.Outcome
	err := c.Profiled(ctx, stage.Server, label, d, func() (err error) {
		outcome, err = stage.Step(ctx, traffic.For(d), 0)
		return err
	})
	if err != nil {
		return outcome, err
	}
	c.Logf("%s: %s", label, outcome)
	c.Qualify(outcome.Usage)
	return outcome, outcome.Fault
}

// Qualify marks the result if the cores' usage casts doubt on it.
func (c *Cell) Qualify(u load.Usage) {
	c.LowerBound = c.LowerBound || u.Saturated()
	if u.OtherShare() > 0.15 {
		c.Note("other work ran on the cores")
	}
}

// Assist runs the scenario again in a second process on the load's core, with Part set.
func (c *Cell) Assist(ctx context.Context, part Part) (*report.Result, error) {
	job := c.Job
	job.Part = &part
	var wrapper []string
	if part.Yield {
		wrapper = []string{"chrt", "--idle", "0"}
	}
	cmd, err := job.command(ctx, wrapper...)
	if err != nil {
		return nil, err
	}
	result := collect(cmd)
	if result.Failure != "" {
		return nil, fmt.Errorf("%s: %s", part.Role, result.Failure)
	}
	return result, nil
}
