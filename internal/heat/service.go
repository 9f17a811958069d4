package heat

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	// shedAt is the percentage of the memory budget past which cold items are shed.
	shedAt = 75
	// discoverEvery is how often a node looks for boards of its own that it has not loaded.
	discoverEvery = 30 * time.Second
	discoverPage  = 1000
)

// Homes is what boards need from the cluster. Both calls run Service.Serve under CallName.
type Homes interface {
	Call(ctx context.Context, name, key string, req []byte) ([]byte, error)
	Broadcast(ctx context.Context, name string, req []byte) error
	Owns(key string) bool
}

// Announcement says that an item has joined a board's review queue.
type Announcement struct {
	Board string `json:"board"`
	Review
}

// Config is all that a Service needs.
type Config struct {
	Rules *Rules
	// Memory is the budget of all the node's boards, in bytes.
	Memory int64
	// Store is nil in a cluster that has no shared store, and then every call is refused.
	Store store.Store
	Homes Homes
	// Publish sends a keyed event.
	Publish func(ctx context.Context, topic, key string, data []byte) error
	// Announce must not block.
	Announce func(Announcement)
	Log      *slog.Logger
}

// Service answers for any board, and holds those whose home is this node.
type Service struct {
	cfg     Config
	life    context.Context
	end     context.CancelFunc
	rehome  chan struct{}
	running sync.WaitGroup
	bytes   atomic.Int64

	homesMu sync.Mutex
	homes   map[string]*home
}

// New makes a Service.
func New(cfg Config) *Service {
	s := &Service{cfg: cfg, rehome: make(chan struct{}, 1), homes: map[string]*home{}}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Start loads this node's boards in the background, and keeps them within their memory.
func (s *Service) Start() {
	if s.cfg.Store != nil {
		s.running.Go(s.follow)
		s.running.Go(s.watchMemory)
	}
}

// Close saves every board, and waits.
func (s *Service) Close() {
	s.homesMu.Lock()
	s.end()
	s.homesMu.Unlock()
	s.running.Wait()
}

// Rules are the ones that the Service was given.
func (s *Service) Rules() *Rules { return s.cfg.Rules }

// Rehome must be called when the answers of Homes.Owns have changed.
func (s *Service) Rehome() {
	select {
	case s.rehome <- struct{}{}:
	default:
	}
}

func (s *Service) held() []*home {
	s.homesMu.Lock()
	defer s.homesMu.Unlock()
	return slices.Collect(maps.Values(s.homes))
}

func (s *Service) holding(name string) *home {
	s.homesMu.Lock()
	defer s.homesMu.Unlock()
	return s.homes[name]
}

func (s *Service) forget(h *home) {
	s.homesMu.Lock()
	defer s.homesMu.Unlock()
	delete(s.homes, h.name)
}

// follow lets go of boards that have moved away, and loads those that have come, so that they publish unasked.
func (s *Service) follow() {
	for {
		for _, h := range s.held() {
			if !s.cfg.Homes.Owns(homeKey(h.name)) {
				h.stop()
			}
		}
		s.discover()
		select {
		case <-s.life.Done():
			return
		case <-s.rehome:
		case <-time.After(discoverEvery):
		}
	}
}

// discover leaves errors to its next run, and to the calls that meet them.
func (s *Service) discover() {
	for r := (store.Range{Parts: []string{writersPart}, Limit: discoverPage}); ; {
		rows, _ := s.cfg.Store.Scan(s.life, store.Boards, r, store.Latest)
		for _, row := range rows {
			if len(s.rehome) > 0 {
				return
			}
			_, _ = s.home(s.life, row.Sort, true)
			r.From = store.Next(row.Sort)
		}
		if len(rows) < r.Limit {
			return
		}
	}
}

// watchMemory has the largest board shed, so that it can't push the small ones out.
func (s *Service) watchMemory() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	warn := rate.Sometimes{Interval: time.Minute}
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		var total int64
		var largest *home
		for _, h := range s.held() {
			total += h.lasting.Load()
			if largest == nil || h.lasting.Load() > largest.lasting.Load() {
				largest = h
			}
		}
		if total > s.cfg.Memory/100*shedAt {
			largest.shed.Store(true)
			warn.Do(func() {
				s.cfg.Log.Warn("a board is forgetting its coldest items or accounts, to fit --heat-memory", "board", largest.name)
			})
		}
	}
}

// home returns a loaded board of this node's. Without create, it is nil if there is no such board.
func (s *Service) home(ctx context.Context, name string, create bool) (*home, error) {
	if !s.cfg.Homes.Owns(homeKey(name)) {
		return nil, errMoving
	}
	h := s.holding(name)
	if h == nil {
		rows, err := s.cfg.Store.Get(ctx, store.Boards, []store.Key{{Part: writersPart, Sort: name}}, store.Latest)
		if err != nil || rows[0] == nil && !create {
			return nil, err
		}
		if h, err = s.start(name, rows[0] == nil); err != nil {
			return nil, err
		}
	}
	select {
	case <-h.loaded:
		return h, h.loadErr
	case <-ctx.Done():
		return nil, proto.Errorf(proto.CodeUnavailable, "the board is still loading").After(tick)
	}
}

// start limits only new boards: one that exists must be served, wherever it has moved.
func (s *Service) start(name string, isNew bool) (*home, error) {
	s.homesMu.Lock()
	defer s.homesMu.Unlock()
	switch {
	case s.homes[name] != nil:
	case s.life.Err() != nil:
		return nil, errMoving
	case isNew && len(s.homes) >= s.cfg.Rules.HeatBoards:
		return nil, proto.Errorf(proto.CodeLimit, "the node has as many boards as --heat-boards allows, which is %d", s.cfg.Rules.HeatBoards)
	default:
		s.homes[name] = s.newHome(name)
		s.running.Go(s.homes[name].run)
	}
	return s.homes[name], nil
}

// release saves and lets go of a board that another node is about to load.
func (s *Service) release(ctx context.Context, name, newWriter string) {
	if h := s.holding(name); h != nil && string(h.log.writer) != newWriter {
		h.stop()
		select {
		case <-h.gone:
		case <-ctx.Done():
		}
	}
}
