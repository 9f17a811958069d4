package system

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/traffic"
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
	socket, err := sockets.Next(sub.OwnAddress)
	if err != nil {
		return nil, err
	}
	options := client.Options{Credentials: client.Fixed(credentials), Transport: b.transport, SharedUDP: socket}
	if sub.Resume && !b.cold {
		options.Cache = new(memoryCache)
	}
	return traffic.DialSDK(sub, options), nil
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
		return newHTTPPublisher(ctx, site.apiURL()+"/v1/publish", site.bearer(), func(e Event) []byte { return BuzzJSON(e.Message()) }), nil
	}
	backend, err := client.NewBackend(site.apiURL(), site.Secret, client.BackendOptions{})
	if err == nil { // It connects at its first publish, and the peers' publishers do so here.
		_, err = backend.Publish(ctx, client.Message{Topic: "hello"})
	}
	return &traffic.Backend{Backend: backend}, err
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
