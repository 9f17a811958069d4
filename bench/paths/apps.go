package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/client"
)

// app is a connected SDK. It counts the events, messages and joins that it gets.
type app interface {
	// subscribe returns when every pattern is confirmed.
	subscribe(patterns []string, from start) error
	// enter follows a topic's presence.
	enter(topic string) error
	// leave ends the subscriptions and presences.
	leave() error
	// await waits for count more to be counted. A gap is an error.
	await(count int) error
	publish(topic string, size, count int) error
	// timeline reads the first page, and fails unless it has posts.
	timeline(posts int) error
}

type start struct {
	State  bool   `json:"state"`
	Cursor string `json:"cursor,omitempty"`
}

// sdk is an SDK on a transport.
type sdk struct {
	name    string
	connect func(ctx context.Context, n *node, user string) (app, error)
}

var (
	transports = []client.Transport{client.QUIC, client.WebTransport, client.WebSocket}
	goSDKs     = []sdk{goSDK(client.QUIC), goSDK(client.WebTransport), goSDK(client.WebSocket)}
	native     = goSDKs[0]
	sdks       = slices.Concat(goSDKs, []sdk{browserSDK(client.WebTransport), browserSDK(client.WebSocket)})
)

// counter lets one goroutine wait for what another counts.
type counter struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	owed    atomic.Int64
	settled chan struct{}
}

func newCounter(ctx context.Context) *counter {
	c := &counter{settled: make(chan struct{}, 1)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c
}

func (c *counter) count() {
	if c.owed.Add(-1) == 0 {
		c.settled <- struct{}{}
	}
}

func (c *counter) await(count int) error {
	if c.owed.Add(int64(count)) <= 0 {
		return nil
	}
	select {
	case <-c.settled:
		return nil
	case <-c.ctx.Done():
		return fmt.Errorf("%d of %d did not come: %w", c.owed.Load(), count, context.Cause(c.ctx))
	}
}

type goApp struct {
	*counter
	client *client.Client
	leaves []func()
}

func goSDK(transport client.Transport) sdk {
	return sdk{"Go, " + transport.String(), func(ctx context.Context, n *node, user string) (app, error) {
		credentials, err := n.credentials(ctx, user)
		if err != nil {
			return nil, err
		}
		a := &goApp{counter: newCounter(ctx)}
		a.client, err = client.Connect(client.Options{Credentials: client.Fixed(credentials), Transport: transport, OnMessage: a.onEvent, OnGap: a.onGap})
		if err != nil {
			return nil, err
		}
		n.hangUps = append(n.hangUps, func() { _ = a.client.Close() })
		return a, a.client.Ready(ctx)
	}}
}

func (a *goApp) onEvent(client.Event) { a.count() }
func (a *goApp) onGap(g client.Gap)   { a.fail(fmt.Errorf("a gap: %v", g.Reason)) }

func (a *goApp) subscribe(patterns []string, from start) error {
	var ready []func() error
	for _, pattern := range patterns {
		sub, err := a.client.Subscribe(pattern, client.SubscribeOptions{State: from.State, Cursor: from.Cursor, OnEvent: a.onEvent, OnGap: a.onGap})
		if err != nil {
			return err
		}
		a.leaves, ready = append(a.leaves, sub.Unsubscribe), append(ready, func() error { return sub.Ready(a.ctx) })
	}
	return steps(ready...)
}

func (a *goApp) enter(topic string) error {
	presence, err := a.client.Presence(topic, client.PresenceOptions{OnJoin: func(client.Member) { a.count() }, OnError: a.fail})
	if err == nil {
		a.leaves = append(a.leaves, presence.Leave)
	}
	return err
}

func (a *goApp) leave() error {
	for _, leave := range a.leaves {
		leave()
	}
	a.leaves = nil
	return nil
}

func (a *goApp) publish(topic string, size, count int) error {
	var group errgroup.Group
	data := payload(size)
	for range count {
		group.Go(func() error {
			_, err := a.client.Publish(a.ctx, topic, data, client.PublishOptions{})
			return err
		})
	}
	return group.Wait()
}

func (a *goApp) timeline(posts int) error {
	page, err := a.client.Timeline(a.ctx, client.TimelineQuery{})
	if err == nil && len(page.Posts) != posts {
		return fmt.Errorf("the page has %d posts, not %d", len(page.Posts), posts)
	}
	return err
}

// sub runs buzz sub, and returns once it has subscribed. It counts the events that are printed.
func (n *node) sub(ctx context.Context, transport client.Transport, topic string) (*counter, error) {
	cmd := n.Command(ctx, "sub", "--json", "--transport", transport.String(), topic)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := n.start(cmd); err != nil {
		return nil, err
	}
	c := newCounter(ctx)
	go func() {
		lines := bufio.NewScanner(stdout)
		for lines.Buffer(make([]byte, 1<<20), 1<<20); lines.Scan(); {
			if line := lines.Bytes(); bytes.HasPrefix(line, []byte(`{"type":"event"`)) || bytes.HasPrefix(line, []byte(`{"type":"subscribed"`)) {
				c.count()
			} else if !bytes.HasPrefix(line, []byte(`{"type":"connected"`)) {
				c.fail(fmt.Errorf("buzz sub printed %.200s", line))
			}
		}
		c.fail(errors.New("buzz sub ended"))
	}()
	return c, c.await(1)
}
