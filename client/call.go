package client

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/buzz/buzz/proto"
)

// retryWindow keeps a repeat within the five minutes for which servers know its id.
const retryWindow = 4 * time.Minute

// Publish sends an event and waits for the server to accept it. If the
// connection is lost it sends it again, under the same id. Without a connection
// it waits for Options.OfflineWait, or for the TTL if that is shorter. A
// refusal is a *proto.Error.
func (c *Client) Publish(ctx context.Context, topic string, data []byte, opts PublishOptions) (Result, error) {
	f := &proto.Publish{Topic: topic, Data: data, Priority: opts.Priority, Key: opts.Key, ID: opts.ID, TTL: opts.TTL}
	f.Flags = flag(opts.Delete, proto.Delete) | flag(opts.Ephemeral, proto.Ephemeral) | flag(opts.NoEcho, proto.NoEcho)
	// An ephemeral key goes with the lost session, so its retry must take effect.
	if f.ID == "" && !opts.Ephemeral {
		f.ID = c.idPrefix + strconv.FormatUint(c.ids.Add(1), 36)
	}
	op := call{frame: f, seq: &f.Seq, wait: c.opts.OfflineWait, repeatable: true}
	called := time.Now()
	op.check = func(l proto.Limits) error {
		if opts.TTL > 0 { // the time offline counts
			f.TTL = max(opts.TTL-time.Since(called), time.Millisecond)
		}
		return l.CheckPublish(f)
	}
	if opts.TTL > 0 {
		op.wait = min(op.wait, opts.TTL)
	}
	ack, err := answerAs[*proto.Ack](c.do(ctx, &op))
	if err != nil {
		return Result{}, err
	}
	result := resultOf(ack)
	if opts.ID == "" && result.Status == proto.Duplicate {
		result.Status = proto.Published // by our own earlier try
	}
	return result, nil
}

func flag(set bool, f proto.PublishFlags) proto.PublishFlags {
	if set {
		return f
	}
	return 0
}

func resultOf(ack *proto.Ack) Result {
	return Result{Status: ack.Status, Stamp: proto.Stamp{Origin: ack.Origin, N: ack.N}, Online: ack.Online}
}

// Request calls one of the server's methods. It is not repeated after a lost
// connection: the error is then ErrUnconfirmed.
func (c *Client) Request(ctx context.Context, method string, data []byte) ([]byte, error) {
	f := &proto.Request{Method: method, Data: data}
	op := call{frame: f, seq: &f.Seq, wait: c.opts.OfflineWait}
	op.check = func(l proto.Limits) error {
		if len(data) > l.MaxPayload {
			return proto.Errorf(proto.CodeTooLarge, "the request is %d bytes; max-payload is %d", len(data), l.MaxPayload)
		}
		return proto.CheckName("method", method)
	}
	reply, err := answerAs[*proto.Reply](c.do(ctx, &op))
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

func answerAs[T proto.Frame](answer proto.Frame, err error) (T, error) {
	typed, ok := answer.(T)
	if err == nil && !ok {
		err = proto.Errorf(proto.CodeProtocol, "the server answered with a frame of type %d", answer.Type())
	}
	return typed, err
}

// call is a frame that wants an answer.
type call struct {
	frame proto.Frame
	seq   *uint64 // within frame
	// check keeps from the server what would make it close the session.
	check      func(proto.Limits) error
	wait       time.Duration // for connections, in all
	repeatable bool
}

// do sends op on one session after another until it has an answer.
func (c *Client) do(ctx context.Context, op *call) (proto.Frame, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var firstLost time.Time // when the first try that went unanswered was sent
	for {
		s, err := c.online(ctx, &op.wait)
		switch {
		case !firstLost.IsZero() && (err != nil || time.Since(firstLost) > retryWindow):
			return nil, unconfirmed(err, c.state.Err)
		case err != nil:
			return nil, err
		}
		if err := op.check(c.limits); err != nil {
			return nil, err
		}
		sent := time.Now()
		answer, err := s.exchange(ctx, op.frame, op.seq)
		if errors.Is(err, ErrUnconfirmed) && op.repeatable {
			if firstLost.IsZero() {
				firstLost = sent
			}
		} else if refusal, ok := answer.(*proto.Refusal); ok && refusal.Error.Code.Advice() == proto.Refresh {
			s.markStale()
		} else {
			return answer, err
		}
	}
}

// unconfirmed explains why a retry was given up, without claiming, as
// ErrOffline does, that nothing was sent.
func unconfirmed(err, lastFailure error) error {
	if errors.Is(err, ErrOffline) {
		err = lastFailure
	}
	return because(ErrUnconfirmed, err)
}

// online waits for a session that takes calls, and takes the time off budget.
func (c *Client) online(ctx context.Context, budget *time.Duration) (*session, error) {
	usable := func() bool { s := c.session; return s != nil && s.alive() && s.welcomed && !s.stale }
	if !usable() {
		start := time.Now()
		limited, cancel := context.WithTimeoutCause(ctx, *budget, ErrOffline)
		defer cancel()
		if err := c.await(limited, usable); err != nil {
			return nil, err
		}
		*budget -= time.Since(start)
	}
	return c.session, context.Cause(ctx)
}

// exchange numbers and sends a frame, and waits for its answer with mu released.
func (s *session) exchange(ctx context.Context, f proto.Frame, seq *uint64) (answer proto.Frame, err error) {
	s.lastSeq++
	*seq = s.lastSeq
	answered := make(chan proto.Frame, 1)
	s.answers[*seq] = answered
	s.ask(f)
	s.c.mu.Unlock()
	select {
	case answer = <-answered:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-s.ctx.Done():
		err = because(ErrUnconfirmed, context.Cause(s.ctx))
	}
	s.c.mu.Lock()
	delete(s.answers, *seq)
	if len(answered) > 0 {
		answer, err = <-answered, nil
	}
	if refusal, ok := answer.(*proto.Refusal); ok {
		err = &refusal.Error
	}
	return answer, err
}

func (s *session) answer(seq uint64, f proto.Frame) {
	if answered := s.answers[seq]; answered != nil {
		delete(s.answers, seq)
		answered <- f
	}
}
