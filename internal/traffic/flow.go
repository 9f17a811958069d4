package traffic

import (
	"context"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// Above a thousand events a second, those that fall due within a tick go together.
	tick          = time.Millisecond
	maxBatch      = 1000
	maxBatchBytes = 64 << 20
	// longestNap keeps a slow flow quick to stop.
	longestNap = 200 * time.Millisecond
)

// Traffic describes evenly spaced events.
type Traffic struct {
	// Topic is where the events go. If it is empty they go to Users users in turn.
	Topic string
	Users int
	// Prefix starts each user's name.
	Prefix string
	// Keys, if set, is how many keys the events take in turn.
	Keys     int
	Priority proto.Priority
	// Rate is in events a second, and Size in bytes.
	Rate float64
	Size int
}

// Flow is one run of some traffic. Its ID tells its events from any other's.
type Flow struct {
	Traffic
	ID uint16
	// Count is how many events the schedule holds.
	Count int
	// Start is when Publish began.
	Start time.Duration

	sent, refused atomic.Int64
	stopped       atomic.Bool
}

var flows atomic.Uint32

// For schedules the traffic for d.
func (t Traffic) For(d time.Duration) *Flow {
	return &Flow{Traffic: t, ID: uint16(flows.Add(1)), Count: max(int(math.Round(t.Rate*d.Seconds())), 1)}
}

// Accepted is how many events have been sent and not refused.
func (f *Flow) Accepted() int { return int(f.sent.Load() - f.refused.Load()) }

// Due is when the schedule has an event sent, once Publish has begun.
func (f *Flow) Due(seq int) time.Duration {
	return f.Start + time.Duration(float64(seq)/f.Rate*float64(time.Second))
}

// Stop has Publish skip the rest of the schedule.
func (f *Flow) Stop() { f.stopped.Store(true) }

// Publish sends the flow, starting now. The load is open-loop: the schedule does
// not move if the server or this process falls behind, so the wait counts as latency.
func (f *Flow) Publish(ctx context.Context, to Publisher) error {
	alarm, err := NewAlarm()
	if err != nil {
		return err
	}
	defer alarm.Close()
	f.Start = Now()
	var batch []Event
	most := min(maxBatch, maxBatchBytes/f.Size)
	payloads := make([]byte, min(most, f.Count)*f.Size)
	for seq := 0; seq < f.Count && !f.stopped.Load() && ctx.Err() == nil; {
		now := Now()
		for batch = batch[:0]; seq < f.Count && f.Due(seq) <= now && len(batch) < most; seq++ {
			payload := payloads[len(batch)*f.Size:][:f.Size]
			Stamp{f.ID, seq, f.Due(seq)}.write(payload)
			batch = append(batch, f.event(seq, payload))
		}
		// A batch that fails part of the way counts whole, so the rest shows as missing.
		if f.sent.Store(int64(seq)); len(batch) > 0 {
			if err := to.Publish(ctx, batch); err != nil {
				return err
			}
		}
		if seq < f.Count && len(batch) < most {
			if err := alarm.Until(min(max(f.Due(seq), now+tick), now+longestNap)); err != nil {
				return err
			}
		}
	}
	refused, err := to.Flush(ctx)
	f.refused.Store(int64(refused))
	return err
}

func (f *Flow) event(seq int, payload []byte) Event {
	e := Event{Topic: f.Topic, Priority: f.Priority, Data: payload}
	if f.Topic == "" {
		e.User = f.Prefix + strconv.Itoa(seq%f.Users)
	}
	if f.Keys > 0 {
		e.Key = strconv.Itoa(seq % f.Keys)
	}
	return e
}
