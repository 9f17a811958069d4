package edge

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	// maxOutstanding is how many of a client's frames may be under way in the
	// node. Past that its reader waits, and the transport pushes back.
	maxOutstanding = 256
	callTimeout    = 10 * time.Second
)

// reader is the goroutine that reads a session's frames and checks them.
type reader struct {
	s       *session
	frames  *codec.Reader
	slots   chan struct{}
	budget  budget
	cursor  proto.Cursor // the hello's
	lastSub uint64
	tokens  uint64
	// arrived is closed when the handshake is complete or has failed; proven says which.
	arrived chan struct{}
	proven  bool
	pulling atomic.Bool // a method of Config.Pulls is running
}

func newReader(s *session, frames *codec.Reader, cursor proto.Cursor) *reader {
	return &reader{
		s: s, frames: frames, cursor: cursor, budget: newBudget(&s.srv.config.Settings, 1),
		slots: make(chan struct{}, maxOutstanding), arrived: make(chan struct{}),
	}
}

func (r *reader) run() {
	s := r.s
	if s.link.Early() {
		go r.arrive()
	} else {
		r.arrive()
	}
	var err error
	for err == nil {
		var f proto.Frame
		if f, _, err = r.frames.Next(); err == nil {
			s.heard.Store(int64(s.srv.mono()))
			err = r.handle(f)
		}
	}
	if fault, ok := errors.AsType[*proto.Error](err); ok {
		s.shard.post(func() { s.close(fault) })
		s.link.AwaitClose(s.srv.ctx)
	}
	s.link.Close()
	<-r.arrived
	s.srv.sessions[s.link.Transport()].Add(-1)
	s.shard.post(s.end)
}

// arrive brings the user online once the handshake shows that the hello was no replay.
func (r *reader) arrive() {
	s := r.s
	defer close(r.arrived)
	if !s.link.Handshake() {
		return
	}
	err := s.srv.users.arrive(s, func() { s.shard.post(s.arrived) })
	if r.proven = err == nil; !r.proven {
		s.shard.post(func() { s.close(err) })
	}
}

// reserve takes a slot, which finish gives back.
func (r *reader) reserve() { r.slots <- struct{}{} }

// finish has the shard run task. Any goroutine may call it.
func (r *reader) finish(task func()) {
	r.s.shard.post(func() {
		<-r.slots
		task()
	})
}

func (r *reader) post(task func()) {
	r.reserve()
	r.finish(task)
}

// handle returns an error only if the session cannot go on.
func (r *reader) handle(f proto.Frame) error {
	s := r.s
	switch f := f.(type) {
	case *proto.Credit:
		if f.Lane >= proto.Lanes {
			return proto.Errorf(proto.CodeProtocol, "there is no lane %d", f.Lane)
		}
		r.post(func() { s.credit(f) })
	case *proto.Ping:
		seq := f.Seq
		r.post(func() { s.control(&proto.Pong{Seq: seq}) })
	case *proto.Pong:
		s.link.Ponged(s.srv.mono() - time.Duration(f.Seq)*time.Microsecond)
	case *proto.Subscribe:
		return r.subscribe(f)
	case *proto.Unsubscribe:
		if f.Sub != proto.UserSub {
			r.post(func() { s.unsubscribe(f.Sub) })
		}
	case *proto.Publish:
		r.act(f.Seq, func() error { return r.publish(f) })
	case *proto.Token:
		r.act(f.Seq, func() error { return r.token(f) })
	case *proto.Request:
		r.act(f.Seq, func() error { return r.request(f) })
	default:
		return proto.Errorf(proto.CodeProtocol, "a frame of type %d is out of place", f.Type())
	}
	return nil
}

// act runs an operation that others can see, so never one from a replayed
// flight. Unless it fails at once, it must call finish.
func (r *reader) act(seq uint64, operation func() error) {
	if <-r.arrived; !r.proven {
		return
	}
	r.reserve()
	err := spend("publish-rate", r.budget.publish, r.s.user.budgets().publish)
	if err == nil {
		err = operation()
	}
	if err != nil {
		r.finish(func() { r.s.refuse(seq, err) })
	}
}

// current returns the session's grants, if they still hold.
func (r *reader) current() (*proto.Grants, error) {
	grants := r.s.grants.Load()
	if grants.User == "" {
		return grants, nil
	}
	if !time.Now().Before(grants.Expires) {
		return nil, proto.Errorf(proto.CodeTokenExpired, "the token has expired")
	}
	return grants, r.s.srv.config.Current(grants)
}

func (r *reader) subscribe(f *proto.Subscribe) error {
	if f.Sub <= r.lastSub {
		return proto.Errorf(proto.CodeProtocol, "subscription %d does not come after %d", f.Sub, r.lastSub)
	}
	r.lastSub = f.Sub
	if f.Flags&proto.FromHello != 0 {
		f.Cursor = r.cursor
	}
	if err := r.checkSubscribe(f); err != nil {
		r.post(func() { r.s.refuseSubscription(f.Sub, err) })
	} else {
		r.post(func() { r.s.subscribe(f) })
	}
	return nil
}

