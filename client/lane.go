package client

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	busyInterval = 100 * time.Millisecond
	// Past this many waiting checkpoints, a new one replaces the newest.
	maxCheckpoints = 32
	// maxLent keeps a backlog of small chunks from holding a large buffer each.
	maxLent = 8
	// maxBacklog is more than a server that respects credit can leave on a lane.
	maxBacklog = proto.MaxWindow + 2*proto.MaxServerFrame
)

// lane holds one priority's frames until the app takes them.
type lane struct {
	priority proto.Priority
	chunks   fifo[chunk]
	// since is when the lane last began to have frames waiting.
	since time.Time

	window, received, reported uint64
	consumed                   atomic.Uint64 // written by the dispatcher

	// The rest is the dispatcher's own, and describes the last Source.
	from   *binding // nil if its frames are to be discarded
	topic  string
	origin uint64
	marks  *topicMarks // looked up at first use
}

// chunk is whole frames, still encoded.
type chunk struct {
	frames []byte
	lent   *[busyBuffer]byte // holds them, if they are in a pooled buffer
}

// queue copies frames to the end of a lane.
func (s *session) queue(l *lane, frames []byte) error {
	l.received += uint64(len(frames))
	if l.received-l.consumed.Load() > maxBacklog {
		return proto.Errorf(proto.CodeProtocol, "the server sent more than its window")
	}
	if l.chunks.empty() {
		l.since = s.heard
	}
	if s.c.opts.BorrowData && len(frames) <= busyBuffer && l.chunks.len() < maxLent {
		lent := busyBuffers.Get().(*[busyBuffer]byte)
		l.chunks.push(chunk{append(lent[:0], frames...), lent})
	} else {
		l.chunks.push(chunk{frames: bytes.Clone(frames)})
	}
	if c := s.c; c.dispatching && (l.priority == proto.High || l.priority == proto.Normal && c.serving == proto.Low) {
		c.interrupt.Store(true)
	}
	s.c.wake()
	return nil
}

// nextLane is the most urgent lane that has frames and is not held.
func (s *session) nextLane() *lane {
	for _, p := range proto.ByUrgency {
		l := &s.lanes[p]
		if l.from != nil && l.from.ended {
			l.from = nil
		}
		if !l.chunks.empty() && (l.from == nil || l.from.announced) {
			return l
		}
	}
	return nil
}

// creditDue is the count of consumed bytes at which the server must be told.
func (l *lane) creditDue() uint64 { return l.reported + max(l.window/4, 1) }

func (s *session) credit(l *lane) {
	if l.consumed.Load() >= l.creditDue() {
		s.report(l, false)
	}
}

func (s *session) report(l *lane, busy bool) {
	l.reported = l.consumed.Load()
	s.send(&proto.Credit{Lane: l.priority, Consumed: l.reported, Busy: busy})
}

// reportBusy tells the server of each lane on which the app is behind.
func (s *session) reportBusy() {
	for p := range s.lanes {
		l := &s.lanes[p]
		if consumed := l.consumed.Load(); l.reported < consumed && consumed < l.received && time.Since(l.since) >= busyInterval {
			s.report(l, true)
		}
	}
}

// settle applies the Live and Checkpoint frames that the app has caught up with.
func (s *session) settle() {
	if len(s.lives)+len(s.checkpoints) == 0 {
		return
	}
	var consumed proto.Offsets
	for p := range s.lanes {
		consumed[p] = s.lanes[p].consumed.Load()
	}
	for len(s.lives) > 0 && consumed.Reached(s.lives[0].Sent) {
		s.live(s.lives[0])
		s.lives = s.lives[1:]
	}
	waiting := s.checkpoints[:0]
	for _, f := range s.checkpoints {
		if consumed.Reached(f.Sent) {
			s.advance(f)
		} else {
			waiting = append(waiting, f)
		}
	}
	s.checkpoints = waiting
}

func (s *session) advance(f *proto.Checkpoint) {
	for id, b := range s.bindings {
		if b.confirmed && id <= f.LastSub {
			b.sub.cursor = b.sub.cursor.Advance(f.Cursor)
			if b.live {
				b.sub.marks.retire(b.sub.cursor.Lowest())
			}
		}
	}
	for p := range s.lanes {
		s.lanes[p].marks = nil // they may have been retired
	}
	s.c.saveSoon()
}

// fifo is a queue that allocates nothing while it is often empty.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) empty() bool { return q.head == len(q.items) }
func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) first() *T   { return &q.items[q.head] }
func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() (item T) {
	item, q.items[q.head] = q.items[q.head], item
	q.head++
	switch {
	case q.empty() && cap(q.items) > 32:
		*q = fifo[T]{}
	case q.head*2 >= len(q.items):
		n := copy(q.items, q.items[q.head:])
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
	return item
}
