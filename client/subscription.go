package client

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

// longPattern fits in a frame whatever a server's limits, so the server can
// refuse a shorter one without closing the session.
const longPattern = 2048

// passing are the refusals after which a subscription is tried again.
var passing = []proto.Code{proto.CodeRateLimited, proto.CodeOverloaded, proto.CodeUnavailable, proto.CodeInternal, proto.CodeShutdown}

// Subscription is one call to Subscribe. It lasts across connections.
type Subscription struct {
	c       *Client
	order   uint64
	pattern string // empty for the user's events
	opts    SubscribeOptions

	cursor proto.Cursor
	// marks are the dispatcher's own, unless there is a cache.
	marks marks
	// owed and forget are from a confirmation that the app has yet to hear of.
	owed      proto.Reason
	forget    bool
	wantState bool

	binding   *binding
	confirmed bool // on any connection
	refetched bool // credentials were fetched because it was forbidden
	refusals  int
	err       error
}

// binding is a subscription's number on one connection.
type binding struct {
	id                     uint64
	sub                    *Subscription
	confirmed, live, ended bool
	// announced says that the app has heard of the confirmation. Only the
	// dispatcher uses it.
	announced bool
}

// Subscribe starts a subscription to a topic or a wildcard pattern, and returns
// at once. Each call gets its own copy of the events.
func (c *Client) Subscribe(pattern string, opts SubscribeOptions) (*Subscription, error) {
	cursor, err := proto.ParseCursor(opts.Cursor)
	if err != nil {
		return nil, err
	}
	if !(opts.MaxRate >= 0) {
		return nil, proto.Errorf(proto.CodeInvalid, "MaxRate is %v; it must be positive, or 0 for no limit", opts.MaxRate)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Status == Closed {
		return nil, ErrClosed
	}
	limits := proto.Limits{MaxTopic: cmp.Or(c.limits.MaxTopic, longPattern)}
	if err := limits.CheckPattern(pattern); err != nil {
		return nil, err
	}
	c.made++
	sub := &Subscription{c: c, order: c.made, pattern: pattern, opts: opts, cursor: cursor, wantState: opts.State}
	c.claim(sub)
	c.subs[sub] = struct{}{}
	if c.session != nil && c.session.alive() {
		c.session.bind(sub)
	}
	return sub, nil
}

// subscriptions lists the open subscriptions, oldest first.
func (c *Client) subscriptions() []*Subscription {
	return slices.SortedFunc(maps.Keys(c.subs), func(a, b *Subscription) int { return cmp.Compare(a.order, b.order) })
}

// Ready waits for the first confirmation. No event published after that is
// missed without a Gap.
func (sub *Subscription) Ready(ctx context.Context) error {
	c := sub.c
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.await(ctx, func() bool { return sub.confirmed || sub.err != nil }), sub.err)
}

// Unsubscribe ends the subscription, and drops its place from the cache. Only a
// handler that is already under way can still be running afterwards.
func (sub *Subscription) Unsubscribe() {
	c := sub.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if b := sub.binding; b != nil && c.session != nil && c.session.bindings[b.id] == b {
		c.session.unbind(b)
		c.session.send(&proto.Unsubscribe{Sub: b.id})
	}
	sub.finish(ErrUnsubscribed)
}

func (sub *Subscription) finish(err error) {
	sub.err, sub.binding = err, nil
	delete(sub.c.subs, sub)
	sub.c.changed.broadcast()
	sub.c.saveSoon()
}

// notify has the dispatcher call handler, unless Unsubscribe comes first.
func (sub *Subscription) notify(handler func()) {
	sub.c.enqueue(func() {
		if sub.wanted() {
			handler()
		}
	})
}

// wanted takes mu.
func (sub *Subscription) wanted() bool {
	sub.c.mu.Lock()
	defer sub.c.mu.Unlock()
	return sub.err != ErrUnsubscribed && sub.c.state.Status != Closed //nolint:errorlint // never wrapped
}

