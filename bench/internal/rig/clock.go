// Package rig is the benchmarks' hold on a Linux machine: clocks, processes,
// cores and network namespaces.
package rig

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var (
	started   = time.Now()
	startedAt = time.Duration(started.UnixNano())
)

// Now is the time since 1970, so that processes and browsers agree on it, but it
// advances with the monotonic clock. All measurements use it.
func Now() time.Duration { return startedAt + time.Since(started) }

// Sleep waits for d or for ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Await polls done until it holds, and reports whether it did within limit.
func Await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := Now() + limit; !done(); {
		if Now() > deadline || Sleep(ctx, 5*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

// Alarm wakes one goroutine on time. Go's timers fire up to a millisecond late
// in an idle process, and its poller notices a timerfd late in a busy one, so
// an Alarm sets both.
type Alarm struct {
	fd   int
	file *os.File
}

// NewAlarm returns an Alarm, which must be closed.
func NewAlarm() (*Alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &Alarm{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

// Until returns once Now has reached t.
func (a *Alarm) Until(t time.Duration) error {
	var expirations [8]byte
	for left := t - Now(); left > 0; left = t - Now() {
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}
		if err := errors.Join(unix.TimerfdSettime(a.fd, 0, &spec, nil), a.file.SetReadDeadline(started.Add(t-startedAt))); err != nil {
			return err
		}
		if _, err := a.file.Read(expirations[:]); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return nil
}

// Close frees the alarm.
func (a *Alarm) Close() error { return a.file.Close() }
