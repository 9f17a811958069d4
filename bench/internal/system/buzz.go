package system

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// buzz is the real binary on its default settings, and the real Go SDK.
type buzz struct {
	transport client.Transport
	// cold has a client resume with a cursor but no session ticket.
	cold bool
}

func (buzz) Program() Program { return Program{Name: "buzz", Package: "./cmd/buzz", Dir: ".."} }

func (buzz) Launch(site *Site) (Launch, error) {
	return Launch{
		Args:  []string{"serve", "--data", "data", "--listen", site.addr(), "--api-listen", site.apiAddr()},
		Env:   append([]string{"BUZZ_API_KEY=" + site.Secret}, site.BuzzEnv...),
		Ready: "/readyz",
	}, nil
}

// Command is one of buzz's commands, aimed at the server.
func (s *Server) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.System.Program().path(s.Site.Bin), append([]string{name, "--api", s.Site.apiURL()}, args...)...)
	cmd.Env, cmd.Stderr = []string{"BUZZ_API_KEY=" + s.Site.Secret}, os.Stderr
	return cmd
}

func buzzCredentials(ctx context.Context, site *Site, sub Subscriber) (proto.Credentials, error) {
	backend, err := client.NewBackend(site.apiURL(), site.Secret, client.BackendOptions{HTTP: httpClient})
	if err != nil {
		return proto.Credentials{}, err
	}
	defer backend.Close()
	return backend.Credentials(ctx, client.CredentialsRequest{User: sub.User, Subscribe: sub.Topics, TTL: time.Hour})
}

func (b buzz) Subscriber(ctx context.Context, site *Site, sub Subscriber) (Dial, error) {
	credentials, err := buzzCredentials(ctx, site, sub)
	if err != nil {
		return nil, err
	}
	socket, err := clientSocket(sub)
	if err != nil {
		return nil, err
	}
	c := &buzzClient{sub: sub}
	c.options = client.Options{
		BorrowData:  true,
		Credentials: client.Fixed(credentials),
		Transport:   b.transport,
		SharedUDP:   socket,
		OnState:     c.onState,
		OnMessage:   c.onEvent,
		OnGap:       c.onGap,
	}
	if sub.Resume && !b.cold {
		c.options.Cache = new(memoryCache)
	}
	return c.dial, nil
}

type buzzClient struct {
	sub       Subscriber
	options   client.Options
	connected atomic.Bool
	// last is the newest event's stamp, kept only by a client that resumes with no cache.
	last atomic.Pointer[proto.Stamp]
}

func (c *buzzClient) onEvent(e client.Event) {
	if c.sub.Resume && c.options.Cache == nil {
		c.last.Store(new(e.Stamp))
	}
	c.sub.OnEvent(e.Data, rig.Now())
}

func (c *buzzClient) onGap(client.Gap) { c.sub.OnGap() }

func (c *buzzClient) onState(s client.State) {
	if now := s.Status == client.Connected; c.connected.Swap(now) && !now && s.Status != client.Closed {
		c.sub.OnDrop(s.Err)
	}
}

func (c *buzzClient) dial(ctx context.Context) (io.Closer, error) {
	how := client.SubscribeOptions{OnEvent: c.onEvent, OnGap: c.onGap}
	if last := c.last.Load(); last != nil {
		how.Cursor = proto.Cursor{*last}.String()
	}
	session, err := client.Connect(c.options)
	if err != nil {
		return nil, err
	}
	if err := subscribeAll(ctx, session, c.sub.Topics, how); err != nil {
		return nil, errors.Join(err, session.State().Err, session.Close())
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

type memoryCache struct{ saved atomic.Value }

func (m *memoryCache) Load() ([]byte, error) {
	saved, _ := m.saved.Load().([]byte)
	return saved, nil
}

func (m *memoryCache) Save(state []byte) error {
	m.saved.Store(append([]byte{}, state...))
	return nil
}

func (buzz) Publisher(ctx context.Context, site *Site, ingest Ingest) (Publisher, error) {
	if ingest == HTTP {
		return newHTTPPublisher(ctx, site.apiURL()+"/v1/publish", site.bearer(), func(e Event) []byte { return BuzzJSON(e.message()) }), nil
	}
	backend, err := client.NewBackend(site.apiURL(), site.Secret, client.BackendOptions{})
	return &buzzPublisher{backend: backend}, err
}

func (e Event) message() client.Message {
	return client.Message{Topic: e.Topic, User: e.User, Key: e.Key, Priority: e.Priority, Data: e.Data}
}

// BuzzJSON is a message whose data is JSON, as the HTTP API takes it.
func BuzzJSON(e client.Message) []byte {
	body := fmt.Appendf(make([]byte, 0, len(e.Data)+128), `{"data":%s`, e.Data)
	if e.Key != "" {
		body = fmt.Appendf(body, `,"key":%q`, e.Key)
	}
	if e.Priority != proto.Normal {
		body = fmt.Appendf(body, `,"priority":%q`, e.Priority)
	}
	if e.Durable {
		body = append(body, `,"durable":true`...)
	}
	if e.User != "" {
		return fmt.Appendf(body, `,"user":%q}`, e.User)
	}
	return fmt.Appendf(body, `,"topic":%q}`, e.Topic)
}

type buzzPublisher struct {
	backend *client.Backend
	refused atomic.Int64
}

func (p *buzzPublisher) Publish(ctx context.Context, events []Event) error {
	answered := func(_ client.Result, err error) {
		if err != nil {
			p.refused.Add(1)
		}
	}
	for _, e := range events {
		if err := p.backend.PublishAsync(ctx, e.message(), answered); err != nil {
			return err
		}
	}
	return nil
}

func (p *buzzPublisher) Flush(ctx context.Context) (int, error) {
	err := p.backend.Flush(ctx)
	return int(p.refused.Swap(0)), err
}

func (p *buzzPublisher) Close() error { return p.backend.Close() }
