package client

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

const (
	// ackRest is the least time before an acknowledgement that nothing else carries.
	ackRest = 20 * time.Millisecond
	// ackGrace is how long Close waits for the server to take the last one.
	ackGrace = time.Second
)

// receipts are how far the app has got in one user's inbox. They outlast sessions.
type receipts struct {
	c    *Client
	user string
	// The Ns of the last message given to the app, acknowledged by it, and confirmed by a server.
	handed, acked, confirmed uint64
}

// reading is one connection's way through the inbox.
type reading struct {
	*receipts
	// position is where the next Letter must start, and known the highest N heard of.
	position, known uint64
	// wanted asks for a page even if nothing new is known.
	wanted bool
	// started says that the first page has been asked for, and settled that it has ended.
	started, settled bool
	// awaiting lasts from asking for a page to its last Letter.
	awaiting bool
	handling bool // OnMessage has a durable message
	// busy lasts for a request, and for the wait after one that failed.
	busy, resting bool
	failures      int
}

// Ack acknowledges a durable message, and all before it. It is needed only with
// Options.ManualAck, may be called at any later time, and does not wait. For
// any other event it does nothing.
func (e Event) Ack() {
	if r := e.receipts; r != nil {
		r.c.mu.Lock()
		defer r.c.mu.Unlock()
		if r.acked = max(r.acked, e.Stamp.N); r.c.session != nil {
			r.c.session.syncInbox()
		}
	}
}

// openInbox follows the confirmation of the user's events, from which on no push is missed.
func (s *session) openInbox() {
	c := s.c
	if c.opts.OnMessage == nil {
		return
	}
	if c.receipts == nil || c.receipts.user != s.user {
		c.receipts = &receipts{c: c, user: s.user}
	}
	s.inbox = reading{receipts: c.receipts, position: c.receipts.acked, wanted: true}
	s.syncInbox()
}

// syncInbox sends a request, if one is due and none is under way.
func (s *session) syncInbox() {
	in := &s.inbox
	if in.receipts == nil || in.busy || !s.alive() {
		return
	}
	var req proto.InboxRequest
	if !in.awaiting && (in.wanted || in.known > in.position) && s.c.state.Status != Closed {
		req = proto.InboxRequest{Read: true, Start: !in.started, After: in.position, Known: in.known}
		in.started, in.awaiting, in.wanted, in.known = true, true, false, 0
	} else if in.acked == in.confirmed || in.resting {
		return
	}
	if in.acked > in.confirmed {
		req.Ack = in.acked
	}
	in.busy = true
	s.c.workers.Go(func() { s.askInbox(req) })
}

// askInbox takes mu.
func (s *session) askInbox(req proto.InboxRequest) {
	data, _ := json.Marshal(req) // numbers can't fail
	f := &proto.Request{Method: proto.InboxMethod, Data: data}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	_, err := s.exchange(context.Background(), f, &f.Seq)
	in := &s.inbox
	defer s.c.changed.broadcast()
	switch refusal, refused := errors.AsType[*proto.Error](err); {
	case err == nil:
		in.busy, in.failures, in.confirmed = false, 0, max(in.confirmed, req.Ack)
		if req.Ack > 0 && !in.resting {
			in.resting = true
			s.after(ackRest, func() { in.resting = false; s.syncInbox() })
		}
		s.syncInbox()
	case !refused || !s.alive():
	case refusal.Code == proto.CodeNotFound: // the server keeps no inboxes
		in.receipts = nil
	default:
		if req.Read {
			in.started, in.awaiting, in.wanted, in.known = !req.Start, false, true, max(in.known, req.Known)
		}
		s.after(refusal.RetryAfter+backoff(in.failures), func() { in.busy = false; s.syncInbox() })
		in.failures++
	}
}

// pushed handles an event that carries Letters. Like letter and missedPush, it
// is the dispatcher's, and takes mu.
func (s *session) pushed(frames []byte) error {
	var d codec.Decoder
	for len(frames) > 0 {
		body, size, err := codec.Split(frames, proto.MaxServerFrame)
		if err != nil || body == nil {
			return proto.Errorf(proto.CodeProtocol, "a push from the inbox is malformed")
		}
		f, err := d.Decode(body)
		if err != nil {
			return err
		}
		if l, ok := f.(*proto.Letter); ok {
			s.letter(l, true)
		}
		frames = frames[size:]
	}
	return nil
}

func (s *session) letter(l *proto.Letter, pushed bool) {
	c, in := s.c, &s.inbox
	c.mu.Lock()
	defer c.mu.Unlock()
	// What a lost connection still holds comes again.
	if in.receipts == nil || !s.alive() || c.state.Status == Closed {
		return
	}
	in.known = max(in.known, l.N)
	if l.After <= in.position && in.position < l.N && (in.settled || !pushed) {
		in.position = l.N
		s.hand(l, in.receipts)
	}
	if l.Flags&proto.EndsPage != 0 {
		in.settled, in.awaiting, in.wanted = true, false, in.wanted || l.Flags&proto.MoreWaits != 0
	}
	s.syncInbox()
}

// hand calls the app's handler, with mu released meanwhile.
func (s *session) hand(l *proto.Letter, r *receipts) {
	c := s.c
	switch {
	case l.N <= r.acked: // acknowledged since this connection asked for it
	case l.Flags&proto.HasMessage != 0:
		r.handed, s.inbox.handling = l.N, true
		c.mu.Unlock()
		c.opts.OnMessage(Event{
			Data: l.Data, Key: l.Key, Stamp: proto.Stamp{N: l.N}, Priority: l.Priority,
			Durable: true, Category: l.Category, ID: l.ID, receipts: r,
		})
		c.mu.Lock()
		if s.inbox.handling = false; !c.opts.ManualAck {
			r.acked = max(r.acked, l.N)
		}
		if c.state.Status == Closed {
			c.changed.broadcast()
		}
	case l.Gap != proto.NoGap:
		if c.opts.OnGap != nil {
			c.mu.Unlock()
			c.opts.OnGap(Gap{Reason: l.Gap, Count: l.Count})
			c.mu.Lock()
		}
		if r.acked >= r.handed {
			r.acked = max(r.acked, l.N)
		}
	}
}

// missedPush reads the inbox after a gap in the user's events.
func (s *session) missedPush() {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.inbox.wanted = true
	s.syncInbox()
}

// finishInbox gives a closing client's last acknowledgement a moment to arrive.
// grace bounds the wait for a handler.
func (s *session) finishInbox(grace context.Context) {
	c, in := s.c, &s.inbox
	for in.handling && grace.Err() == nil {
		_ = c.changed.wait(grace, &c.mu)
	}
	sending, cancel := context.WithTimeout(s.ctx, ackGrace)
	defer cancel()
	for in.receipts != nil && in.acked > in.confirmed && sending.Err() == nil {
		_ = c.changed.wait(sending, &c.mu)
	}
}
