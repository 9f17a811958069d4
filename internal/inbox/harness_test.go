package inbox

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) { os.Exit(storetest.Run(m)) }

const user = "ann"

// lone is a cluster in which this node thinks that it is everybody's home, and nobody is online.
type lone struct{ s *Service }

func (*lone) Publish(_ *topic.Publication, done func(topic.Receipt, error)) {
	done(topic.Receipt{Status: proto.Offline}, nil)
}
func (*lone) Locate(string) []string { return nil }
func (*lone) Owns(string) bool       { return true }

func (h *lone) Call(ctx context.Context, name, key string, req []byte) ([]byte, error) {
	return h.s.Handlers()[name](ctx, key, req)
}

func (h *lone) Broadcast(ctx context.Context, name string, req []byte) error {
	_, err := h.Call(ctx, name, "", req)
	return err
}

func start(t *testing.T, db store.Store, changes ...func(*Config)) *Service {
	homes := new(lone)
	c := Config{
		Settings: Settings{InboxMessages: 10000, InboxBytes: 1 << 20, InboxAge: 24 * time.Hour},
		Store:    db, Workers: 8, Memory: 1 << 20, Backlog: 16 << 20, DedupeWindow: 5 * time.Minute, Homes: homes, Log: slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(&c)
	}
	homes.s = New(c)
	t.Cleanup(homes.s.Close)
	return homes.s
}

func shared(c *Config) { c.Shared = true }

// inMemory is an embedded store that a test's own clock can drive.
func inMemory(t *testing.T) store.Store {
	c := storetest.Pebble(t)
	c.Dir = ""
	return storetest.Open(t, c)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type answered struct {
	topic.Receipt
	err error
}

// post starts a durable send.
func post(s *Service, p proto.Publish) <-chan answered {
	done := make(chan answered, 1)
	p.User, p.Flags = user, proto.Durable
	s.Send(&topic.Publication{Publish: p}, func(r topic.Receipt, err error) { done <- answered{r, err} })
	return done
}

func request(s *Service, device string, r proto.InboxRequest) (letters []proto.Letter) {
	frames := must(s.Request(context.Background(), &proto.Grants{User: user, Device: device}, must(json.Marshal(r))))
	var d codec.Decoder
	for len(frames) > 0 {
		body, size, _ := codec.Split(frames, proto.MaxServerFrame)
		letters, frames = append(letters, *must(d.Decode(body)).(*proto.Letter)), frames[size:]
	}
	return letters
}

// drain reads as a new connection does, and returns the messages and the gaps.
func drain(t *testing.T, s *Service, device string) (messages, gaps []proto.Letter) {
	t.Helper()
	for r := (proto.InboxRequest{Read: true, Start: true}); r.Read; r.Start = false {
		for _, l := range request(s, device, r) {
			if l.After != r.After || l.N < l.After || l.N == l.After && l.Flags&proto.EndsPage == 0 {
				t.Fatalf("at %d came %+v", r.After, l)
			}
			r.After, r.Read = l.N, l.Flags&proto.MoreWaits != 0
			if l.Flags&proto.HasMessage != 0 {
				messages = append(messages, l)
			} else if l.Gap != proto.NoGap {
				gaps = append(gaps, l)
			}
		}
	}
	return messages, gaps
}

func messageRows(db store.Store) int {
	r := store.Range{Parts: []string{user}, From: messagesRow, To: pastMessages, Limit: 1 << 20}
	return len(must(db.Scan(context.Background(), store.Inboxes, r, store.Latest)))
}
