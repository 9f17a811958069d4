package feed

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) { os.Exit(storetest.Run(m)) }

var modes = []Mode{Pull, Push, Hybrid}

// alone is a cluster in which the node takes itself for every key's home. Two
// of them on one store are the worst case: both sides of a split.
type alone struct{ f *Feed }

func (a *alone) Owns(string) bool                                { return true }
func (a *alone) Broadcast(context.Context, string, []byte) error { return nil }
func (a *alone) Call(ctx context.Context, name, key string, req []byte) ([]byte, error) {
	return a.f.Handlers()[name](ctx, key, req)
}

// spy watches a store, and can make it fail.
type spy struct {
	store.Store
	pushedRead, boxesRead, staleScans, keysRead, calls atomic.Int64
	// writesLeft, while positive, counts down to a write that fails.
	writesLeft atomic.Int64
}

func (s *spy) Get(ctx context.Context, t store.Table, keys []store.Key, from store.Freshness) ([]*store.Row, error) {
	s.calls.Add(1)
	s.keysRead.Add(int64(len(keys)))
	return s.Store.Get(ctx, t, keys, from)
}

func (s *spy) Scan(ctx context.Context, t store.Table, r store.Range, from store.Freshness) ([]store.Row, error) {
	rows, err := s.Store.Scan(ctx, t, r, from)
	s.calls.Add(1)
	switch {
	case from == store.Stale:
		s.staleScans.Add(1)
	case t == store.Timelines && r.Reverse && r.Parts[0] != latestPart:
		s.pushedRead.Add(int64(len(rows)))
	case t == store.Feeds && r.Reverse:
		s.boxesRead.Add(int64(len(r.Parts)))
	}
	return rows, err
}

func (s *spy) Write(ctx context.Context, t store.Table, ops []store.Op, d store.Durability) ([]int, error) {
	if s.writesLeft.Load() > 0 && s.writesLeft.Add(-1) == 0 {
		_, _ = s.Store.Write(ctx, t, ops[:len(ops)/2], d)
		return nil, unavailable("the write broke off")
	}
	return s.Store.Write(ctx, t, ops, d)
}

// rig is a Feed with no background work but what the test asks for.
type rig struct {
	*Feed
	t   testing.TB
	spy *spy
}

func inMemory(t testing.TB) store.Store {
	c := storetest.Pebble(t)
	c.Dir = ""
	return storetest.Open(t, c)
}

func newRig(t testing.TB, db store.Store, mode Mode, changes ...func(*Config)) *rig {
	r := &rig{t: t, spy: &spy{Store: db}}
	cfg := Config{
		Settings: Settings{FeedMode: mode, FeedThreshold: 3, FeedIdle: 120 * time.Hour, FeedQuietHours: "02:00-05:00", MaxFollowing: 10_000},
		Limits:   proto.Limits{MaxPayload: 65536}, Store: r.spy, Memory: 64 << 20, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	for _, change := range changes {
		change(&cfg)
	}
	r.open(cfg)
	t.Cleanup(func() { r.Close() })
	return r
}

func shared(c *Config) { c.Shared = true }

func (r *rig) open(cfg Config) {
	cluster := new(alone)
	cfg.Cluster = cluster
	r.Feed = must(New(cfg))
	cluster.f = r.Feed
}

func (r *rig) restart() {
	r.Close()
	r.open(r.cfg)
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) follow(user string, authors ...string) {
	r.t.Helper()
	for _, author := range authors {
		r.ok(r.SetFollow(r.t.Context(), "", user, author, true))
	}
}

func (r *rig) post(author string) ID {
	r.t.Helper()
	receipt, err := r.Post(r.t.Context(), Post{Author: author, Data: []byte("1")}, "")
	r.ok(err)
	return receipt.ID
}

// postAll commits a post by each of authors in one record, and gives their ids, newest first.
func (r *rig) postAll(authors ...string) []ID {
	r.t.Helper()
	var changes []*change
	for _, author := range authors {
		changes = append(changes, &change{kind: posted, Post: Post{Author: author, Data: []byte("1"), Visibility: Everyone}})
	}
	last, err := r.submit(r.t.Context(), changes...)
	r.ok(err)
	ids := make([]ID, len(authors))
	for i := range ids {
		ids[i] = last.ID - ID(i)
	}
	return ids
}

func (r *rig) settle() {
	r.t.Helper()
	r.ok(r.Settle(r.t.Context()))
}

func (r *rig) page(user string, q Query) Page {
	r.t.Helper()
	page, err := r.Timeline(r.t.Context(), user, q)
	r.ok(err)
	return page
}

// home pages through a whole timeline.
func (r *rig) home(user string, q Query) []ID {
	r.t.Helper()
	return r.pageThrough(q, func(q Query) Page { return r.page(user, q) })
}

func (r *rig) pageThrough(q Query, read func(Query) Page) (ids []ID) {
	r.t.Helper()
	for {
		page := read(q)
		if ids = append(ids, idsIn(page)...); len(page.Posts) == 0 && q.Cursor != "" {
			r.t.Fatalf("the cursor %s leads to an empty page", q.Cursor)
		}
		if page.Next == "" {
			return ids
		}
		q.Cursor, q.NewerThan = page.Next, ""
	}
}

func (r *rig) same(what string, got, want []ID) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Fatalf("%s:\n got %d %v\nwant %d %v", what, len(got), got, len(want), want)
	}
}

func idsIn(page Page) (ids []ID) {
	for _, p := range page.Posts {
		ids = append(ids, p.ID)
	}
	return ids
}

// heard is what a listener has been given.
type heard struct {
	mu     sync.Mutex
	events []string
	lost   error
}

func (r *rig) watch(user, graph string) *heard {
	r.t.Helper()
	h := new(heard)
	r.ok(r.Watch(r.t.Context(), user, graph, Listener{
		Deliver: func(m *proto.Message) {
			body, _, _ := codec.Split(m.Frame, proto.MaxServerFrame)
			h.mu.Lock()
			defer h.mu.Unlock()
			h.events = append(h.events, string(must(new(codec.Decoder).Decode(body)).(*proto.Event).Data))
		},
		Lost: func(err error) { h.lost = err },
	}))
	return h
}

// drain waits until listeners have had all that is in the journal.
func (r *rig) drain() {
	r.t.Helper()
	r.ok(r.sync(r.t.Context()))
	done := make(chan struct{})
	r.live.tasks.add(func() { close(done) })
	<-done
}

func names(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(prefix, i))
	}
	return all
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
