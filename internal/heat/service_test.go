package heat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

// nodes is a cluster in which one node is every board's home.
type nodes struct {
	all   []*Service
	owner atomic.Int32
	split atomic.Bool // broadcasts are lost
}

type member struct {
	*nodes
	index int32
}

func (m member) Owns(string) bool { return m.owner.Load() == m.index }

func (m member) Call(ctx context.Context, _, key string, req []byte) ([]byte, error) {
	return m.all[m.owner.Load()].Serve(ctx, key, req)
}

func (m member) Broadcast(ctx context.Context, _ string, req []byte) error {
	for _, s := range m.all {
		if !m.split.Load() {
			must(s.Serve(ctx, "", req))
		}
	}
	return nil
}

func startNodes(t *testing.T, n int32, db store.Store, memory int64, r *Rules) *nodes {
	c := new(nodes)
	for i := range n {
		c.all = append(c.all, New(Config{
			Rules: r, Memory: memory, Store: db, Homes: member{c, i}, Log: slog.New(slog.DiscardHandler),
			Publish: func(context.Context, string, string, []byte) error { return nil }, Announce: func(Announcement) {},
		}))
	}
	for _, s := range c.all {
		s.Start()
		t.Cleanup(s.Close)
	}
	return c
}

func code(err error) proto.Code {
	if e, ok := errors.AsType[*proto.Error](err); ok {
		return e.Code
	}
	return ""
}

func TestABoardMovesWithoutLosingAnything(t *testing.T) {
	storetest.Each(t, func(t *testing.T, config store.Config) {
		c, ctx := startNodes(t, 2, storetest.Open(t, config), 1<<30, rules(func(s *Settings) { s.HeatStep = 0 })), t.Context()
		must(c.all[1].Put(ctx, "b", "a", Item{PublishedAt: noon}))
		var sent atomic.Int64
		var senders sync.WaitGroup
		for i, s := range c.all {
			senders.Go(func() {
				for range 40 {
					n := sent.Add(1)
					if n%20 == 0 {
						c.owner.Store(int32(n / 20 % 2))
						c.all[i].Rehome()
					}
					must(s.Interact(ctx, "b", likes("a", "u", 5*int(n), 5)))
				}
			})
		}
		senders.Wait()
		if e := must(c.all[0].Explain(ctx, "b", "a")); e.Points != 400 {
			t.Errorf("%+v", e)
		}
	})
}

func TestAHomeThatWasCutOffCannotOverwriteTheNewOne(t *testing.T) {
	c, ctx := startNodes(t, 2, storetest.Open(t, storetest.Pebble(t)), 1<<30, rules()), t.Context()
	must(c.all[0].Interact(ctx, "b", likes("a", "u", 0, 3)))
	old := c.all[0].holding("b")
	if err := c.all[0].Remove(ctx, "b", "none"); err != nil { // which saves
		t.Fatal(err)
	}
	c.split.Store(true)
	c.owner.Store(1)
	must(c.all[1].Interact(ctx, "b", likes("a", "u", 3, 2)))
	c.all[1].Close()
	_ = old.with(func(b *Board, _ time.Time) error { b.Remove("a"); return nil })
	old.stop()
	<-old.gone
	c.owner.Store(0)
	if e := must(c.all[0].Explain(ctx, "b", "a")); e.Points != 5 {
		t.Errorf("%+v", e)
	}
}

func TestACrashInTheMiddleOfAChunkLosesOnlyThatChunk(t *testing.T) {
	storetest.Each(t, func(t *testing.T, config store.Config) {
		db := storetest.Open(t, config)
		open := func(writer string) (l *chunkLog, sizes []int) {
			l = &chunkLog{store: db, board: "b", writer: []byte(writer)}
			if err := l.open(t.Context(), func(chunk []byte) error { sizes = append(sizes, len(chunk)); return nil }); err != nil {
				t.Fatal(err)
			}
			return l, sizes
		}
		first, _ := open("first")
		first.add(make([]byte, rowBytes+1))
		first.add(make([]byte, rowBytes+2))
		first.pending = first.pending[:3]
		err := first.flush(t.Context())
		second, _ := open("second")
		second.add(make([]byte, 3))
		err = errors.Join(err, second.flush(t.Context()))
		if _, sizes := open("third"); err != nil || !slices.Equal(sizes, []int{rowBytes + 1, 3}) {
			t.Errorf("%v, %v", sizes, err)
		}
	})
}

// failing is a store whose writes can be made to fail.
type failing struct {
	store.Store
	down atomic.Bool
}

func (f *failing) Write(ctx context.Context, t store.Table, ops []store.Op, d store.Durability) ([]int, error) {
	if f.down.Load() {
		return nil, proto.Errorf(proto.CodeUnavailable, "down")
	}
	return f.Store.Write(ctx, t, ops, d)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestChangesAreRefusedWhileTheStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, ctx := &failing{Store: storetest.Open(t, storetest.Pebble(t))}, t.Context()
		s := startNodes(t, 1, db, 1<<30, rules()).all[0]
		must(s.Interact(ctx, "b", likes("a", "u", 0, 3)))
		db.down.Store(true)
		pass(tick)
		if _, err := s.Interact(ctx, "b", likes("a", "u", 3, 1)); code(err) != proto.CodeUnavailable {
			t.Errorf("while down: %v", err)
		}
		must(s.Page(ctx, "b", Top, 1, ""))
		db.down.Store(false)
		pass(tick)
		// A node that has not heard of the first finds all that a crash would have left.
		if e := must(startNodes(t, 1, db, 1<<30, rules()).all[0].Explain(ctx, "b", "a")); e.Points != 3 {
			t.Errorf("%+v", e)
		}
	})
}

func TestMemoryAndBoardsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const memory = 100_000
		db, ctx := storetest.Open(t, storetest.Pebble(t)), t.Context()
		s := startNodes(t, 1, db, memory, rules(func(s *Settings) { s.HeatBoards = 2 })).all[0]
		must(s.Put(ctx, "small", "cold", Item{PublishedAt: time.Now()}))
		must(s.Put(ctx, "large", "hot", Item{PublishedAt: time.Now()}))
		must(s.Interact(ctx, "large", likes("hot", "u", 0, 10)))
		var err error
		for i := 0; err == nil; i++ {
			_, err = s.Put(ctx, "large", fmt.Sprint(i), Item{PublishedAt: time.Now()})
		}
		if !strings.Contains(err.Error(), "--heat-memory") {
			t.Error(err)
		}
		pass(10 * tick)
		if used := s.bytes.Load(); used > memory*shedAt/100+1000 || used < memory/2 {
			t.Errorf("%d bytes are in use", used)
		}
		must(s.Explain(ctx, "large", "hot"))
		must(s.Explain(ctx, "small", "cold"))
		must(s.Page(ctx, "third", Top, 1, ""))
		if _, err := s.Put(ctx, "third", "a", Item{PublishedAt: time.Now()}); code(err) != proto.CodeLimit {
			t.Errorf("a third board: %v", err)
		}
	})
}

func TestAnEmptyBoardLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := storetest.Open(t, storetest.Pebble(t))
		s := startNodes(t, 1, db, 1<<30, rules(func(s *Settings) { s.HeatIdle = 3 * tick })).all[0]
		must(s.Put(t.Context(), "b", "a", Item{PublishedAt: time.Now()}))
		pass(10 * tick)
		if rows := must(db.Walk(t.Context(), store.Boards, store.Page{Limit: 10}, store.Latest)); len(rows) > 0 || len(s.held()) > 0 {
			t.Errorf("rows are left: %v", rows)
		}
	})
}
