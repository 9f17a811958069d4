package client

import (
	"cmp"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// dispatcher is the state of the one goroutine that calls the app's handlers.
// It exists only while there is work.
type dispatcher struct {
	dispatching bool
	serving     proto.Priority
	// tasks go before any lane, and outlast the session that caused them.
	tasks fifo[func()]
	busy  *time.Timer
}

// enqueue has the dispatcher call task, without mu.
func (c *Client) enqueue(task func()) {
	c.tasks.push(task)
	c.interrupt.Store(true)
	c.wake()
}

func (c *Client) wake() {
	if !c.dispatching && c.state.Status != Closed {
		c.dispatching = true
		go c.dispatch()
	}
}

func (c *Client) dispatch() {
	d := decoders.Get().(*decoder)
	defer d.release()
	c.mu.Lock()
	if c.busy == nil {
		c.busy = time.AfterFunc(busyInterval, c.stillBusy)
	} else {
		c.busy.Reset(busyInterval)
	}
	for c.state.Status != Closed && c.step(d) {
	}
	c.busy.Stop()
	c.dispatching = false
	if c.state.Status == Closed {
		c.changed.broadcast()
	}
	c.mu.Unlock()
}

func (c *Client) stillBusy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dispatching && c.state.Status != Closed {
		c.busy.Reset(busyInterval)
		if c.session != nil {
			c.session.reportBusy()
		}
	}
}

// step runs one task or one batch of frames, with mu released meanwhile. It
// reports whether there was any.
func (c *Client) step(d *decoder) bool {
	s := c.session
	var l *lane
	if s != nil {
		s.settle()
		l = s.nextLane()
	}
	c.interrupt.Store(false)
	switch {
	case !c.tasks.empty():
		task := c.tasks.pop()
		c.mu.Unlock()
		task()
		c.mu.Lock()
	case l != nil:
		frames, due := l.chunks.first().frames, l.creditDue()
		c.serving = l.priority
		c.mu.Unlock()
		rest, err := s.deliver(l, d, frames, due)
		c.mu.Lock()
		if l.chunks.first().frames = rest; len(rest) == 0 {
			if lent := l.chunks.pop().lent; lent != nil {
				busyBuffers.Put(lent)
			}
		}
		if err != nil {
			s.end(err)
			l.chunks, l.from = fifo[chunk]{}, nil
		}
		s.credit(l)
		c.saveSoon()
	default:
		return false
	}
	return true
}

// deliver hands frames to the app until credit is due, the lane is held or the
// dispatcher is interrupted, and returns the rest. It runs without mu.
func (s *session) deliver(l *lane, d *decoder, frames []byte, due uint64) ([]byte, error) {
	consumed := l.consumed.Load()
	for held := false; len(frames) > 0 && !held && consumed < due && !s.c.interrupt.Load(); {
		body, size, _ := codec.Split(frames, proto.MaxServerFrame) // the reader has checked it
		frame, err := d.Decode(body)
		if err != nil {
			return nil, err
		}
		switch f := frame.(type) {
		case *proto.Event:
			if l.from != nil && (l.from.id != proto.UserSub || f.Key != proto.InboxKey) {
				l.event(f)
			} else if l.from != nil {
				if err := s.pushed(f.Data); err != nil {
					return nil, err
				}
			}
		case *proto.Letter:
			s.letter(f, false)
		case *proto.Gap:
			if l.from != nil {
				if l.gap(f); l.from.id == proto.UserSub {
					s.missedPush()
				}
			}
		case *proto.Source:
			held = s.source(l, f)
		}
		frames = frames[size:]
		consumed += uint64(size)
		l.consumed.Store(consumed)
	}
	return frames, nil
}

// source turns the lane to another subscription or topic, and reports whether
// it must wait for that subscription's confirmation.
func (s *session) source(l *lane, f *proto.Source) (held bool) {
	if l.from == nil || l.from.id != f.Sub {
		s.c.mu.Lock()
		l.from = s.bindings[f.Sub]
		s.c.mu.Unlock()
	}
	l.origin, l.marks = cmp.Or(f.Origin, l.origin), nil
	if l.from == nil {
		return false
	}
	if l.topic = l.from.sub.pattern; f.Topic != "" && f.Sub != proto.UserSub {
		l.topic = f.Topic
	}
	return !l.from.announced
}

func (l *lane) event(f *proto.Event) {
	slot := proto.Slot{Key: f.Key}
	if f.Flags&proto.OwnKey != 0 {
		slot.Owner = f.Sender
	}
	if handle := l.from.sub.opts.OnEvent; handle != nil && l.admit(slot, f.N) {
		handle(Event{
			Topic: l.topic, Data: f.Data, Key: f.Key, Sender: f.Sender,
			Stamp: proto.Stamp{Origin: l.origin, N: f.N}, Priority: l.priority, Deleted: f.Flags&proto.Deleted != 0,
		})
	}
}

func (l *lane) gap(f *proto.Gap) {
	if handle := l.from.sub.opts.OnGap; handle != nil && (f.N == 0 || l.admit(proto.Slot{}, f.N)) {
		handle(Gap{Topic: l.topic, Reason: f.Reason, Count: f.Count, Priority: l.priority})
	}
}

// admit reports whether n is news to the app, and marks it if so.
func (l *lane) admit(slot proto.Slot, n uint64) bool {
	sub := l.from.sub
	if c := sub.c; c.saver != nil {
		// Only a save reads marks from another goroutine.
		c.mu.Lock()
		defer c.mu.Unlock()
	}
	if l.marks == nil {
		l.marks = sub.marks.of(l.topic)
	}
	return sub.marks.raise(l.marks, l.priority, slot, n)
}
