package feed

import (
	"context"

	"github.com/buzz/buzz/internal/store"
)

// gatherer lets concurrent readers share a query, since a query costs a shared
// store as much as dozens of rows do. Each reader's query begins after it asked.
type gatherer struct{ serial[*wanted] }

type wanted struct {
	keys []store.Key

	done chan struct{} // closed once the results are set
	rows []*store.Row
	err  error
}

// gather reads the rows of keys from the feeds table. Callers may get the same row, and must not change it.
func (f *Feed) gather(ctx context.Context, g *gatherer, keys []store.Key) ([]*store.Row, error) {
	if !f.cfg.Shared || len(keys) == 0 {
		return get(ctx, f.db, keys, itself)
	}
	w := &wanted{keys: keys, done: make(chan struct{})}
	if !g.add(w) {
		return nil, errStopped()
	}
	select {
	case <-w.done:
		return w.rows, w.err
	case <-ctx.Done():
		return nil, errStopped()
	}
}

func (f *Feed) gatherAll(waiting []*wanted) {
	var keys []store.Key
	for _, w := range waiting {
		keys = append(keys, w.keys...)
	}
	rows, err := get(f.life, f.db, keys, itself)
	for _, w := range waiting {
		if w.err = err; err == nil {
			w.rows, rows = rows[:len(w.keys)], rows[len(w.keys):]
		}
		close(w.done)
	}
}

func itself(k store.Key) store.Key { return k }
