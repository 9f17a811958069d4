package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/proto"
)

const (
	firstBackoff = 200 * time.Millisecond
	maxBackoff   = 15 * time.Second
	// maxCrowdBackoff is for a node that has turned a handshake away. With less,
	// a large crowd's failed attempts can crowd out the rest for good.
	maxCrowdBackoff = 30 * time.Second
	// A session that the server closes sooner than this counts as a failure.
	settledAfter = 10 * time.Second
	// After this many failures in a row, the endpoints may have moved.
	refetchEvery = 4
	// A node that turns a handshake away has a crowd at its door, which quick
	// retries would never let it work off; one that is silent may have. The
	// backoff then starts as if after this many failures.
	refusedFailures = 6
	silentFailures  = 5
)

var (
	errSuspended      = errors.New("buzz: suspended")
	errNetworkChanged = errors.New("buzz: the network changed")
)

// backoff is a random time up to a limit that doubles with each failure.
func backoff(failures int) time.Duration { return backoffUpTo(failures, maxBackoff) }

func backoffUpTo(failures int, ceiling time.Duration) time.Duration {
	return rand.N(min(firstBackoff<<min(failures, 16), ceiling))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// retryPlan says when and where to connect next.
type retryPlan struct {
	failures int
	crowded  bool // one of the failures was a refused handshake
	at       time.Time
	advised  time.Time // the part of the wait that the server asked for
	endpoint int
}

// wait is the backoff after an attempt that err ended.
func (r *retryPlan) wait(err error) time.Duration {
	if r.crowded = r.crowded || turnedAway(err); r.crowded {
		return backoffUpTo(r.failures, maxCrowdBackoff)
	}
	return backoff(r.failures)
}

func (r *retryPlan) forgetFailures() { r.failures, r.crowded = 0, false }

// hurry drops the backoff, but not the server's advice.
func (r *retryPlan) hurry() {
	r.forgetFailures()
	r.at = r.advised
}

// closeError is a Close frame, or a verdict of our own that acts like one.
type closeError struct {
	cause  *proto.Error
	advice proto.Advice
}

func (e *closeError) Error() string { return e.cause.Error() }
func (e *closeError) Unwrap() error { return e.cause }

// run makes one attempt after another until the client is closed.
func (c *Client) run() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.awaitTurn() {
		ctx, end := context.WithCancelCause(context.Background())
		c.abort = end
		var connected time.Time
		if err := c.ensureCredentials(ctx); err != nil {
			end(err)
		} else {
			s := c.newSession(ctx, end)
			s.run()
			connected, c.auth.tried = s.connected, s.token
		}
		c.plan(context.Cause(ctx), connected)
	}
}

// awaitTurn waits until the next attempt is due, or reports that none will be.
func (c *Client) awaitTurn() bool {
	for {
		switch {
		case c.state.Status == Closed:
			return false
		case c.state.Status == Suspended || c.state.Status == Stopped:
			_ = c.changed.wait(context.Background(), &c.mu)
		case time.Now().Before(c.retry.at):
			due, cancel := context.WithDeadline(context.Background(), c.retry.at)
			_ = c.changed.wait(due, &c.mu)
			cancel()
		default:
			return true
		}
	}
}

// plan decides what follows an attempt that err ended. connected is when its
// session became ready, if it did.
func (c *Client) plan(err error, connected time.Time) {
	if c.state.Status == Closed || c.state.Status == Suspended || errors.Is(err, errSuspended) {
		return
	}
	r := &c.retry
	closed, byServer := errors.AsType[*closeError](err)
	if !connected.IsZero() && (!byServer || time.Since(connected) > settledAfter) {
		r.forgetFailures()
	}
	r.advised = time.Now()
	switch {
	case byServer && closed.advice == proto.Stop:
		c.setState(State{Status: Stopped, Err: err})
		return
	case byServer && closed.advice == proto.Refresh:
		c.auth.refusal, c.auth.refused = closed.cause, c.auth.tried
	case byServer || connected.IsZero():
		r.endpoint++
	}
	if byServer {
		r.advised = r.advised.Add(closed.cause.RetryAfter)
	}
	if connected.IsZero() {
		r.failures = max(r.failures, crowding(err))
	}
	r.at = r.advised.Add(r.wait(err))
	r.failures++
	if errors.Is(err, errNetworkChanged) {
		r.hurry()
	} else if errors.Is(err, errPin) || r.failures%refetchEvery == 0 || connected.IsZero() && c.auth.cached() {
		c.auth.doubted = true
	}
	c.setState(State{Status: Disconnected, Err: err})
}

// crowding is the number of failures that a failed handshake counts for at least.
func crowding(err error) int {
	_, silent := errors.AsType[*quic.IdleTimeoutError](err)
	switch {
	case turnedAway(err):
		return refusedFailures
	case silent || errors.Is(err, context.DeadlineExceeded):
		return silentFailures
	}
	return 0
}

// NetworkChanged tells the client that the device is on another network. A QUIC
// connection moves to a new socket; any connection that fails to is replaced.
func (c *Client) NetworkChanged() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Status == Connected {
		c.session.migrate()
		return
	}
	c.abort(errNetworkChanged)
	c.retry.hurry()
	c.changed.broadcast()
}

// Suspend closes the connection and saves the cache, for an app that goes to
// the background. Subscriptions keep their places. The error is the cache's.
func (c *Client) Suspend() error {
	c.mu.Lock()
	if c.state.Status == Closed {
		c.mu.Unlock()
		return ErrClosed
	}
	if c.state.Status != Suspended {
		c.abort(errSuspended)
		c.session = nil
		c.setState(State{Status: Suspended})
		c.interrupt.Store(true)
	}
	c.mu.Unlock()
	return c.save()
}

// Resume makes a suspended, stopped or waiting client connect now, and a
// connected one check its connection. Call it when the app or the device wakes.
func (c *Client) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retry.hurry()
	switch c.state.Status {
	case Connected:
		c.session.probe()
	case Suspended, Stopped:
		c.setState(State{Status: Connecting})
	default:
		c.changed.broadcast()
	}
}
