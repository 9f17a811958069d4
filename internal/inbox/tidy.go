package inbox

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	tidyEvery = time.Minute
	// tidyRows bounds what one pass removes, so that it meets the store's deadline.
	tidyRows = 4000

	// A sweep tidies the inboxes that nobody touches, and sets their alarms.
	sweepFirst = 5 * time.Second
	sweepEvery = time.Hour
	sweepPage  = 200
)

// tidy removes the rows that no device needs.
func (b *box) tidy() {
	if b.log == nil || now() < b.log.tidyAt {
		return
	}
	err := b.withLog(func(l *log) error {
		at, before := now(), l.floor
		l.tidyAt = at + micros(tidyEvery)
		gone := l.prune(at, at-micros(max(keepFor, b.cfg.DedupeWindow)))
		if len(gone) >= tidyRows {
			l.tidyAt = at
		}
		var ops []store.Op
		for _, row := range gone {
			if row > l.floor.seq {
				ops = append(ops, store.Delete(store.Key{Part: b.user, Sort: messagesSort(row)}))
			}
		}
		if l.floor != before || l.litter {
			l.litter = false
			// The floor is all that is left of those rows' seqs, so it goes first.
			if _, err := b.cfg.Store.Write(context.Background(), store.Inboxes, []store.Op{l.floor.op(b.user)}, store.Synced); err != nil {
				return err
			}
			ops = append(ops, store.DeleteRange(b.user, messagesRow, messagesSort(l.floor.seq+1)))
		}
		_, err := b.cfg.Store.Write(context.Background(), store.Inboxes, ops, store.Unsynced)
		return err
	})
	if err != nil {
		b.cfg.Log.Debug("tidying an inbox", "error", err)
	}
}

// prune forgets the rows from before old that are of no more use, and lists them.
func (l *log) prune(now, old uint64) (gone []uint64) {
	lowest, spare, spareBytes := l.highest, l.limits.InboxMessages, l.limits.InboxBytes
	for _, seq := range l.devices {
		lowest = min(lowest, seq)
	}
	for i := l.above(lowest); i < len(l.entries); i++ {
		if e := &l.entries[i]; l.live(e, now) {
			spare, spareBytes = spare-1, spareBytes-e.size
		}
	}
	// A device that is behind the others keeps messages only while the inbox has room.
	needed := func(e entry) bool {
		return l.live(&e, now) && e.seq > lowest && (e.seq > l.highest || spare >= 0 && spareBytes >= 0)
	}
	kept, rest := l.entries[:0], l.entries
	for len(rest) > 0 && len(gone) < tidyRows {
		size := 1
		for size < len(rest) && rest[size].row == rest[0].row {
			size++
		}
		row := rest[:size]
		if row[size-1].n > old {
			break
		}
		atStart := len(kept) == 0 && !slices.ContainsFunc(row, needed)
		if rest = rest[size:]; !atStart && slices.ContainsFunc(row, func(e entry) bool { return !e.replaced }) {
			kept = append(kept, row...)
			continue
		}
		gone = append(gone, row[0].row)
		for i := range row {
			e := &row[i]
			l.unindex(e)
			if atStart {
				l.pass(e, lowest, now)
			}
			if l.live(e, now) && e.seq > lowest {
				spare, spareBytes = spare+1, spareBytes+e.size
			}
		}
	}
	if len(gone) > 0 {
		l.entries = slices.Concat(kept, rest)
	}
	return gone
}

func (l *log) unindex(e *entry) {
	if l.keys[e.key] == e.seq {
		delete(l.keys, e.key)
	}
	if l.ids[e.id] == e.n {
		delete(l.ids, e.id)
	}
}

// pass moves the floor over e.
func (l *log) pass(e *entry, lowest, now uint64) {
	f := &l.floor
	if e.seq > f.seq+1 {
		f.vague = e.seq - 1
	}
	switch f.position = e.position; {
	case e.replaced:
		f.vague = e.seq
	case e.seq <= lowest:
	case l.live(e, now):
		f.lost, f.reason = e.seq, proto.Evicted
	default:
		f.lost, f.reason = e.seq, proto.Expired
	}
}

func (s *Service) sweepUntilClosed() {
	for s.rest(sweepFirst) {
		if err := s.sweep(); err != nil {
			s.cfg.Log.Debug("sweeping the inboxes", "error", err)
			continue
		}
		select {
		case <-s.life.Done():
		case <-s.moved:
		case <-time.After(sweepEvery):
		}
	}
}

// sweep visits this node's users who have messages, for a tenth of the time at most.
func (s *Service) sweep() error {
	for page := (store.Page{Limit: sweepPage, NoBody: true}); ; {
		began := time.Now()
		rows, err := s.cfg.Store.Walk(s.life, store.Inboxes, page, store.Stale)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if !strings.HasPrefix(row.Sort, messagesRow) {
				page.After = &row.Key
				continue
			}
			past := store.Key{Part: row.Part, Sort: pastMessages}
			if (page.After == nil || *page.After != past) && s.owns(row.Part) {
				// One damaged inbox must not keep the sweep from the rest.
				if err := s.do(s.life, row.Part, (*box).visit); err != nil && proto.AsError(err).RetryAfter > 0 {
					return err
				}
			}
			page.After = &past
		}
		if len(rows) < sweepPage || !s.rest(9*time.Since(began)) {
			return nil
		}
	}
}

func (b *box) visit() error {
	err := b.withLog(func(*log) error { return nil })
	for b.log != nil && now() >= b.log.tidyAt {
		b.tidy()
	}
	return err
}

// rest waits for d, and reports whether the Service is still open.
func (s *Service) rest(d time.Duration) bool {
	select {
	case <-s.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}
