package api

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	// maxUnanswered bounds the publishes of one stream that wait for their homes.
	maxUnanswered = 1024
	// maxStoring is the same for those that wait for the store. They have slots
	// of their own, so that a slow store does not hold up the rest.
	maxStoring = 8192
	// maxHeld is how many bytes of answers may wait for the end of a burst.
	maxHeld = 16 << 10
	// streamGoodbye is how long a closing stream may take to accept its last answers.
	streamGoodbye = 2 * time.Second
	readmitAfter  = 10 * time.Millisecond
)

// stream is a backend's pipelined publish path. The reader answers a whole
// burst of frames with one write; answers that come later go through wake.
type stream struct {
	cfg     *Config
	conn    *websocket.Conn
	io      context.Context // ending it breaks the connection
	slots   chan struct{}   // one for each unanswered publish
	storing chan struct{}   // the same, for those that go by the inbox
	wake    chan struct{}

	// The reader's own.
	incoming    proto.Publish
	publication topic.Publication

	mu      sync.Mutex
	enc     codec.Encoder
	ack     proto.Ack
	out     []byte
	holding bool // the reader will flush

	writing sync.Mutex
	spare   []byte
}

func (a *API) serveStream(w http.ResponseWriter, r *http.Request) {
	a.open.RLock()
	defer a.open.RUnlock()
	if err := context.Cause(a.life); err != nil {
		problemOf(err).write(w)
		return
	}
	if r.Header.Get("Upgrade") == "" {
		problemOf(invalid("%s is a WebSocket", proto.StreamPath)).write(w)
		return
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	s := &stream{cfg: &a.cfg, conn: conn, slots: make(chan struct{}, maxUnanswered), wake: make(chan struct{}, 1)}
	s.storing = make(chan struct{}, maxStoring)
	s.run(a.life)
}

func (s *stream) run(life context.Context) {
	var sever context.CancelFunc
	s.io, sever = context.WithCancel(context.WithoutCancel(life))
	defer sever()
	ctx, end := context.WithCancelCause(life)
	context.AfterFunc(ctx, func() {
		select {
		case <-s.io.Done():
		case <-time.After(streamGoodbye):
			sever()
		}
	})

	limits := s.cfg.Limits
	s.send(&proto.Welcome{MaxPayload: uint64(limits.MaxPayload), MaxTopic: uint64(limits.MaxTopic), Node: s.cfg.Node})
	var reader sync.WaitGroup
	reader.Go(func() { end(s.read(ctx)) })
	for ctx.Err() == nil {
		select {
		case <-s.wake:
			s.flush()
		case <-ctx.Done():
		}
	}

	for range maxUnanswered { // with every slot taken, all that was accepted has its answer
		s.slots <- struct{}{}
	}
	for range maxStoring {
		s.storing <- struct{}{}
	}
	if e, ok := errors.AsType[*proto.Error](context.Cause(ctx)); ok {
		s.send(&proto.Close{Error: *e, Advice: e.Code.Advice()})
	}
	s.flush()
	_ = s.conn.Close(websocket.StatusNormalClosure, "")
	reader.Wait()
}

func (s *stream) read(ctx context.Context) error {
	frames := codec.NewReader(websocket.NetConn(s.io, s.conn, websocket.MessageBinary), s.cfg.Limits.MaxFrame())
	frames.New = func(t proto.Type) proto.Frame {
		if t != proto.TypePublish {
			return proto.NewFrame(t)
		}
		s.incoming = proto.Publish{}
		return &s.incoming
	}
	for {
		frame, _, err := frames.Next()
		if err != nil {
			return err
		}
		full := s.hold()
		switch f := frame.(type) {
		case *proto.Publish:
			err = s.publish(ctx, f)
		case *proto.Ping:
			s.send(&proto.Pong{Seq: f.Seq})
		default:
			err = proto.Errorf(proto.CodeProtocol, "the stream takes publish frames, not type %d", frame.Type())
		}
		if err != nil {
			return err
		}
		if full || !frames.More() {
			s.flush()
		}
	}
}

// publish fails only if the stream is ending.
func (s *stream) publish(ctx context.Context, p *proto.Publish) error {
	seq := p.Seq
	err := s.cfg.Limits.CheckPublish(p)
	if err == nil && p.Flags&proto.Ephemeral != 0 {
		err = invalid("an ephemeral key needs a session to belong to")
	}
	if err != nil {
		s.answer(seq, topic.Receipt{}, err)
		return nil
	}
	slots := s.slots
	if p.ViaInbox() {
		slots = s.storing
	}
	if err := s.awaitTurn(ctx, p, slots); err != nil {
		return err
	}
	s.publication = topic.Publication{Publish: *p}
	s.cfg.publish(&s.publication, func(receipt topic.Receipt, err error) {
		s.answer(seq, receipt, err)
		<-slots
	})
	return nil
}

// awaitTurn takes a slot. It waits out an overload, because a refusal would let
// the events behind this one overtake it.
func (s *stream) awaitTurn(ctx context.Context, p *proto.Publish, slots chan struct{}) error {
	for ctx.Err() == nil && s.cfg.Edge.Admit(ctx, p) != nil {
		s.flush()
		time.Sleep(readmitAfter)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	select {
	case slots <- struct{}{}:
		return nil
	default:
		s.flush()
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// hold keeps answers back until the next flush, and reports whether enough wait.
func (s *stream) hold() (full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = true
	return len(s.out) >= maxHeld
}

func (s *stream) answer(seq uint64, receipt topic.Receipt, err error) {
	if err != nil {
		s.send(&proto.Refusal{Seq: seq, Error: *proto.AsError(err)})
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ack = proto.Ack{Seq: seq, Status: receipt.Status, Origin: receipt.Stamp.Origin, N: receipt.Stamp.N, Online: receipt.Online}
	s.sendLocked(&s.ack)
}

func (s *stream) send(f proto.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendLocked(f)
}

func (s *stream) sendLocked(f proto.Frame) {
	s.out = s.enc.Append(s.out, f)
	if !s.holding {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// flush blocks while the backend does not read, which stops the reader too.
func (s *stream) flush() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	s.out, s.spare, s.holding = s.spare[:0], s.out, false
	s.mu.Unlock()
	if len(s.spare) > 0 && s.conn.Write(s.io, websocket.MessageBinary, s.spare) != nil {
		_ = s.conn.CloseNow() // the reader then ends the stream
	}
}
