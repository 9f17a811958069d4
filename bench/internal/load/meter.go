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
	// Server and Load are the two processes' CPU time.
	Server, Load time.Duration
	// Idle is the time for which the server's core had nothing to run.
	Idle time.Duration
}

// ServerShare is how much of its core the server used.
func (u Usage) ServerShare() float64 { return float64(u.Server) / float64(u.Elapsed) }

// LoadShare is how much of its core the load used.
func (u Usage) LoadShare() float64 { return float64(u.Load) / float64(u.Elapsed) }

// Saturated reports whether the load may have held the result back.
func (u Usage) Saturated() bool { return u.LoadShare() >= 0.9 }

// Disturbed reports whether something else took a good part of the server's core.
func (u Usage) Disturbed() bool { return u.Elapsed-u.Idle-u.Server > u.Elapsed*15/100 }

// Meter starts measuring. The function that it returns gives the usage so far.
func Meter(server *system.Server) func() (Usage, error) {
	from, startErr := usage(server)
	return func() (Usage, error) {
		to, err := usage(server)
		return Usage{to.Elapsed - from.Elapsed, to.Server - from.Server, to.Load - from.Load, to.Idle - from.Idle},
			errors.Join(startErr, err)
	}
}

func usage(server *system.Server) (Usage, error) {
	serverCPU, serverErr := server.CPU()
	loadCPU, loadErr := rig.Self().CPU()
	idle, idleErr := rig.Idle(server.Core)
	return Usage{rig.Now(), serverCPU, loadCPU, idle}, errors.Join(serverErr, loadErr, idleErr)
}
