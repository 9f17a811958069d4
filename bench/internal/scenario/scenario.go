// Package scenario holds the workloads, one to a file. To add one, write its
// file and list it in All.
package scenario

import (
	"context"
	"slices"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/system"
)

// Scenario is a workload, and how to show and judge its results.
type Scenario struct {
	// Name and Group both select the scenario on the command line.
	Name, Group string
	// Systems are those that can take part.
	Systems []string
	// Shaped scenarios make a link, and so need root.
	Shaped bool
	// Together is how many more systems may run beside the first, for a scenario that needs little CPU.
	Together int
	// Timeout, if set, replaces the usual limit on each system's time.
	Timeout time.Duration
	// Run measures one system, in a process of its own.
	Run func(context.Context, *cell.Cell) error
	report.Table
	// Plot, if set, draws the results as SVG.
	Plot func(systems []string, rs report.Results) []byte
}

// All are the scenarios, in the order that they run.
var All = []Scenario{broadcast, wide, unicast, lone, thin, bulk, jitter, loss, stalled, flood, storm, resume, hop, spread, routes, durable, drain, paused, heatIngest, heatTop, heatPush, multitude}

const (
	eventSize = 128
	// prompt is the p99 that counts as keeping up.
	prompt = 50 * time.Millisecond
	mib    = 1 << 20
)

var (
	native   = []string{system.Buzz}
	overQUIC = []string{system.Buzz, system.BuzzWT}
	// onLinks take part in the scenarios with a bad link.
	onLinks          = []string{system.Buzz, system.BuzzChromium, system.BuzzWS, system.CentrifugoWS, system.CentrifugoWT, system.NATS}
	nativeAndBrowser = onLinks[:2]
	// underStress take part in the scenarios that overload a node.
	underStress = []string{system.Buzz, system.CentrifugoWS, system.NATS}
	// everyone takes part in the scenarios that measure speed.
	everyone = slices.Concat([]string{system.Buzz, system.BuzzWT, system.BuzzWS}, system.Peers, []string{system.Bare})
)
