package feed

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	// A record takes no further submissions past these sizes.
	recordChanges = 2000
	recordBytes   = 2 << 20
	// maxWaiting bounds the submissions that wait for the journal.
	maxWaiting  = 4096
	commitTries = 20
	// journalLife is how long a record stays. A node that is further behind starts afresh.
	journalLife = 10 * time.Minute
)

// submission is one call's changes.
type submission struct {
	changes []*change
	size    int
	gone    <-chan struct{} // closed once the caller has left

	done    chan struct{} // closed once the results are set
	receipt Receipt
	err     error
}

func (f *Feed) serveCommit(ctx context.Context, _ string, req []byte) ([]byte, error) {
	if f.commits.len() >= maxWaiting {
		return nil, proto.Errorf(proto.CodeOverloaded, "%d posts and follows are waiting for the store", maxWaiting).After(time.Second)
	}
	changes, err := decodeChanges(req)
	if err != nil {
		return nil, err
	}
	s := &submission{changes: changes, size: len(req), gone: ctx.Done(), done: make(chan struct{})}
	if !f.commits.add(s) {
		return nil, errStopped()
	}
	select {
	case <-s.done:
		return putBool(putUint(nil, s.receipt.ID), s.receipt.Duplicate), s.err
	case <-ctx.Done():
		return nil, errStopped()
	}
}

// commitAll lets submissions that arrived together share a record.
func (f *Feed) commitAll(waiting []*submission) {
	for len(waiting) > 0 {
		var group []*submission
		for count, size := 0, 0; len(waiting) > 0 && count < recordChanges && size < recordBytes; waiting = waiting[1:] {
			select {
			case <-waiting[0].gone:
			default:
				group, count, size = append(group, waiting[0]), count+len(waiting[0].changes), size+waiting[0].size
			}
		}
		err := f.commit(f.life, group)
		for _, s := range group {
			if err != nil {
				s.err = err
			}
			close(s.done)
		}
	}
}

// commit appends a record and applies it. Inserting the next number fails if
// another node got there first, so each record is planned on all before it.
func (f *Feed) commit(ctx context.Context, group []*submission) error {
	for try := range commitTries {
		began := time.Now()
		if err := f.finishJournal(ctx); err != nil {
			return err
		}
		p := newPlan(f, f.known.position())
		if err := p.admit(ctx, group); err != nil {
			return err
		}
		if len(p.changes) == 0 {
			// What made the changes needless may be in a record that is still being applied.
			return f.finishJournal(ctx)
		}
		row := store.Row{Key: recordKey(p.seq), Value: numbers(uint64(p.last)), Body: encodeChanges(p.changes)}
		refused, err := f.db.Write(ctx, store.FeedJournal, []store.Op{store.Insert(row)}, f.stepDurability())
		switch {
		case err != nil:
			return err
		case len(refused) > 0:
			f.rest(rand.N(time.Duration(try+1) * 5 * time.Millisecond))
			continue
		case time.Since(began) > journalLife/4:
			return unavailable("the node was paused for so long that the change may not have been stored")
		}
		if err := f.apply(ctx, p); err != nil {
			return err
		}
		f.nudges.add(struct{}{})
		return f.sync(ctx)
	}
	return unavailable("other nodes keep getting to the journal first")
}

// stepDurability is for a commit's steps before the last. The embedded store
// has one log, so there the last step's sync covers them.
func (f *Feed) stepDurability() store.Durability {
	if f.cfg.Shared {
		return store.Synced
	}
	return store.Unsynced
}

// apply writes a record's rows, and then lets readers see it. Any number of
// nodes may do so, however late: each row only ever moves forward.
func (f *Feed) apply(ctx context.Context, p *plan) error {
	if err := f.write(ctx, store.Feeds, p.ops(), f.stepDurability()); err != nil {
		return err
	}
	mark := store.Raise(store.Row{Key: appliedKey, Value: numbers(p.seq, uint64(p.last))})
	return f.write(ctx, store.FeedJournal, []store.Op{mark}, store.Synced)
}

// finishJournal catches up, and applies the last record if its writer has not.
func (f *Feed) finishJournal(ctx context.Context) error {
	if err := f.sync(ctx); err != nil {
		return err
	}
	seq := f.known.unapplied()
	if seq == 0 {
		return nil
	}
	rows, err := f.db.Get(ctx, store.FeedJournal, []store.Key{recordKey(seq)}, store.Settled)
	if err != nil || rows[0] == nil {
		return err
	}
	rec, err := decodeRecord(rows[0])
	if err != nil {
		return err
	}
	p := newPlan(f, position{})
	if err := p.redo(ctx, rec); err != nil {
		return err
	}
	if err := f.apply(ctx, p); err != nil {
		return err
	}
	return f.sync(ctx)
}

// recover covers for a lost nudge, and for a writer that died halfway.
func (f *Feed) recover(ctx context.Context) error {
	before := f.known.unapplied()
	if err := f.sync(ctx); err != nil || before == 0 || before != f.known.unapplied() {
		return err
	}
	return f.finishJournal(ctx)
}

func (f *Feed) nudgeAll([]struct{}) {
	if f.cfg.Shared {
		ctx, cancel := context.WithTimeout(f.life, tick/4)
		defer cancel()
		_ = f.cfg.Cluster.Broadcast(ctx, nudgeCall, nil) // a node that misses it looks by itself
	}
}

// serveNudge does not wait, so that a slow node holds up no other's nudges.
func (f *Feed) serveNudge(context.Context, string, []byte) ([]byte, error) {
	if f.live.count.Load() > 0 {
		f.syncs.add(make(chan error, 1))
	}
	return nil, nil
}
