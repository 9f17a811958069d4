package edge

import (
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	minWindow = 2 << 10
	// windowSlack is how much more than a few round trips' worth may wait in a client.
	windowSlack = 100 * time.Millisecond
	// Each report wakes the connection. A client that has kept up for calmAfter
	// gets a window that needs one no more often than reportEvery.
	calmAfter   = time.Second
	reportEvery = 250 * time.Millisecond
)

// window is a lane's credit. It is sized to what the client consumes in a few
// round trips. That never limits a fast client on a long link, whose rate rises
// with the window, and it leaves a slow client's backlog in our queue, where it
// can be coalesced. It does no I/O.
type window struct {
	sent, consumed uint64
	size           int
	// A rate is measured from start, when it was the client that set the pace,
	// until it has consumed up to goal.
	start      time.Duration
	from, goal uint64

	busyAt, reportedAt time.Duration
}

func (w *window) room() int { return w.size - int(w.sent-w.consumed) }

// measure begins to time the client, unless that is under way.
func (w *window) measure(now time.Duration) {
	if w.start == 0 && w.sent > w.consumed {
		// The last quarter of a window may go unreported.
		w.start, w.from, w.goal = now, w.consumed, w.consumed+(w.sent-w.consumed)*3/4
	}
}

// report takes a Credit, and says whether the size has changed.
func (w *window) report(f *proto.Credit, now, rtt time.Duration) (resized bool) {
	w.consumed = max(w.consumed, f.Consumed)
	span := 3*rtt + windowSlack
	if elapsed := now - w.start; w.start != 0 && (w.consumed >= w.goal || elapsed >= span) {
		size := float64(w.consumed-w.from) * float64(span) / float64(max(elapsed, 1))
		size = max(min(size, float64(4*w.size), proto.MaxWindow), minWindow)
		w.start = 0
		// A small change is not worth a frame.
		if resized = size > 1.2*float64(w.size) || size < 0.7*float64(w.size); resized {
			if int(size) < w.size {
				w.busyAt = now
			}
			w.size = int(size)
		}
	}
	switch {
	case f.Busy:
		w.busyAt = now
		w.measure(now)
	case w.start == 0 && now-w.busyAt > calmAfter && now-w.reportedAt < reportEvery && w.size < proto.MaxWindow:
		w.size, resized = min(2*w.size, proto.MaxWindow), true
	}
	w.reportedAt = now
	return resized
}
