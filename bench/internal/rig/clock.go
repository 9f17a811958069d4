// Package rig is the benchmarks' hold on a Linux machine: clocks, processes,
// cores and network namespaces.
package rig

import "github.com/buzz/buzz/internal/traffic"

// The clock is the one that stamps events. All measurements use it.
var (
	Now      = traffic.Now
	Sleep    = traffic.Sleep
	Await    = traffic.Await
	NewAlarm = traffic.NewAlarm
)
