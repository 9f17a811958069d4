package store

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

// A group takes no further writes once it has this many ops or bytes.
const (
	groupOps   = 2000
	groupBytes = 4 << 20
)

// writeQueue gathers the writes that arrive while earlier ones are being
// committed, so that they share one sync or one round trip.
type writeQueue struct {
	mu      sync.Mutex
	waiting []*write
	writers int
	// overdue counts the writes that are past their deadline, and may yet happen.
	overdue atomic.Int32
}

type write struct {
	ops       []Op
	bytes     int
	abandoned atomic.Bool // the caller has left
	ended     atomic.Bool // by the deadline or by the commit, whichever came first

	done    chan struct{} // closed once the results are set
	refused []int
	err     error
}

// Write implements Store.
func (db *DB) Write(ctx context.Context, t Table, ops []Op, d Durability) ([]int, error) {
	if len(ops) == 0 {
		return nil, nil
	}
	w := &write{ops: slices.Clone(ops), done: make(chan struct{})}
	for i := range ops {
		r := &ops[i].row
		if len(r.Part)+len(r.Sort) > MaxKey || len(r.Value)+len(r.Body) > MaxRow {
			return nil, proto.Errorf(proto.CodeTooLarge, "the store takes keys of up to %d bytes and rows of up to %d", MaxKey, MaxRow)
		}
		w.bytes += ops[i].size()
	}
	if err := db.backend.stalled(); err != nil {
		db.failed.Add(1)
		return nil, err
	}
	if err := db.enter(ctx, t); err != nil {
		return nil, err
	}
	q := &db.queues[t][d]
	if q.add(w, db.backend.writers()) {
		db.running.Go(func() {
			for group := q.take(); group != nil; group = q.take() {
				db.commit(t, group, d)
			}
		})
	}
	return db.await(ctx, q, w)
}

func (db *DB) await(ctx context.Context, q *writeQueue, w *write) ([]int, error) {
	deadline := time.NewTimer(db.timeout)
	defer deadline.Stop()
	defer w.abandoned.Store(true)
	select {
	case <-w.done:
		return w.refused, w.err
	case <-ctx.Done():
		return nil, errCancelled()
	case <-deadline.C:
		if !w.ended.Swap(true) {
			q.overdue.Add(1)
		}
		if err := db.backend.stalled(); err != nil {
			return nil, err
		}
		return nil, unavailable("the store did not answer within %v (--store-timeout)", db.timeout)
	}
}

// add reports whether the caller must start a writer.
func (q *writeQueue) add(w *write, most int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, w)
	if q.writers == most {
		return false
	}
	q.writers++
	return true
}

// take gives a writer its next group, or nil if it must stop.
func (q *writeQueue) take() []*write {
	// Callers that are ready to run get to join. With no idle core they would
	// otherwise each wait for the sync before theirs, and make groups of one.
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.writers--
		return nil
	}
	n := 0
	for ops, bytes := 0, 0; n < len(q.waiting) && ops < groupOps && bytes < groupBytes; n++ {
		ops, bytes = ops+len(q.waiting[n].ops), bytes+q.waiting[n].bytes
	}
	group := q.waiting[:n]
	q.waiting = slices.Clone(q.waiting[n:])
	return group
}

func (db *DB) commit(t Table, group []*write, d Durability) {
	total, full := 0, db.backend.room()
	for _, w := range group {
		if w.abandoned.Load() {
			w.ops = nil
		} else if full != nil && slices.ContainsFunc(w.ops, Op.adds) {
			w.ops, w.err = nil, full
			db.failed.Add(1)
		}
		total += len(w.ops)
	}
	ops := make([]Op, 0, total)
	for _, w := range group {
		ops = append(ops, w.ops...)
	}
	var (
		refused []int
		err     error
	)
	if db.down.Load() {
		err = unavailable("the store is not answering")
	} else if total > 0 {
		err = db.attempt(func(ctx context.Context) (err error) {
			refused, err = db.backend.write(ctx, t, ops, d)
			return err
		})
	}
	first := 0
	for _, w := range group {
		for ; len(refused) > 0 && refused[0] < first+len(w.ops); refused = refused[1:] {
			w.refused = append(w.refused, refused[0]-first)
		}
		first += len(w.ops)
		w.err = cmp.Or(w.err, err)
		if w.ended.Swap(true) {
			db.queues[t][d].overdue.Add(-1)
		}
		db.leave()
		close(w.done)
	}
}
