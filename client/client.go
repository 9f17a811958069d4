// Package client is buzz's Go SDK. A Client is an app's session: it connects,
// reconnects and resumes by itself. A Backend is a trusted server's way to
// publish and to make credentials.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/proto"
)

const (
	defaultOfflineWait = 30 * time.Second
	// handlerGrace is how long Close waits for a handler, which may be its caller.
	handlerGrace = 250 * time.Millisecond
)

var (
	// ErrClosed means that Close was called.
	ErrClosed = errors.New("buzz: closed")
	// ErrOffline means that no connection came in time, and nothing was sent.
	ErrOffline = errors.New("buzz: not sent: no connection")
	// ErrUnconfirmed means that the connection was lost before the answer came.
	// The server may or may not have acted.
	ErrUnconfirmed = errors.New("buzz: sent but not confirmed")
	// ErrUnsubscribed means that Unsubscribe was called.
	ErrUnsubscribed = errors.New("buzz: unsubscribed")
)

// Client is one app's session, kept up across connections. Its methods are safe
// for concurrent use, from its handlers too. Its handlers run one at a time.
type Client struct {
	opts      Options
	name      string // the hello's client
	idPrefix  string // of automatic publish ids
	ids       atomic.Uint64
	addresses quic.TokenStore
	saver     *saver // nil without a Cache
	workers   sync.WaitGroup
	// interrupt makes the dispatcher look up from its batch.
	interrupt atomic.Bool

	// mu guards the rest, and all of a session and a subscription. No handler
	// or other code of the app's runs under it.
	mu      sync.Mutex
	changed signal // of state, session, retry, or a subscription's readiness
	state   State
	retry   retryPlan
	abort   context.CancelCauseFunc // ends the latest attempt and its session
	// session outlives its connection, until the next attempt, so that the app
	// still gets what was received.
	session  *session
	auth     auth
	limits   proto.Limits
	tickets  map[string]ticket
	user     *Subscription
	receipts *receipts // nil until an inbox has been opened
	subs     map[*Subscription]struct{}
	made     uint64 // subscriptions so far
	dispatcher
}

// Connect returns at once. The client connects, and reconnects, in the background.
func Connect(opts Options) (*Client, error) {
	switch {
	case opts.Credentials == nil:
		return nil, errors.New("buzz: Options.Credentials is required")
	case opts.Transport > WebSocket:
		return nil, fmt.Errorf("buzz: transport %v", opts.Transport)
	case opts.OfflineWait < 0:
		return nil, errors.New("buzz: Options.OfflineWait is negative")
	}
	opts.OfflineWait = cmp.Or(opts.OfflineWait, defaultOfflineWait)
	c := &Client{
		opts:      opts,
		name:      rand.Text(),
		idPrefix:  rand.Text()[:16],
		addresses: quic.NewLRUTokenStore(4, 2),
		abort:     func(error) {},
		tickets:   map[string]ticket{},
		subs:      map[*Subscription]struct{}{},
	}
	c.user = &Subscription{c: c, opts: SubscribeOptions{OnEvent: opts.OnMessage, OnGap: opts.OnGap}}
	if err := c.restore(); err != nil {
		return nil, err
	}
	if opts.Setup != nil {
		if err := opts.Setup(c); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	c.workers.Go(c.run)
	return c, nil
}

// State is the client's state now.
func (c *Client) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

func (c *Client) setState(state State) {
	c.state = state
	c.changed.broadcast()
	if c.opts.OnState != nil {
		c.enqueue(func() { c.opts.OnState(state) })
	}
}

// Ready waits until the client is connected. It fails if the client stops.
func (c *Client) Ready(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.await(ctx, func() bool { return c.state.Status == Connected })
}

// await waits for a condition, unless the client stops or ctx ends first.
func (c *Client) await(ctx context.Context, done func() bool) error {
	for !done() {
		if c.state.Status == Stopped || c.state.Status == Closed {
			return c.state.Err
		}
		if err := c.changed.wait(ctx, &c.mu); err != nil {
			return because(err, c.state.Err)
		}
	}
	return nil
}

// because adds to err the failure behind it, if there is one.
func because(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// Close ends the session, saves the cache and waits for the client's
// goroutines. It calls no more handlers, and waits only a moment for one that
// is running. The error is the cache's.
func (c *Client) Close() error {
	c.mu.Lock()
	if c.state.Status == Closed {
		c.mu.Unlock()
		return nil
	}
	c.state = State{Status: Closed, Err: ErrClosed}
	c.changed.broadcast()
	c.interrupt.Store(true)
	grace, cancel := context.WithTimeout(context.Background(), handlerGrace)
	defer cancel()
	if c.session != nil {
		c.session.finishInbox(grace)
	}
	c.abort(ErrClosed)
	for c.dispatching && grace.Err() == nil {
		_ = c.changed.wait(grace, &c.mu)
	}
	c.mu.Unlock()
	c.workers.Wait()
	return c.save()
}

// signal is a condition variable whose wait a context can end.
type signal struct{ ch chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) wait(ctx context.Context, mu *sync.Mutex) error {
	next := s.next()
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-next:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *signal) broadcast() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
