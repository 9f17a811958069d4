// Package client is buzz's Go SDK.
package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/buzz/buzz/proto"
)

var errUnfinished = errors.New("client: not implemented yet")

type Cache interface {
	Load() ([]byte, error)
	Save([]byte) error
}

func FileCache(path string) Cache { return nil }

type Client struct{}
type Subscription struct{}

func Connect(opts Options) (*Client, error)       { return nil, errUnfinished }
func (c *Client) Ready(ctx context.Context) error { return errUnfinished }
func (c *Client) Close() error                    { return errUnfinished }
func (c *Client) State() State                    { return State{} }
func (c *Client) SetToken(token string)           {}
func (c *Client) NetworkChanged()                 {}
func (c *Client) Suspend()                        {}
func (c *Client) Resume()                         {}
func (c *Client) Subscribe(pattern string, opts SubscribeOptions) (*Subscription, error) {
	return nil, errUnfinished
}
func (c *Client) Publish(ctx context.Context, topic string, data []byte, opts PublishOptions) (Result, error) {
	return Result{}, errUnfinished
}
func (c *Client) Request(ctx context.Context, method string, data []byte) ([]byte, error) {
	return nil, errUnfinished
}
func (s *Subscription) Ready(ctx context.Context) error { return errUnfinished }
func (s *Subscription) Unsubscribe()                    {}

type BackendOptions struct {
	HTTP        *http.Client
	MaxInFlight int
	OfflineWait time.Duration
}

// Message is an event from a backend, for either a Topic or a User.
type Message struct {
	Topic, User string
	Data        []byte
	Priority    proto.Priority
	Key, ID     string
	TTL         time.Duration
	Delete      bool
}

type CredentialsRequest struct {
	User, Device                                string
	Subscribe, Publish, PublishHigh, SharedKeys []string
	TTL                                         time.Duration
}

type Backend struct{}

func NewBackend(apiURL, apiKey string, opts BackendOptions) (*Backend, error) {
	return nil, errUnfinished
}
func (b *Backend) Credentials(ctx context.Context, req CredentialsRequest) (proto.Credentials, error) {
	return proto.Credentials{}, errUnfinished
}
func (b *Backend) Publish(ctx context.Context, m Message) (Result, error) {
	return Result{}, errUnfinished
}

// PublishAsync copies m. If it returns nil, done (which may be nil) is called once.
func (b *Backend) PublishAsync(ctx context.Context, m Message, done func(Result, error)) error {
	return errUnfinished
}
func (b *Backend) Flush(ctx context.Context) error { return errUnfinished }
func (b *Backend) Close() error                    { return errUnfinished }
