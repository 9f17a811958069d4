package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// Expired rows are removed by a pass over all tables, which rests between pages.
const (
	sweepEvery = time.Hour
	sweepPage  = 1000
	sweepRest  = 10 * time.Millisecond
)

func (e *embedded) write(_ context.Context, t Table, ops []Op, d Durability) (refused []int, err error) {
	e.writing[t].Lock()
	defer e.writing[t].Unlock()
	var batch *pebble.Batch
	if slices.ContainsFunc(ops, func(o Op) bool { return o.kind != opPut && o.kind != opDelete }) {
		batch = e.db.NewIndexedBatch()
	} else {
		batch = e.db.NewBatch()
	}
	defer batch.Close()
	w := batchWriter{batch: batch, table: t, now: time.Now()}
	for i := range ops {
		if ok, err := w.apply(&ops[i]); err != nil {
			return nil, err
		} else if !ok {
			refused = append(refused, i)
		}
	}
	return refused, batch.Commit(&pebble.WriteOptions{Sync: d == Synced})
}

type batchWriter struct {
	batch      *pebble.Batch
	table      Table
	now        time.Time
	key, value []byte
}

func (w *batchWriter) apply(o *Op) (ok bool, err error) {
	w.key = appendKey(w.key[:0], w.table, o.row.Key)
	switch o.kind {
	case opDelete:
		return true, w.batch.Delete(w.key, nil)
	case opDeleteRange:
		return true, w.deleteRange(o)
	case opInsert, opSwap, opRaise:
		found, err := lookUp(w.batch, w.key, true)
		if err != nil || found != nil && !found.expired(w.now) && !o.replaces(found.Value) {
			return false, err
		}
	}
	w.value = appendValue(w.value[:0], &o.row)
	return true, w.batch.Set(w.key, w.value, nil)
}

func (o *Op) replaces(found []byte) bool {
	if o.kind == opRaise {
		return cmp.Or(cmp.Compare(len(found), len(o.row.Value)), bytes.Compare(found, o.row.Value)) < 0
	}
	return o.kind == opSwap && bytes.Equal(found, o.old)
}

// deleteRange deletes row by row, because every read pays for Pebble's range
// tombstones until they are compacted, and there would be one for each user.
func (w *batchWriter) deleteRange(o *Op) error {
	lower, upper := bounds(w.table, o.row.Part, o.row.Sort, o.to)
	if bytes.Compare(lower, upper) >= 0 {
		return nil
	}
	it, err := w.batch.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	for ok := it.First(); ok && err == nil; ok = it.Next() {
		err = w.batch.Delete(it.Key(), nil)
	}
	return errors.Join(err, it.Close())
}

func (e *embedded) sweepUntil(ctx context.Context) {
	for wait := time.Minute; rest(ctx, wait); wait = sweepEvery {
		if err := e.sweep(ctx); err != nil {
			e.log.Error("removing expired rows", "error", err)
		}
	}
}

func (e *embedded) sweep(ctx context.Context) (err error) {
	for _, t := range Tables {
		for from := tablePrefix(t); from != nil && rest(ctx, sweepRest); {
			if from, err = e.sweepFrom(t, from); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweepFrom removes the expired rows of one page, and says where the next starts.
func (e *embedded) sweepFrom(t Table, from []byte) (next []byte, err error) {
	e.writing[t].Lock()
	defer e.writing[t].Unlock()
	it, err := e.db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: tableEnd(t)})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, it.Close()) }()
	batch, now := e.db.NewBatch(), time.Now()
	defer batch.Close()
	ok := it.First()
	for seen := 0; ok && seen < sweepPage; ok, seen = it.Next(), seen+1 {
		row, err := rowAt(it)
		if err == nil && row.expired(now) {
			err = batch.Delete(it.Key(), nil)
		}
		if err != nil {
			return nil, err
		}
	}
	if ok {
		next = bytes.Clone(it.Key())
	}
	return next, batch.Commit(pebble.NoSync)
}

// rest waits for d, and reports whether ctx is still live.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
