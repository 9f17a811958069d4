package feed

import (
	"context"
	"time"

	"github.com/buzz/buzz/internal/store"
)

const (
	// maxRebuilds is how many timelines may wait. Others are pulled, and ask again.
	maxRebuilds = 1024
	// heavyReads is how many first pages earn saved pages in pull mode.
	heavyReads = 3
	// rebuildRest times a rebuild's duration is left to readers after it.
	rebuildRest = 9
)

// visited keeps the pages that a read computed, and has the timeline rebuilt if
// the store lacks it, or will soon.
func (f *Feed) visited(v *view, pages span, first bool) {
	pushing, skipped := f.cfg.FeedMode != Pull, f.known.progress().skipped
	v.mu.Lock()
	defer v.mu.Unlock()
	if pages.upto >= v.pages.upto {
		v.pages = pages
	}
	if first {
		v.reads++
	}
	due := f.halfSpent(v.saved) || pushing && (!v.saved.pushed || v.saved.since < skipped)
	if !due || v.queued || len(v.following) == 0 || !pushing && v.reads < heavyReads {
		return
	}
	select {
	case f.rebuilds <- v:
		v.queued, v.reads = true, 0
	default:
	}
}

func (f *Feed) halfSpent(s saved) bool { return s.expires.Before(f.now().Add(f.cfg.FeedIdle / 2)) }

func (f *Feed) rebuildAll() {
	for {
		select {
		case <-f.life.Done():
			return
		case v := <-f.rebuilds:
			began := time.Now()
			f.report("rebuilding a timeline", f.rebuild(f.life, v))
			f.rest(rebuildRest * time.Since(began))
		}
	}
}

// rebuild saves a view's pages and, unless all is pulled, has later posts pushed
// to it. The user is listed as a follower before the pages are computed, so
// every post is either in them or fanned out afterwards.
func (f *Feed) rebuild(ctx context.Context, v *view) error {
	defer func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.queued = false
	}()
	s := saved{version: v.version, pushed: f.cfg.FeedMode != Pull, expires: f.now().Add(f.cfg.FeedIdle).Truncate(time.Millisecond)}
	if s.pushed {
		if err := f.enlist(ctx, v, &s); err != nil {
			return err
		}
	}
	if err := f.sync(ctx); err != nil {
		return err
	}
	s.since = f.known.position().last
	// Blocked authors stay in: v may have been read halfway through an unblock, and the row outlasts it.
	ids, err := f.pull(ctx, v.boxes(), 0, s.since+1, cachedIDs)
	if err != nil {
		return err
	}
	pages := span{ids: ids, upto: s.since}.capped()
	row := s.row(v, pages)
	if err := f.write(ctx, store.Feeds, []store.Op{store.Put(row)}, store.Unsynced); err != nil {
		return err
	}
	return v.open(&row)
}

// enlist lists the user among each author's active followers, until s expires.
// If an earlier listing has long to run, s takes its expiry and only new follows are added.
func (f *Feed) enlist(ctx context.Context, v *view, s *saved) error {
	rows, err := f.db.Get(ctx, store.Feeds, []store.Key{savedKey(v.user, v.graph)}, store.Latest)
	if err != nil {
		return err
	}
	old, _, err := decodeSaved(rows[0])
	if err != nil {
		return err
	}
	var listed uint64
	if old.pushed && old.version <= v.version && !f.halfSpent(old) {
		listed, s.expires = old.version, old.expires
	}
	var ops []store.Op
	for _, follow := range v.following {
		if follow.seq > listed && !f.known.isCelebrity(follow.author) {
			key := store.Key{Part: followersPart(follow.author), Sort: readerName(v.user, v.graph)}
			ops = append(ops, store.Raise(store.Row{Key: key, Value: numbers(uint64(s.expires.UnixMilli())), Expires: s.expires}))
		}
	}
	return f.write(ctx, store.Timelines, ops, f.stepDurability())
}
