package feed

import (
	"context"

	"github.com/buzz/buzz/internal/store"
)

// recordsAtOnce bounds the memory of one read of the journal.
const recordsAtOnce = 16

// progress is how far posts have been pushed to timelines.
type progress struct {
	position
	// skipped is the last id that was passed over. Timelines begun before it have holes.
	skipped ID
	// needs is the record by which every author who was left out is known to be pulled.
	needs uint64
}

func (p progress) row() store.Row {
	return store.Row{Key: fannedKey, Value: numbers(p.seq, uint64(p.last), uint64(p.skipped), p.needs)}
}

func positionOf(mark *store.Row) position {
	if mark == nil {
		return position{}
	}
	return position{number(mark.Value, 0), ID(number(mark.Value, 1))}
}

// sync returns once this node knows of every change that had been answered when
// it was called. Callers share the reads.
func (f *Feed) sync(ctx context.Context) error {
	done := make(chan error, 1)
	if !f.syncs.add(done) {
		return errStopped()
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errStopped()
	}
}

// current is sync for a reader. Where only this node writes, it knows everything already.
func (f *Feed) current(ctx context.Context) error {
	if !f.cfg.Shared && f.known.begun.Load() {
		return nil
	}
	return f.sync(ctx)
}

func (f *Feed) syncAll(waiting []chan error) {
	var err error
	if !f.known.begun.Load() {
		err = f.begin(f.life)
	}
	for more := true; more && err == nil; {
		more, err = f.readJournal(f.life)
	}
	for _, done := range waiting {
		done <- err
	}
}

// readJournal takes in the next records that have been applied.
func (f *Feed) readJournal(ctx context.Context) (more bool, err error) {
	next := f.known.position().seq + 1
	r := store.Range{Parts: []string{journalPart}, From: sortable(next), Limit: recordsAtOnce}
	rows, err := f.db.Scan(ctx, store.FeedJournal, r, store.Latest)
	if err != nil {
		return false, err
	}
	var (
		applied, newest uint64
		fanned          progress
	)
	for i := range rows {
		switch row := &rows[i]; row.Key {
		case appliedKey:
			applied = max(applied, positionOf(row).seq)
		case fannedKey:
			fanned = progress{positionOf(row), ID(number(row.Value, 2)), number(row.Value, 3)}
		default: // a record is appended only after the one before it has been applied
			newest = number(row.Sort, 0)
			applied = newest - 1
		}
	}
	for i := 0; i < len(rows) && next <= applied && rows[i].Key == recordKey(next); i, next = i+1, next+1 {
		rec, err := decodeRecord(&rows[i])
		if err != nil {
			return false, err
		}
		f.known.take(rec, func() { f.live.take(rec, f.now) })
	}
	f.known.note(fanned, newest)
	if next > applied {
		return len(rows) == r.Limit, nil
	}
	// The record is either gone, or was written behind the scan.
	missing, err := f.db.Get(ctx, store.FeedJournal, []store.Key{recordKey(next)}, store.Latest)
	if err == nil && missing[0] == nil {
		err = f.begin(ctx)
	}
	return true, err
}

// recordsAfter reads some of the records above seq, up to end. It gives none if the first has been trimmed.
func (f *Feed) recordsAfter(ctx context.Context, seq, end uint64) (records []record, err error) {
	r := store.Range{Parts: []string{journalPart}, From: sortable(seq + 1), To: sortable(end + 1), Limit: recordsAtOnce}
	rows, err := f.db.Scan(ctx, store.FeedJournal, r, store.Latest)
	for i := 0; i < len(rows) && rows[i].Key == recordKey(seq+1+uint64(i)); i++ {
		rec, err := decodeRecord(&rows[i])
		if err != nil {
			return nil, err
		}
		records = append(records, rec)
	}
	return records, err
}

// begin starts at the end of the journal, and forgets what was cached.
func (f *Feed) begin(ctx context.Context) error {
	marks, err := f.db.Get(ctx, store.FeedJournal, []store.Key{appliedKey, fannedKey}, store.Latest)
	if err != nil {
		return err
	}
	at := positionOf(marks[0])
	posts, err := f.loadLatest(ctx, at, positionOf(marks[1]))
	if err != nil {
		return err
	}
	celebrities := map[string]bool{}
	err = f.eachPage(ctx, store.Feeds, celebritiesPart, func(rows []store.Row) (bool, error) {
		for _, row := range rows {
			celebrities[row.Sort] = true
		}
		return true, nil
	})
	if err == nil {
		f.known.reset(at, celebrities, posts, f.live.reset)
	}
	return err
}

// trimJournal removes the records that nobody needs any more.
func (f *Feed) trimJournal(ctx context.Context) error {
	fanned, old := f.known.progress().seq, ID(f.now().Add(-journalLife).UnixMicro())
	return f.eachPage(ctx, store.FeedJournal, journalPart, func(rows []store.Row) (bool, error) {
		var ops []store.Op
		for _, row := range rows {
			if row.Sort > sortable(fanned) || ID(number(row.Value, 0)) > old {
				break
			}
			ops = append(ops, store.Delete(row.Key))
		}
		return len(ops) == len(rows), f.write(ctx, store.FeedJournal, ops, store.Unsynced)
	})
}
