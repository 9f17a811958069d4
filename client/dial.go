package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/proto"
)

const (
	// headStart is how long a route has to itself before the next joins the race.
	headStart   = 700 * time.Millisecond
	dialTimeout = 10 * time.Second
)

// link is a connection of any transport.
type link interface {
	// Writer is the main stream. Each write holds whole frames.
	io.Writer
	// serve hands what arrives to s until the connection ends.
	serve(s *session) error
	// close may be called more than once.
	close()
}

// route is one way to one endpoint.
type route struct {
	proto.Endpoint
	index     int // in the credentials
	transport Transport
}

// dialed is the outcome of trying a route.
type dialed struct {
	route
	link link
	// early is how much of the session's output the server took as 0-RTT data.
	early int
	err   error
}

// routes lists the ways to connect, in the order in which to try them.
func routes(endpoints []proto.Endpoint, first int, want Transport) []route {
	transports := []Transport{want}
	if want == Auto {
		transports = []Transport{QUIC, WebSocket}
	}
	var all []route
	for i := range endpoints {
		index := (first + i) % len(endpoints)
		for _, t := range transports {
			if r := (route{endpoints[index], index, t}); r.url() != "" {
				all = append(all, r)
			}
		}
	}
	return all
}

func (r route) url() string {
	if r.transport == WebSocket {
		return r.WebSocketURL
	}
	return r.URL
}

// dial races the routes, each starting when the one before has failed or had
// its head start. Only the first may speak early, or two sessions could start
// and the loser replace the winner.
func (c *Client) dial(s *session, waiting []route) dialed {
	if len(waiting) == 0 {
		return dialed{err: fmt.Errorf("buzz: no endpoint offers the transport %v", c.opts.Transport)}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	results := make(chan dialed)
	running := 0
	defer func() {
		cancel()
		for ; running > 0; running-- {
			if loser := <-results; loser.err == nil {
				loser.link.close()
			}
		}
	}()
	var failures error
	for early := s; len(waiting) > 0 || running > 0; early = nil {
		var next <-chan time.Time
		if len(waiting) > 0 {
			go func(r route, early *session) { results <- c.dialRoute(ctx, r, early) }(waiting[0], early)
			waiting, next = waiting[1:], time.After(headStart)
			running++
		}
		select {
		case <-next:
		case d := <-results:
			running--
			if d.err == nil {
				return d
			}
			failures = because(fmt.Errorf("%v to %s: %w", d.transport, d.url(), d.err), failures)
			if turnedAway(d.err) {
				waiting = slices.DeleteFunc(waiting, func(r route) bool { return r.index == d.index })
			}
		}
	}
	return dialed{err: fmt.Errorf("buzz: %w", failures)}
}

// turnedAway reports whether a node said that it is too busy, in which case
// knocking on its other door would only add to its load.
func turnedAway(err error) bool {
	refusal, ok := errors.AsType[*quic.TransportError](err)
	return ok && refusal.ErrorCode == quic.ConnectionRefused
}

func (c *Client) dialRoute(ctx context.Context, r route, early *session) dialed {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	d := dialed{route: r}
	if r.transport == WebSocket {
		d.link, d.err = c.dialWebSocket(ctx, r)
	} else {
		d.link, d.early, d.err = c.dialQUIC(ctx, r, early)
	}
	return d
}
