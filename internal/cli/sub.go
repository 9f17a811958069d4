package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

type subCmd struct {
	Remote `embed:""`

	User      string           `help:"Connect as this user, and print the events sent to them too." placeholder:"ID"`
	Device    string           `help:"With --user: the device that acknowledges the durable messages." placeholder:"NAME"`
	Transport client.Transport `help:"quic, webtransport or websocket. The default is QUIC, then WebSocket." placeholder:"NAME"`
	JSON      bool             `help:"Print one JSON object a line."`
	State     bool             `help:"Start with the newest event of each key."`

	Topics []string `arg:"" name:"topic" optional:"" help:"Topics, or patterns with * and >."`
}

func (c *subCmd) Run(ctx context.Context, stdio Stdio) error {
	if len(c.Topics) == 0 && c.User == "" {
		return errors.New("give a topic, or --user")
	}
	backend, err := c.backend(ctx)
	if err != nil {
		return err
	}
	defer backend.Close()
	trust, err := c.tls()
	if err != nil {
		return err
	}

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	out := newPrinter(stdio, c.JSON, fail)
	subs := newSubscriptions(c.Topics, out)
	request := client.CredentialsRequest{User: cmp.Or(c.User, "buzz-sub-"+rand.Text()), Device: c.Device, Subscribe: subs.patterns}
	conn, err := client.Connect(client.Options{
		Credentials: func(ctx context.Context) (proto.Credentials, error) {
			creds, err := backend.Credentials(ctx, request)
			if e, ok := errors.AsType[*proto.Error](err); ok && e.Code.Advice() != proto.Retry {
				fail(err)
				<-ctx.Done() // or it would be announced as worth trying again
			}
			return creds, err
		},
		Transport:  c.Transport,
		TLS:        trust,
		OnState:    out.state,
		OnMessage:  out.event,
		ManualAck:  true,
		BorrowData: true,
		OnGap: func(g client.Gap) {
			if c.User != "" { // nothing is ever sent to a made-up user
				out.gap(g)
			}
		},
		Setup: func(conn *client.Client) error { return subs.start(conn, c.State) },
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	<-running.Done()
	// The last lines go out while the session can still acknowledge them.
	unread := out.close()
	if err := context.Cause(running); !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return unread
}

// subscriptions prints an event that matches several patterns once, for the first of them.
type subscriptions struct {
	patterns []string
	out      *printer

	mu        sync.Mutex
	confirmed []bool
	announced int // how many patterns, from the first, have been printed as subscribed
}

func newSubscriptions(topics []string, out *printer) *subscriptions {
	s := &subscriptions{out: out}
	for _, topic := range topics {
		if !slices.Contains(s.patterns, topic) {
			s.patterns = append(s.patterns, topic)
		}
	}
	s.confirmed = make([]bool, len(s.patterns))
	return s
}

func (s *subscriptions) start(conn *client.Client, state bool) error {
	for i, pattern := range s.patterns {
		_, err := conn.Subscribe(pattern, client.SubscribeOptions{
			State:        state,
			OnSubscribed: func() { s.confirm(i) },
			OnError:      func(err error) { s.out.fail(fmt.Errorf("%s: %w", pattern, err)) },
			OnEvent: func(e client.Event) {
				if !proto.Granted(s.patterns[:i], e.Topic) {
					s.out.event(e)
				}
			},
			OnGap: func(g client.Gap) {
				if !proto.Granted(s.patterns[:i], g.Topic) {
					s.out.gap(g)
				}
			},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// confirm announces a pattern only after those before it, since they may be
// the ones that print its events.
func (s *subscriptions) confirm(i int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i < s.announced {
		s.out.subscribed(s.patterns[i])
	}
	s.confirmed[i] = true
	for ; s.announced < len(s.patterns) && s.confirmed[s.announced]; s.announced++ {
		s.out.subscribed(s.patterns[s.announced])
	}
}
