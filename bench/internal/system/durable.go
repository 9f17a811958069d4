package system

import (
	"context"
	"fmt"
	"net/http"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// Durable is a System that can keep messages for users.
type Durable interface {
	// Sender connects a backend, for one goroutine, until ctx ends. Its error is
	// errors.ErrUnsupported for an ingest that the server lacks.
	Sender(ctx context.Context, site *Site, ingest Ingest) (Send, error)
}

// Send returns once the server has said that data, which is JSON, is on disk.
type Send func(user string, data []byte) error

// Backend is buzz's own backend client, until ctx ends.
func (s *Site) Backend(ctx context.Context) (*client.Backend, error) {
	backend, err := client.NewBackend(s.apiURL(), s.Secret, client.BackendOptions{})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = backend.Close() })
	}
	return backend, err
}

func (buzz) Sender(ctx context.Context, site *Site, ingest Ingest) (Send, error) {
	if ingest == HTTP {
		url, header := site.apiURL()+"/v1/publish", site.bearer()
		return func(user string, data []byte) error {
			_, err := call(ctx, http.MethodPost, url, header, fmt.Appendf(nil, `{"user":%q,"durable":true,"data":%s}`, user, data))
			return err
		}, nil
	}
	backend, err := site.Backend(ctx)
	return func(user string, data []byte) error {
		result, err := backend.Publish(ctx, client.Message{User: user, Durable: true, Data: data})
		if err == nil && result.Status != proto.Stored {
			return fmt.Errorf("a durable send was %v", result.Status)
		}
		return err
	}, err
}
