// Package mobile is the Go SDK in the types that gomobile can bind for iOS and
// Android. Listeners are called one at a time, and never on the main thread.
package mobile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// App is what a client needs from the app.
type App interface {
	// Credentials returns the JSON that the app's backend got from POST /v1/credentials.
	Credentials() ([]byte, error)
	// OnState is told "connecting", "connected", "disconnected", "suspended" or "stopped".
	OnState(status string, reason *Failure)
	// OnMessage gets the events sent to this user, and OnGap the gaps in them.
	OnMessage(event *Event)
	OnGap(gap *Gap)
}

// Listener follows one subscription.
type Listener interface {
	OnEvent(event *Event)
	OnGap(gap *Gap)
	// OnLive is called once the snapshot and the missed events have been handled.
	OnLive(incomplete bool)
	// OnError is called once if the server refuses or ends the subscription.
	OnError(reason *Failure)
}

// Event is a delivered event. Topic is empty for one sent to the user.
type Event struct {
	Topic, Key, Sender, Priority string
	Data                         []byte
	UnixMicros                   int64
	Deleted                      bool
	// Durable messages are acknowledged when OnMessage returns.
	Durable      bool
	Category, ID string
}

// Gap reports events that will not arrive. Count is 0 when it is not known.
type Gap struct {
	Topic, Reason string
	Count         int64
}

// Failure is an error. Code is the protocol's, or empty if the server gave none.
type Failure struct {
	Code, Message string
}

// SubscribeOptions are those of the Go SDK. They may be nil.
type SubscribeOptions struct {
	State   bool
	Cursor  string
	MaxRate float64
}

// PublishOptions are those of the Go SDK. They may be nil.
type PublishOptions struct {
	// Priority is "high", "normal", "low" or empty.
	Priority, Key, ID         string
	TTLMillis                 int64
	Delete, Ephemeral, NoEcho bool
}

// Client is one app's session.
type Client struct{ c *client.Client }

// Subscription is one call to Subscribe.
type Subscription struct{ sub *client.Subscription }

// Connect returns at once, and connects in the background. cachePath, unless
// it is empty, is a private file through which a restarted app resumes.
func Connect(app App, cachePath string) (*Client, error) {
	if app == nil {
		return nil, errors.New("buzz: the app is nil")
	}
	opts := client.Options{
		Credentials: func(context.Context) (proto.Credentials, error) { return fetch(app) },
		OnState:     func(s client.State) { app.OnState(s.Status.String(), failure(s.Err)) },
		OnMessage:   func(e client.Event) { app.OnMessage(event(e)) },
		OnGap:       func(g client.Gap) { app.OnGap(gap(g)) },
	}
	if cachePath != "" {
		opts.Cache = client.FileCache(cachePath)
	}
	c, err := client.Connect(opts)
	if err != nil {
		return nil, err
	}
	return &Client{c}, nil
}

func fetch(app App) (creds proto.Credentials, err error) {
	answer, err := app.Credentials()
	if err != nil {
		return creds, err
	}
	if err := json.Unmarshal(answer, &creds); err != nil {
		return creds, fmt.Errorf("they are not the API's JSON: %w", err)
	}
	return creds, nil
}

// Subscribe starts a subscription, and returns at once.
func (c *Client) Subscribe(pattern string, opts *SubscribeOptions, l Listener) (*Subscription, error) {
	if l == nil {
		return nil, errors.New("buzz: the listener is nil")
	}
	if opts == nil {
		opts = new(SubscribeOptions)
	}
	sub, err := c.c.Subscribe(pattern, client.SubscribeOptions{
		State: opts.State, Cursor: opts.Cursor, MaxRate: opts.MaxRate,
		OnEvent: func(e client.Event) { l.OnEvent(event(e)) },
		OnGap:   func(g client.Gap) { l.OnGap(gap(g)) },
		OnLive:  l.OnLive,
		OnError: func(err error) { l.OnError(failure(err)) },
	})
	if err != nil {
		return nil, err
	}
	return &Subscription{sub}, nil
}

// Unsubscribe ends the subscription.
func (s *Subscription) Unsubscribe() { s.sub.Unsubscribe() }

// Publish blocks until the server has accepted the event, so keep it off the main thread.
func (c *Client) Publish(topic string, data []byte, opts *PublishOptions) error {
	if opts == nil {
		opts = new(PublishOptions)
	}
	o := client.PublishOptions{
		Key: opts.Key, ID: opts.ID, TTL: time.Duration(opts.TTLMillis) * time.Millisecond,
		Delete: opts.Delete, Ephemeral: opts.Ephemeral, NoEcho: opts.NoEcho,
	}
	if opts.Priority != "" {
		if err := o.Priority.UnmarshalText([]byte(opts.Priority)); err != nil {
			return err
		}
	}
	_, err := c.c.Publish(context.Background(), topic, data, o)
	return err
}

// Request calls one of the server's methods. It blocks, like Publish.
func (c *Client) Request(method string, data []byte) ([]byte, error) {
	return c.c.Request(context.Background(), method, data)
}

// Suspend disconnects and saves the cache. Call it on going to the background.
func (c *Client) Suspend() error { return c.c.Suspend() }

// Resume reconnects, or checks the connection. Call it on coming to the foreground.
func (c *Client) Resume() { c.c.Resume() }

// NetworkChanged moves the connection to the device's new network.
func (c *Client) NetworkChanged() { c.c.NetworkChanged() }

// Close ends the client.
func (c *Client) Close() error { return c.c.Close() }

// Escape turns any text into one segment of a topic.
func Escape(text string) string { return client.Escape(text) }

func event(e client.Event) *Event {
	return &Event{
		Topic: e.Topic, Key: e.Key, Sender: e.Sender, Priority: e.Priority.String(),
		Data: e.Data, UnixMicros: e.Time().UnixMicro(), Deleted: e.Deleted,
		Durable: e.Durable, Category: e.Category, ID: e.ID,
	}
}

func gap(g client.Gap) *Gap {
	return &Gap{Topic: g.Topic, Reason: g.Reason.String(), Count: int64(g.Count)}
}

func failure(err error) *Failure {
	if err == nil {
		return nil
	}
	f := &Failure{Message: err.Error()}
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		f.Code = string(refusal.Code)
	}
	return f
}
