package traffic

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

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
