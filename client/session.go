package client

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// keptOutput is the largest write buffer that an idle session holds on to.
const keptOutput = 512

// session is the protocol state of one connection, whatever its transport. Its
// methods need Client.mu unless they say otherwise.
type session struct {
	c   *Client
	ctx context.Context
	// end needs no lock. The first cause stands.
	end context.CancelCauseFunc

	dialed
	out, spare []byte
	writing    bool
	outGrew    signal // until there is a link

	helloCursor proto.Cursor
	welcomed    bool
	user, node  string
	connected   time.Time

	bindings map[uint64]*binding
	lastSub  uint64
	answers  map[uint64]chan proto.Frame
	lastSeq  uint64

	lanes       [proto.Lanes]lane
	checkpoints []*proto.Checkpoint
	lives       []*proto.Live

	inbox reading
	renewal
	liveness
}

// newSession makes the client's next session, with its first flight ready.
func (c *Client) newSession(ctx context.Context, end context.CancelCauseFunc) *session {
	s := &session{
		c: c, ctx: ctx, end: end,
		helloCursor: c.user.cursor,
		bindings:    map[uint64]*binding{proto.UserSub: {sub: c.user}},
		answers:     map[uint64]chan proto.Frame{},
		renewal:     renewal{token: c.auth.creds.Token},
	}
	for p := range s.lanes {
		s.lanes[p].priority, s.lanes[p].window = proto.Priority(p), proto.InitialWindow
	}
	c.session = s
	c.interrupt.Store(true)
	s.send(&proto.Hello{Version: proto.Version, Token: s.token, Client: c.name, Cursor: s.helloCursor})
	for _, sub := range c.subscriptions() {
		s.bind(sub)
	}
	return s
}

// run connects and reads until the session ends, with mu released meanwhile.
func (s *session) run() {
	c := s.c
	ways := routes(c.auth.creds.Endpoints, c.retry.endpoint, c.opts.Transport)
	c.mu.Unlock()
	d := c.dial(s, ways)
	c.mu.Lock()
	if d.err != nil {
		s.end(d.err)
		return
	}
	s.dialed, s.out, c.retry.endpoint = d, s.out[d.early:], d.index
	s.startWatch()
	s.flush()
	c.mu.Unlock()
	context.AfterFunc(s.ctx, d.link.close)
	s.end(fmt.Errorf("buzz: connection lost: %w", d.link.serve(s)))
	d.link.close()
	c.mu.Lock()
	stopTimer(s.watch)
	stopTimer(s.timer)
}

func (s *session) alive() bool { return s.ctx.Err() == nil }

// after calls f under mu, unless the session has ended by then.
func (s *session) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		if s.alive() {
			f()
		}
	})
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}

// send queues a frame for the main stream. It never blocks.
func (s *session) send(f proto.Frame) {
	if s.alive() {
		s.out = codec.Append(s.out, f)
		s.outGrew.broadcast()
		s.flush()
	}
}

// firstFlight returns the output after its first skip bytes, and a channel that
// is closed when there is more. It takes mu.
func (s *session) firstFlight(skip int) ([]byte, <-chan struct{}) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.out[skip:], s.outGrew.next()
}

func (s *session) flush() {
	if s.link != nil && !s.writing && len(s.out) > 0 {
		s.writing = true
		s.c.workers.Go(s.write)
	}
}

// write is the one writer, and lives only while there is output.
func (s *session) write() {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	for len(s.out) > 0 {
		batch := s.out
		s.out, s.spare = s.spare, nil
		s.unheard += len(batch)
		s.c.mu.Unlock()
		_, err := s.link.Write(batch)
		s.c.mu.Lock()
		if err != nil {
			// The reader ends the session, once it has read any reason that was sent.
			s.probe()
			return
		}
		if cap(batch) <= keptOutput {
			s.spare = batch[:0]
		}
	}
	s.writing = false
}

// control acts on a frame that is not a lane frame.
func (s *session) control(frame proto.Frame) {
	switch f := frame.(type) {
	case *proto.Ping:
		if f.Seq != 0 {
			s.send(&proto.Pong{Seq: f.Seq})
		}
	case *proto.Welcome:
		s.welcome(f)
	case *proto.Ready:
		s.connected = time.Now()
		s.c.setState(State{Status: Connected, Transport: s.transport, User: s.user, Node: s.node, ZeroRTT: s.early > 0})
	case *proto.Subscribed:
		s.subscribed(f)
	case *proto.Unsubscribed:
		s.unsubscribed(f)
	case *proto.Live:
		s.lives = append(s.lives, f)
		s.c.wake()
	case *proto.Checkpoint:
		s.checkpoints = append(s.checkpoints[:min(len(s.checkpoints), maxCheckpoints-1)], f)
		s.c.wake()
	case *proto.Window:
		if f.Lane < proto.Lanes {
			s.lanes[f.Lane].window = f.Size
			s.credit(&s.lanes[f.Lane])
			s.c.interrupt.Store(true)
		}
	case *proto.Ack:
		s.answer(f.Seq, f)
	case *proto.Reply:
		f.Data = bytes.Clone(f.Data)
		s.answer(f.Seq, f)
	case *proto.Refusal:
		s.answer(f.Seq, f)
	case *proto.TokenOK:
		s.tokenAccepted(f.ExpiresIn)
		s.answer(f.Seq, f)
	case *proto.Reauth:
		s.stale = true
		s.renew()
	case *proto.Close:
		s.end(&closeError{cause: &f.Error, advice: f.Advice})
	}
}

func (s *session) welcome(f *proto.Welcome) {
	c := s.c
	s.welcomed, s.user, s.node = true, f.User, f.Node
	c.limits, c.auth.refusal = limitsOf(f), nil
	s.expiresIn(f.ExpiresIn)
	s.setHeartbeat(f.Heartbeat)
	if s.token != c.auth.creds.Token {
		s.renew()
	}
	c.changed.broadcast()
}

func limitsOf(f *proto.Welcome) proto.Limits {
	return proto.Limits{
		MaxPayload: int(min(f.MaxPayload, proto.MaxServerFrame)),
		MaxTopic:   int(min(f.MaxTopic, proto.MaxServerFrame)),
	}
}
