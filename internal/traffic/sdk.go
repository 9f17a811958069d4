package traffic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// DialSDK connects sub through the Go SDK. It sets the handlers in options.
func DialSDK(sub Subscriber, options client.Options) Dial {
	c := &sdkClient{sub: sub}
	options.BorrowData, options.OnState, options.OnMessage, options.OnGap = true, c.onState, c.onEvent, c.onGap
	c.options = options
	return c.dial
}

type sdkClient struct {
	sub       Subscriber
	options   client.Options
	connected atomic.Bool
	// last is the newest event's stamp, kept only by a client that resumes with no cache.
	last atomic.Pointer[proto.Stamp]
}

func (c *sdkClient) onEvent(e client.Event) {
	if c.sub.Resume && c.options.Cache == nil {
		c.last.Store(new(e.Stamp))
	}
	c.sub.OnEvent(e.Data, Now())
}

func (c *sdkClient) onGap(client.Gap) { c.sub.OnGap() }

func (c *sdkClient) onState(s client.State) {
	if now := s.Status == client.Connected; c.connected.Swap(now) && !now && s.Status != client.Closed {
		c.sub.OnDrop(s.Err)
	}
}

func (c *sdkClient) dial(ctx context.Context) (io.Closer, error) {
	how := client.SubscribeOptions{OnEvent: c.onEvent, OnGap: c.onGap}
	if last := c.last.Load(); last != nil {
		how.Cursor = proto.Cursor{*last}.String()
	}
	session, err := client.Connect(c.options)
	if err != nil {
		return nil, err
	}
	if err := subscribeAll(ctx, session, c.sub.Topics, how); err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return session, nil
}

// subscribeAll asks for every topic before it waits, so that all go in the first flight.
func subscribeAll(ctx context.Context, session *client.Client, topics []string, how client.SubscribeOptions) error {
	waits := []func(context.Context) error{session.Ready}
	for _, topic := range topics {
		subscription, err := session.Subscribe(topic, how)
		if err != nil {
			return err
		}
		waits = append(waits, subscription.Ready)
	}
	for _, wait := range waits {
		if err := wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Message is e as the SDK takes it.
func (e Event) Message() client.Message {
	return client.Message{Topic: e.Topic, User: e.User, Key: e.Key, Priority: e.Priority, Data: e.Data}
}

// Backend is a Publisher that uses the Go SDK.
type Backend struct {
	*client.Backend
	refused atomic.Int64
	first   atomic.Pointer[error]
}

// Publish is Publisher's.
func (b *Backend) Publish(ctx context.Context, events []Event) error {
	answered := func(_ client.Result, err error) {
		if err != nil {
			b.refused.Add(1)
			b.first.CompareAndSwap(nil, new(err))
		}
	}
	for _, e := range events {
		if err := b.PublishAsync(ctx, e.Message(), answered); err != nil {
			return err
		}
	}
	return nil
}

// Flush is Publisher's.
func (b *Backend) Flush(ctx context.Context) (int, error) {
	err := b.Backend.Flush(ctx)
	return int(b.refused.Swap(0)), err
}

// FirstRefusal is nil if there has been none.
func (b *Backend) FirstRefusal() error {
	if err := b.first.Load(); err != nil {
		return fmt.Errorf("the first refusal: %w", *err)
	}
	return nil
}