func (s *session) bind(sub *Subscription) {
	s.lastSub++
	sub.binding = &binding{id: s.lastSub, sub: sub}
	s.bindings[s.lastSub] = sub.binding
	f := &proto.Subscribe{Sub: s.lastSub, Pattern: sub.pattern, Cursor: sub.cursor}
	if sub.wantState {
		f.Flags |= proto.WithState
	}
	if len(f.Cursor) > 0 && slices.Equal(f.Cursor, s.helloCursor) {
		f.Flags, f.Cursor = f.Flags|proto.FromHello, nil
	}
	if rate := sub.opts.MaxRate; rate > 0 {
		f.KeyInterval = time.Duration(min(float64(time.Second)/rate, float64(proto.MaxDuration)))
	}
	s.ask(f)
}

// rebind asks again for a subscription that was refused, if it is still wanted.
func (s *session) rebind(b *binding) {
	if b.sub.binding == b {
		s.bind(b.sub)
	}
}

func (s *session) unbind(b *binding) {
	b.ended = true
	delete(s.bindings, b.id)
	s.c.interrupt.Store(true)
	s.c.wake() // a lane may be held for it
}

// subscribed takes the new cursor at once, even if a handler is blocked, since
// Ready promises that nothing after it is missed.
func (s *session) subscribed(f *proto.Subscribed) {
	b := s.bindings[f.Sub]
	if b == nil || b.confirmed {
		return
	}
	sub := b.sub
	b.confirmed, sub.confirmed, sub.refetched, sub.refusals = true, true, false, 0
	sub.cursor, sub.owed, sub.forget = f.Cursor, cmp.Or(f.Gap, sub.owed), sub.forget || f.Forget
	s.c.changed.broadcast()
	s.c.saveSoon()
	s.c.enqueue(b.announce)
	if f.Sub == proto.UserSub {
		s.openInbox()
	}
}

// announce tells the app of a confirmation, and opens the lanes to its events.
func (b *binding) announce() {
	sub := b.sub
	b.announced = true
	if sub.opts.OnSubscribed != nil && sub.wanted() {
		sub.opts.OnSubscribed()
	}
	if !sub.wanted() {
		return
	}
	sub.c.mu.Lock()
	gap := sub.owed
	if sub.forget {
		sub.marks = marks{}
	}
	sub.owed, sub.forget = proto.NoGap, false
	sub.c.mu.Unlock()
	if gap != proto.NoGap && sub.opts.OnGap != nil {
		sub.opts.OnGap(Gap{Topic: sub.pattern, Reason: gap})
	}
}

func (s *session) live(f *proto.Live) {
	if b := s.bindings[f.Sub]; b != nil {
		b.live, b.sub.wantState = true, false
		if handle := b.sub.opts.OnLive; handle != nil {
			b.sub.notify(func() { handle(f.Incomplete) })
		}
	}
}

func (s *session) unsubscribed(f *proto.Unsubscribed) {
	b := s.bindings[f.Sub]
	if b == nil {
		return
	}
	s.unbind(b)
	sub := b.sub
	switch code := f.Error.Code; {
	case sub == s.c.user:
		s.end(&closeError{cause: &f.Error, advice: code.Advice()})
	case code.Advice() == proto.Refresh:
		s.paused = append(s.paused, b)
		s.markStale()
	case code == proto.CodeForbidden && !b.confirmed && !sub.refetched:
		s.forbidden = append(s.forbidden, b)
		s.renew()
	case slices.Contains(passing, code):
		s.after(f.Error.RetryAfter+backoff(sub.refusals), func() { s.rebind(b) })
		sub.refusals++
	default:
		sub.finish(&f.Error)
		if handle := sub.opts.OnError; handle != nil {
			sub.notify(func() { handle(&f.Error) })
		}
	}
}