func (r *reader) checkSubscribe(f *proto.Subscribe) error {
	srv := r.s.srv
	var shared *rate.Limiter // which a replayed flight must not use up
	if !r.s.link.Early() {
		shared = r.s.user.budgets().subscribe
	}
	if err := spend("subscribe-rate", r.budget.subscribe, shared); err != nil {
		return err
	}
	if f.Flags&^(proto.WithState|proto.FromHello) != 0 {
		return proto.Errorf(proto.CodeInvalid, "this server does not know subscribe flags %#x", f.Flags)
	}
	if err := srv.config.Limits.CheckPattern(f.Pattern); err != nil {
		return err
	}
	grants, err := r.current()
	if err == nil && !srv.maySubscribe(grants, f.Pattern) {
		return proto.Errorf(proto.CodeForbidden, "no grant covers subscribing to %q", f.Pattern)
	}
	return err
}

func (srv *Server) maySubscribe(grants *proto.Grants, pattern string) bool {
	if name, ok := proto.PresenceOf(pattern); ok {
		return grants.User != "" && proto.Granted(grants.Subscribe, name)
	}
	if _, own := proto.TopicGraph(pattern); own {
		return grants.User != ""
	}
	_, private := proto.TopicUser(pattern)
	return !private && (proto.Granted(grants.Subscribe, pattern) || proto.Granted(srv.config.PublicSubscribe, pattern))
}

func (r *reader) publish(f *proto.Publish) error {
	s := r.s
	grants, err := r.current()
	if err != nil {
		return err
	}
	if err := s.srv.checkPublish(grants, f); err != nil {
		return err
	}
	p := &topic.Publication{Publish: *f, Sender: grants.User, Own: !proto.Granted(grants.SharedKeys, f.Topic), Client: s.client}
	lease, err := s.leases.begin(p)
	if err != nil {
		return err
	}
	seq := f.Seq
	s.srv.config.Homes.Publish(p, func(receipt topic.Receipt, err error) {
		r.finish(func() {
			s.leases.settle(s.srv.config.Homes, lease, receipt.Stamp.N)
			if err != nil {
				s.refuse(seq, err)
				return
			}
			s.control(&proto.Ack{Seq: seq, Status: receipt.Status, Origin: receipt.Stamp.Origin, N: receipt.Stamp.N})
		})
	})
	return nil
}

func (srv *Server) checkPublish(grants *proto.Grants, f *proto.Publish) error {
	if err := srv.config.Limits.CheckPublish(f); err != nil {
		return err
	}
	high := proto.Granted(grants.PublishHigh, f.Topic)
	switch {
	case f.User != "":
		return proto.Errorf(proto.CodeForbidden, "only a backend can send to a user")
	case !high && !proto.Granted(grants.Publish, f.Topic):
		return proto.Errorf(proto.CodeForbidden, "no grant covers publishing to %q", f.Topic)
	case !high && f.Priority == proto.High:
		return proto.Errorf(proto.CodeForbidden, "publishing high events to %q needs a publish_high grant", f.Topic)
	case srv.outrun(f):
		return errOutrun()
	}
	return nil
}

func (r *reader) token(f *proto.Token) error {
	s := r.s
	r.tokens++
	nth := r.tokens
	r.call(f.Seq, func(ctx context.Context) (func(), error) {
		grants, err := s.srv.verify(ctx, f.Token)
		if err == nil && grants.User != s.grants.Load().User {
			err = proto.Errorf(proto.CodeUnauthorized, "the new token is another user's")
		}
		return func() { s.renew(f.Seq, nth, grants) }, err
	})
	return nil
}

func (r *reader) request(f *proto.Request) error {
	s := r.s
	grants, err := r.current()
	if err != nil {
		return err
	}
	if method := s.srv.config.Pulls[f.Method]; method != nil {
		return r.pull(f, grants, method)
	}
	method := s.srv.config.Methods[f.Method]
	if method == nil {
		return proto.Errorf(proto.CodeNotFound, "there is no method %.60q", f.Method)
	}
	data := slices.Clone(f.Data)
	r.call(f.Seq, func(ctx context.Context) (func(), error) {
		reply, err := method(ctx, grants, data)
		return func() { s.control(&proto.Reply{Seq: f.Seq, Data: reply}) }, err
	})
	return nil
}

// call runs work that may block beside the reader, which must go on taking credit.
func (r *reader) call(seq uint64, work func(context.Context) (answer func(), err error)) {
	go func() {
		ctx, cancel := context.WithTimeout(r.s.srv.ctx, callTimeout)
		defer cancel()
		answer, err := work(ctx)
		if err != nil {
			answer = func() { r.s.refuse(seq, err) }
		}
		r.finish(answer)
	}()
}
