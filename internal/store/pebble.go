package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	memTableSize = 8 << 20
	// seekFrom is how many keys are worth opening an iterator for.
	seekFrom = 4
)

// embedded is the Pebble back end.
type embedded struct {
	db   *pebble.DB
	lock *pebble.Lock
	disk *disk
	log  *slog.Logger
	// writing makes a table's conditions and writes one step.
	writing map[Table]*sync.Mutex

	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

func openPebble(c Config) (*embedded, error) {
	e := &embedded{disk: &disk{FS: vfs.Default, dir: c.Dir, log: c.Log}, log: c.Log, writing: map[Table]*sync.Mutex{}}
	if c.Dir == "" {
		e.disk.FS = vfs.NewMem()
	}
	err := e.disk.MkdirAll(c.Dir, 0o700)
	if err != nil {
		return nil, fmt.Errorf("the store's directory: %w", err)
	}
	if e.lock, err = pebble.LockDirectory(c.Dir, e.disk); err != nil {
		if _, creating := errors.AsType[*fs.PathError](err); creating {
			return nil, fmt.Errorf("the store's directory: %w", err)
		}
		return nil, fmt.Errorf("%s is in use by another buzz: give each node its own --data (%w)", c.Dir, err)
	}
	options := &pebble.Options{
		FS: e.disk, Lock: e.lock, Logger: pebbleLog{c.Log}, CacheSize: c.Cache, MemTableSize: memTableSize,
		// Named, so that a newer Pebble does not change what is on disk.
		FormatMajorVersion: pebble.FormatTableFormatV6,
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	if e.db, err = pebble.Open(c.Dir, options); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the store in %s: %w", c.Dir, err), e.lock.Close())
	}
	e.disk.patient.Store(true)
	for _, t := range Tables {
		e.writing[t] = new(sync.Mutex)
	}
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.sweeping.Go(func() { e.sweepUntil(ctx) })
	return e, nil
}

func (e *embedded) index(context.Context) error { return nil }

func (e *embedded) writers() int { return 1 }

func (e *embedded) stalled() error { return e.disk.stalled() }

func (e *embedded) room() error { return e.disk.room() }

func (e *embedded) close() error {
	e.stop()
	e.sweeping.Wait()
	return errors.Join(e.db.Close(), e.lock.Close())
}

func (e *embedded) get(_ context.Context, t Table, keys []Key, _ Freshness) ([]*Row, error) {
	find := func(key []byte) (*Row, error) { return lookUp(e.db, key, false) }
	// One partition's rows are neighbours, so an iterator saves going down through the levels for each.
	if len(keys) >= seekFrom && !slices.ContainsFunc(keys, func(k Key) bool { return k.Part != keys[0].Part }) {
		it, err := e.db.NewIter(nil)
		if err != nil {
			return nil, err
		}
		defer it.Close() // its errors have come from seek
		it.SetBounds(bounds(t, keys[0].Part, "", ""))
		find = func(key []byte) (*Row, error) { return seek(it, key) }
	}
	rows, now := make([]*Row, len(keys)), time.Now()
	var key []byte
	for i, k := range keys {
		key = appendKey(key[:0], t, k)
		row, err := find(key)
		if err != nil {
			return nil, err
		}
		if row != nil && !row.expired(now) {
			row.Key, rows[i] = k, row
		}
	}
	return rows, nil
}

// lookUp gives the row under key, expired or not, or nil.
func lookUp(r pebble.Reader, key []byte, noBody bool) (*Row, error) {
	value, closer, err := r.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closer.Close()
	row, err := parseValue(value)
	row.detach(noBody)
	return &row, err
}

func seek(it *pebble.Iterator, key []byte) (*Row, error) {
	if !it.SeekGE(key) || !bytes.Equal(it.Key(), key) {
		return nil, it.Error()
	}
	row, err := rowAt(it)
	row.detach(false)
	return &row, err
}

func (e *embedded) scan(_ context.Context, t Table, r Range, _ Freshness) (rows []Row, err error) {
	it, err := e.db.NewIter(nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, it.Close()) }()
	for _, part := range r.Parts {
		it.SetBounds(bounds(t, part, r.From, r.To))
		more, err := collect(it, t, r.Reverse, r.Limit, r.NoBody)
		if err != nil {
			return nil, err
		}
		if rows = merge(rows, more, r.Reverse, r.Limit); len(rows) < r.Limit {
			continue
		}
		// Later partitions matter only where they beat the last row so far.
		if last := rows[len(rows)-1].Sort; r.Reverse {
			r.From = last
		} else {
			r.To = Next(last)
		}
	}
	return rows, nil
}

func merge(a, b []Row, reverse bool, limit int) []Row {
	if len(a) == 0 {
		return b
	}
	rows := make([]Row, min(limit, len(a)+len(b)))
	for i := range rows {
		if len(b) == 0 || len(a) > 0 && a[0].Sort < b[0].Sort != reverse {
			rows[i], a = a[0], a[1:]
		} else {
			rows[i], b = b[0], b[1:]
		}
	}
	return rows
}

func (e *embedded) walk(_ context.Context, t Table, p Page, _ Freshness) ([]Row, error) {
	lower := tablePrefix(t)
	if p.After != nil {
		lower = appendKey(nil, t, Key{p.After.Part, Next(p.After.Sort)})
	}
	it, err := e.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: tableEnd(t)})
	if err != nil {
		return nil, err
	}
	rows, err := collect(it, t, false, p.Limit, p.NoBody)
	return rows, errors.Join(err, it.Close())
}

func collect(it *pebble.Iterator, t Table, reverse bool, limit int, noBody bool) (rows []Row, err error) {
	first, next, now := it.First, it.Next, time.Now()
	if reverse {
		first, next = it.Last, it.Prev
	}
	for ok := first(); ok && len(rows) < limit; ok = next() {
		row, err := rowAt(it)
		if err != nil {
			return nil, err
		}
		if row.expired(now) {
			continue
		}
		if row.Key, err = parseKey(t, it.Key()); err != nil {
			return nil, err
		}
		row.detach(noBody)
		rows = append(rows, row)
	}
	return rows, it.Error()
}

func rowAt(it *pebble.Iterator) (Row, error) {
	value, err := it.ValueAndErr()
	if err != nil {
		return Row{}, err
	}
	return parseValue(value)
}

type pebbleLog struct{ log *slog.Logger }

func (l pebbleLog) Infof(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }

func (l pebbleLog) Errorf(format string, args ...any) {
	l.log.Error("the store reports an error", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when going on could damage the data.
func (l pebbleLog) Fatalf(format string, args ...any) {
	l.log.Error("the store has failed", "error", fmt.Sprintf(format, args...))
	os.Exit(1)
}
