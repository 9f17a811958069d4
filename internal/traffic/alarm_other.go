//go:build !linux

package traffic

import "time"

// Alarm wakes one goroutine, as punctually as Go's timers do.
type Alarm struct{}

// NewAlarm returns an Alarm, which must be closed.
func NewAlarm() (*Alarm, error) { return new(Alarm), nil }

// Until returns once Now has reached t.
func (*Alarm) Until(t time.Duration) error {
	time.Sleep(t - Now())
	return nil
}

// Close frees the alarm.
func (*Alarm) Close() error { return nil }
