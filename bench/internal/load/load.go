// Package load runs traffic against a system, and measures the cores that it takes.
package load

import (
	"context"

	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/internal/traffic"
)

// The schedule and the counting are those of `buzz bench`.
type (
	Audience = traffic.Audience
	Fleet    = traffic.Fleet
	Flow     = traffic.Flow
	Stamp    = traffic.Stamp
	Tally    = traffic.Tally
	Traffic  = traffic.Traffic
)

// NewTally returns a tally for a fleet of the given size.
var NewTally = traffic.NewTally

// NewFleet gets a system's credentials for an audience, and does not connect it yet.
func NewFleet(ctx context.Context, sys system.System, site *system.Site, a Audience) (*Fleet, error) {
	return traffic.NewFleet(ctx, a, func(ctx context.Context, _ int, sub traffic.Subscriber) (traffic.Dial, error) {
		return sys.Subscriber(ctx, site, sub)
	})
}
