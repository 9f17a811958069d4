// Package inbox keeps each user's durable messages until they are acknowledged,
// and the categories that the user has muted. A user's home does all the work,
// one step at a time, but the store has the last word: two nodes that both
// think that they are the home lose nothing.
package inbox

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	InboxMessages int           `default:"10000"    help:"Most unacknowledged messages in a user's inbox. More are refused."`
	InboxBytes    int           `default:"67108864" help:"Most bytes of unacknowledged payloads in a user's inbox."`
	InboxAge      time.Duration `default:"720h"     help:"How long a durable message waits before it expires."`
}

// Config is all that a Service needs.
type Config struct {
	Settings
	// Store is nil in a cluster that has no shared store.
	Store store.Store
	// Shared says that other nodes write to Store too.
	Shared bool
	// Workers is how many users' calls to the store may be in progress.
	Workers int
	// Memory is the budget for caches, and Backlog for sends that wait, in bytes.
	Memory, Backlog int64
	DedupeWindow    time.Duration
	Homes           Homes
	// Hooks may be nil.
	Hooks *webhook.Sender
	Log   *slog.Logger
}

// Homes is what the inbox needs from the cluster.
type Homes interface {
	Publish(p *topic.Publication, done func(topic.Receipt, error))
	Locate(user string) []string
	Owns(key string) bool
	// Call runs the Handlers entry called name at key's home, and Broadcast on every node.
	Call(ctx context.Context, name, key string, req []byte) ([]byte, error)
	Broadcast(ctx context.Context, name string, req []byte) error
}

// Service is one node's part of all inboxes. Its errors are *proto.Error.
type Service struct {
	cfg     Config
	logs    *otter.Cache[string, *log] // of users who have no work in progress
	mutes   *otter.Cache[string, mutes]
	workers chan struct{}
	moved   chan struct{} // homes have changed since the last sweep
	// These are apart, or two nodes that forward to each other could take all the room.
	writing, forwarding copies

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	boxes   map[string]*box // of users who have work in progress
	alarms  map[string]*time.Timer
	backlog backlog
}

// New makes a Service. Its Handlers must be registered with the cluster.
func New(cfg Config) *Service {
	s := &Service{
		cfg: cfg, workers: make(chan struct{}, cfg.Workers), moved: make(chan struct{}, 1),
		writing: newCopies(cfg.Backlog / 8), forwarding: newCopies(cfg.Backlog / 8),
		backlog: backlog{budget: int(cfg.Backlog), seed: maphash.MakeSeed(), payloads: map[uint64]*payload{}},
		boxes:   map[string]*box{}, alarms: map[string]*time.Timer{},
		logs: otter.Must(&otter.Options[string, *log]{
			MaximumWeight: uint64(cfg.Memory / 4 * 3),
			Weigher:       func(_ string, l *log) uint32 { return l.weight() },
		}),
		mutes: otter.Must(&otter.Options[string, mutes]{
			MaximumWeight: uint64(cfg.Memory / 4),
			Weigher:       func(user string, m mutes) uint32 { return uint32(len(user)) + m.weight() },
		}),
	}
	s.life, s.stop = context.WithCancel(context.Background())
	if cfg.Store != nil {
		s.running.Go(s.sweepUntilClosed)
	}
	return s
}

// Close answers the work that has been accepted, and refuses any more.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	for _, alarm := range s.alarms {
		alarm.Stop()
	}
	s.mu.Unlock()
	s.running.Wait()
}

// HomesMoved must be called when the answers of Homes.Owns have changed.
func (s *Service) HomesMoved() {
	s.logs.InvalidateAll()
	s.mutes.InvalidateAll()
	if s.cfg.Hooks.Wants(webhook.Unacknowledged) {
		select {
		case s.moved <- struct{}{}:
		default:
		}
	}
}

// Send takes a user event that is durable or has a category, and does not keep
// p. It calls done once, and never blocks. One user's sends stay in order.
func (s *Service) Send(p *topic.Publication, done func(topic.Receipt, error)) {
	switch {
	case s.cfg.Store != nil:
		if err := s.enqueue(p.User, job{send: &send{Publish: p.Publish, done: done}}); err != nil {
			done(topic.Receipt{}, err)
		}
	case p.Flags&proto.Durable != 0:
		done(topic.Receipt{}, errNoStore())
	default:
		s.publish(p.Publish, done) // nobody can have muted it
	}
}

func (s *Service) publish(p proto.Publish, done func(topic.Receipt, error)) {
	p.Category = ""
	s.cfg.Homes.Publish(&topic.Publication{Publish: p}, done)
}

func (s *Service) owns(user string) bool { return s.cfg.Homes.Owns(proto.UserTopic(user)) }

func errNoStore() error {
	return proto.Errorf(proto.CodeInvalid, "a cluster keeps durable data only in a shared store: start its nodes with --store mongodb://…")
}

func now() uint64 { return uint64(time.Now().UnixMicro()) }

func micros(d time.Duration) uint64 { return uint64(d.Microseconds()) }
