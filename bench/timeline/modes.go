package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/store"
)

// counting counts a store's traffic. A key that is asked for counts as a row read, found or not.
type counting struct {
	store.Store
	calls, read, written atomic.Int64
}

func (c *counting) Get(ctx context.Context, t store.Table, keys []store.Key, from store.Freshness) ([]*store.Row, error) {
	c.calls.Add(1)
	c.read.Add(int64(len(keys)))
	return c.Store.Get(ctx, t, keys, from)
}

func (c *counting) Scan(ctx context.Context, t store.Table, r store.Range, from store.Freshness) ([]store.Row, error) {
	rows, err := c.Store.Scan(ctx, t, r, from)
	c.calls.Add(1)
	c.read.Add(int64(len(rows)))
	return rows, err
}

func (c *counting) Write(ctx context.Context, t store.Table, ops []store.Op, d store.Durability) ([]int, error) {
	c.written.Add(int64(len(ops)))
	return c.Store.Write(ctx, t, ops, d)
}

// per gives the counts since it was last called, divided by n.
func (c *counting) per(n int) (calls, read, written float64) {
	take := func(count *atomic.Int64) float64 { return float64(count.Swap(0)) / float64(n) }
	return take(&c.calls), take(&c.read), take(&c.written)
}

// modes has a fifth of the users read, then everybody post once, and then some of the readers return.
func (o *options) modes(ctx context.Context) error {
	fmt.Println("| Mode | Rows written to save a timeline | Rows written a post | Rows read a post | Calls a first page | Rows read a first page | MB stored |\n|---|--:|--:|--:|--:|--:|--:|")
	for _, mode := range []feed.Mode{feed.Pull, feed.Hybrid, feed.Push} {
		if err := withStore(ctx, "", "", func(db store.Store) error { return o.mode(ctx, &counting{Store: db}, mode) }); err != nil {
			return err
		}
	}
	return nil
}

func (o *options) mode(ctx context.Context, db *counting, mode feed.Mode) error {
	active, cfg := o.users/5, feedConfig(db, mode)
	cfg.FeedThreshold = active / 10
	var saving, postRead, postWritten float64
	err := withFeed(cfg, func(f *feed.Feed) error {
		err := errors.Join(f.Import(ctx, "", edgesOf(0, o.users, o.users)), postRange(ctx, f, 0, o.users, o.users), f.Settle(ctx))
		db.per(1)
		for n := 0; n < 3*active && err == nil; n++ { // three reads make a heavy reader
			_, err = f.Timeline(ctx, userName(n/3), feed.Query{})
			err = errors.Join(err, f.Settle(ctx))
		}
		_, _, saving = db.per(active)
		err = errors.Join(err, postRange(ctx, f, o.users, 2*o.users, o.users), f.Settle(ctx), f.Settle(ctx))
		_, postRead, postWritten = db.per(o.users)
		return err
	})
	const sample = 100
	for user := 0; user < sample && err == nil; user++ { // each on a node with nothing cached
		err = withFeed(cfg, func(f *feed.Feed) error {
			calls, read := db.calls.Load(), db.read.Load()
			err := f.Settle(ctx) // starting is not counted
			db.calls.Store(calls)
			db.read.Store(read)
			page, errPage := f.Timeline(ctx, userName(user), feed.Query{})
			return errors.Join(err, errPage, full(len(page.Posts)))
		})
	}
	calls, read, _ := db.per(sample)
	size := 0
	for _, table := range []store.Table{store.Feeds, store.Timelines} {
		err = errors.Join(err, store.Each(ctx, db, table, store.Page{Limit: 1000}, store.Latest, func(row store.Row) error {
			size += len(row.Part) + len(row.Sort) + len(row.Value) + len(row.Body)
			return nil
		}))
	}
	fmt.Printf("| %s | %.0f | %.1f | %.1f | %.1f | %.0f | %.1f |\n", mode, saving, postWritten, postRead, calls, read, float64(size)/1e6)
	return err
}
