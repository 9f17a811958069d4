package feed

import (
	"context"

	"github.com/buzz/buzz/internal/store"
)

// A shared store has an index of the latest posts, a row for each batch of
// fan-out. A node that starts from it merges most first pages without asking
// for the head of each author. The index only saves work, so it may have holes.
const (
	latestPart     = "r"
	maxLatestBytes = 1 << 20
	// A node that starts reads at most this many rows of the index, and records that it lacks.
	maxLatestRows    = 8192
	maxLatestRecords = 32 * recordsAtOnce
)

// latest is every id above from, by box.
type latest struct {
	from  ID
	boxes map[string][]ID
	count int
}

// appendLatest adds a record's posts to the body of a row.
func appendLatest(body []byte, rec record) []byte {
	for _, c := range rec.changes {
		if c.kind == posted {
			for _, name := range c.boxes() {
				body = putUint(putText(body, name), c.ID)
			}
		}
	}
	return body
}

// extend takes in a body that has every id from above from up to l.from.
func (l *latest) extend(body []byte, from ID) error {
	r := fields{rest: body}
	for len(r.rest) > 0 {
		name := r.text()
		l.boxes[name], l.count = append(l.boxes[name], ID(r.uint())), l.count+1
	}
	l.from = min(l.from, from)
	return r.err
}

// saveLatest stores the posts of the records above after, up to upto.
func (f *Feed) saveLatest(ctx context.Context, after, upto position, body []byte) error {
	if !f.cfg.Shared || len(body) > maxLatestBytes {
		return nil
	}
	row := store.Row{
		Key: store.Key{Part: latestPart, Sort: sortable(upto.seq)}, Value: numbers(after.seq, uint64(after.last)),
		Body: body, Expires: f.now().Add(f.cfg.FeedIdle),
	}
	return f.write(ctx, store.Timelines, []store.Op{store.Put(row)}, store.Unsynced)
}

// loadLatest reads back from at: through the journal as far as fan-out has come, and then through the index.
func (f *Feed) loadLatest(ctx context.Context, at, fanned position) (latest, error) {
	none, l := latest{from: at.last}, latest{from: at.last, boxes: map[string][]ID{}}
	if !f.cfg.Shared || at.seq > fanned.seq+maxLatestRecords {
		return none, nil
	}
	for seq := fanned.seq; seq < at.seq; {
		records, err := f.recordsAfter(ctx, seq, at.seq)
		if err != nil || len(records) == 0 {
			return none, err
		}
		for _, rec := range records {
			if seq = rec.seq; l.extend(appendLatest(nil, rec), fanned.last) != nil || l.count > 2*recentBoxes {
				return none, nil
			}
		}
	}
	r := store.Range{Parts: []string{latestPart}, Reverse: true, Limit: 4}
	for covered, read := fanned.seq, 0; covered > 0 && read < maxLatestRows; r.Limit = min(2*r.Limit, rowsAtOnce) {
		r.To = sortable(covered + 1)
		rows, err := f.db.Scan(ctx, store.Timelines, r, store.Latest)
		if err != nil || len(rows) == 0 {
			return l, err
		}
		for _, row := range rows {
			if number(row.Sort, 0) < covered || l.count >= recentBoxes {
				return l, nil
			}
			after := positionOf(&row)
			if err := l.extend(row.Body, after.last); err != nil {
				return none, err
			}
			covered, read = min(covered, after.seq), read+1
		}
	}
	return l, nil
}
