package load

import (
	"errors"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

// Usage is how the cores were used over some time.
type Usage struct {
	Elapsed time.Duration
	// Server and Load are the CPU time of each side's processes.
	Server, Load time.Duration
	// Idle is the time for which their two cores had nothing to run, summed.
	Idle time.Duration
}

// ServerShare is how much of its core the server used.
func (u Usage) ServerShare() float64 { return float64(u.Server) / float64(u.Elapsed) }

// LoadShare is how much of its core the load used.
func (u Usage) LoadShare() float64 { return float64(u.Load) / float64(u.Elapsed) }

// Saturated reports whether the load may have held the result back.
func (u Usage) Saturated() bool { return u.LoadShare() >= 0.9 }

// OtherShare is how many cores' worth anything else used.
func (u Usage) OtherShare() float64 { return 2 - float64(u.Idle+u.Server+u.Load)/float64(u.Elapsed) }

// Meter starts measuring. The function that it returns gives the usage so far.
// The CPU of others counts as the server's.
func Meter(server *system.Server, others ...rig.PID) func() (Usage, error) {
	from, startErr := usage(server, others)
	return func() (Usage, error) {
		to, err := usage(server, others)
		return Usage{to.Elapsed - from.Elapsed, to.Server - from.Server, to.Load - from.Load, to.Idle - from.Idle},
			errors.Join(startErr, err)
	}
}

func usage(server *system.Server, others []rig.PID) (Usage, error) {
	serverCPU, serverErr := rig.CPU(append([]rig.PID{server.PID}, others...))
	loadCPU, loadErr := rig.CPU(append(system.LeanProcesses(), rig.Self()))
	idle, idleErr := rig.Idle(server.PID, rig.Self())
	return Usage{rig.Now(), serverCPU, loadCPU, idle}, errors.Join(serverErr, loadErr, idleErr)
}
