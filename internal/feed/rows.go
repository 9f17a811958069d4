package feed

import (
	"context"
	"slices"

	"github.com/buzz/buzz/internal/store"
)

// rowsAtOnce keeps each call to the store well within its deadline.
const rowsAtOnce = 1000

func (f *Feed) write(ctx context.Context, t store.Table, ops []store.Op, d store.Durability) error {
	for some := range slices.Chunk(ops, rowsAtOnce) {
		if _, err := f.db.Write(ctx, t, some, d); err != nil {
			return err
		}
	}
	return nil
}

// get reads the row of each item from the feeds table.
func get[T any](ctx context.Context, db store.Store, items []T, key func(T) store.Key) ([]*store.Row, error) {
	rows := make([]*store.Row, 0, len(items))
	for some := range slices.Chunk(items, rowsAtOnce) {
		keys := make([]store.Key, len(some))
		for i, item := range some {
			keys[i] = key(item)
		}
		found, err := db.Get(ctx, store.Feeds, keys, store.Latest)
		if err != nil {
			return nil, err
		}
		rows = append(rows, found...)
	}
	return rows, nil
}

// eachPage goes through a partition in order, while visit wants more.
func (f *Feed) eachPage(ctx context.Context, t store.Table, part string, visit func([]store.Row) (more bool, err error)) error {
	for r := (store.Range{Parts: []string{part}, Limit: rowsAtOnce, NoBody: true}); ; {
		rows, err := f.db.Scan(ctx, t, r, store.Latest)
		if err != nil {
			return err
		}
		if more, err := visit(rows); err != nil || !more || len(rows) < r.Limit {
			return err
		}
		r.From = store.Next(rows[len(rows)-1].Sort)
	}
}

// newestFirst selects the ids that are above after and below before.
func newestFirst(after, before ID, limit int, parts ...string) store.Range {
	return store.Range{Parts: parts, From: sortable(after + 1), To: sortable(before), Reverse: true, Limit: limit, NoBody: true}
}

func idOf(row *store.Row) ID { return ID(number(row.Sort, 0)) }

func idsOf(rows []store.Row) []ID {
	ids := make([]ID, len(rows))
	for i := range rows {
		ids[i] = idOf(&rows[i])
	}
	return ids
}

// decodePost gives nil for a post that is missing or deleted.
func decodePost(row *store.Row) (*Post, error) {
	if row == nil || !slices.Equal(row.Value, postLive) {
		return nil, nil
	}
	c, err := decodeChange(row.Body)
	if err != nil {
		return nil, err
	}
	return &c.Post, nil
}

func decodeRecord(row *store.Row) (record, error) {
	changes, err := decodeChanges(row.Body)
	return record{position{number(row.Sort, 0), ID(number(row.Value, 0))}, changes}, err
}
