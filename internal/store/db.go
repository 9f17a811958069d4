package store

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	retryAfter = time.Second
	probeEvery = 250 * time.Millisecond
)

// backend is a database. Its arguments have been checked, and the ops of one
// write may overlap, because they come from several callers.
type backend interface {
	get(ctx context.Context, t Table, keys []Key, from Freshness) ([]*Row, error)
	scan(ctx context.Context, t Table, r Range, from Freshness) ([]Row, error)
	walk(ctx context.Context, t Table, p Page, from Freshness) ([]Row, error)
	write(ctx context.Context, t Table, ops []Op, d Durability) (refused []int, err error)
	index(ctx context.Context) error
	// writers is how many writes to one table are worth having in progress.
	writers() int
	// stalled says, without waiting, why a write would not finish.
	stalled() error
	// room says why no new data is taken.
	room() error
	close() error
}

// DB is an open Store. It gives either back end its deadlines, its bound on
// calls and its group commit, and refuses calls at once while it is down.
type DB struct {
	backend backend
	timeout time.Duration
	limit   int64
	log     *slog.Logger
	queues  map[Table]*[2]writeQueue // by Durability

	calls    atomic.Int64  // in progress
	answered atomic.Uint64 // calls that the back end has finished
	failed   atomic.Uint64
	down     atomic.Bool

	mu      sync.RWMutex // orders running.Add before Close
	closed  chan struct{}
	running sync.WaitGroup
}

var _ Store = (*DB)(nil)

func newDB(b backend, c Config) *DB {
	db := &DB{
		backend: b, timeout: c.StoreTimeout, limit: int64(c.StoreCalls), log: c.Log,
		queues: map[Table]*[2]writeQueue{}, closed: make(chan struct{}),
	}
	for _, t := range Tables {
		db.queues[t] = new([2]writeQueue)
	}
	return db
}

// Get implements Store.
func (db *DB) Get(ctx context.Context, t Table, keys []Key, from Freshness) ([]*Row, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	return read(ctx, db, t, from, func(ctx context.Context) ([]*Row, error) { return db.backend.get(ctx, t, keys, from) })
}

// Scan implements Store.
func (db *DB) Scan(ctx context.Context, t Table, r Range, from Freshness) ([]Row, error) {
	if r.Limit <= 0 || len(r.Parts) > MaxParts {
		return nil, proto.Errorf(proto.CodeInternal, "a scan needs a limit, and at most %d partitions", MaxParts)
	}
	if len(r.Parts) == 0 || r.To != "" && r.From >= r.To {
		return nil, nil
	}
	r.Parts = slices.Compact(slices.Sorted(slices.Values(r.Parts)))
	return read(ctx, db, t, from, func(ctx context.Context) ([]Row, error) { return db.backend.scan(ctx, t, r, from) })
}

// Walk implements Store.
func (db *DB) Walk(ctx context.Context, t Table, p Page, from Freshness) ([]Row, error) {
	if p.Limit <= 0 {
		return nil, proto.Errorf(proto.CodeInternal, "a walk needs a limit")
	}
	return read(ctx, db, t, from, func(ctx context.Context) ([]Row, error) { return db.backend.walk(ctx, t, p, from) })
}

// read ignores ctx once it has begun: MongoDB's driver drops the connection of
// a cancelled call, so a wave of impatient callers would become a wave of dials.
func read[T any](ctx context.Context, db *DB, t Table, from Freshness, call func(context.Context) (T, error)) (result T, err error) {
	if err := db.enter(ctx, t); err != nil {
		return result, err
	}
	defer db.leave()
	// Pebble shows a write before it is synced, and one that is stuck may never be.
	if from == Settled && db.queues[t][Synced].overdue.Load() > 0 {
		return result, cmp.Or[error](db.backend.stalled(), unavailable("the store is not answering"))
	}
	err = db.attempt(func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}

func (db *DB) enter(ctx context.Context, t Table) error {
	db.mu.RLock()
	defer db.mu.RUnlock()
	switch {
	case db.queues[t] == nil:
		return proto.Errorf(proto.CodeInternal, "the store has no table %q", t)
	case db.isClosed():
		return unavailable("the store is closed")
	case ctx.Err() != nil:
		return errCancelled()
	case db.down.Load():
		db.failed.Add(1)
		return unavailable("the store is not answering")
	}
	if db.calls.Add(1) > db.limit {
		db.calls.Add(-1)
		db.failed.Add(1)
		return proto.Errorf(proto.CodeOverloaded, "the store has %d calls in progress (--store-calls)", db.limit).After(retryAfter / 10)
	}
	db.running.Add(1)
	return nil
}

func (db *DB) leave() {
	db.calls.Add(-1)
	db.running.Done()
}

// attempt runs one call to the back end. If it fails and no other has succeeded
// meanwhile, the store counts as down until a probe gets through.
func (db *DB) attempt(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), db.timeout)
	defer cancel()
	before := db.answered.Load()
	err := call(ctx)
	if err == nil {
		db.answered.Add(1)
		return nil
	}
	db.failed.Add(1)
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		return refusal
	}
	if db.answered.Load() == before && db.down.CompareAndSwap(false, true) {
		db.log.Error("the store is not answering", "error", err)
		db.running.Go(db.probe)
	}
	return unavailable("the store is not answering")
}

func (db *DB) probe() {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), db.timeout)
		_, err := db.backend.get(ctx, Meta, []Key{formatKey}, Latest)
		cancel()
		if err == nil {
			db.down.Store(false)
			db.log.Info("the store is answering again")
			return
		}
		select {
		case <-db.closed:
			return
		case <-time.After(probeEvery):
		}
	}
}

func (db *DB) isClosed() bool {
	select {
	case <-db.closed:
		return true
	default:
		return false
	}
}

// Close implements Store. It gives up on writes that are waiting for disk space.
func (db *DB) Close() error {
	db.mu.Lock()
	if db.isClosed() {
		db.mu.Unlock()
		return nil
	}
	close(db.closed)
	db.mu.Unlock()
	done := make(chan error, 1)
	go func() {
		db.running.Wait()
		done <- db.backend.close()
	}()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(db.timeout):
			if err := db.backend.stalled(); err != nil {
				return err
			}
		}
	}
}

func unavailable(format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeUnavailable, format, args...).After(retryAfter)
}

func errCancelled() error { return unavailable("the call was cancelled") }
