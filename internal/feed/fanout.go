package feed

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/internal/store"
)

const (
	fanOutWorkers = 4
	// maxBacklog is how far fan-out may lag before it gives up on what waits, which readers then pull.
	maxBacklog = time.Hour
)

// fanOut pushes the journal's new posts to their authors' active followers. Its
// place is in the store, and doing a part again is harmless.
func (f *Feed) fanOut(ctx context.Context) error {
	if err := f.current(ctx); err != nil {
		return err
	}
	for end := f.known.position().seq; ; {
		from := f.known.progress()
		if from.seq >= end {
			return nil
		}
		if err := f.fanOutAfter(ctx, from, end); err != nil {
			return err
		}
		if err := f.sync(ctx); err != nil {
			return err
		}
	}
}

func (f *Feed) fanOutAfter(ctx context.Context, p progress, end uint64) error {
	records, err := f.recordsAfter(ctx, p.seq, end)
	if err != nil {
		return err
	}
	if len(records) == 0 {
		return unavailable("another node has done the fan-out")
	}
	posts, after, index := map[string][]ID{}, p.position, []byte(nil)
	for _, rec := range records {
		for _, c := range rec.changes {
			if c.kind == posted {
				posts[c.Author] = append(posts[c.Author], c.ID)
			}
		}
		p.position, index = rec.position, appendLatest(index, rec)
	}
	if err := f.saveLatest(ctx, after, p.position, index); err != nil {
		return err
	}
	if err := f.notePosters(ctx, slices.Collect(maps.Keys(posts))); err != nil {
		return err
	}
	if len(posts) > 0 && (f.cfg.FeedMode == Pull || f.now().Sub(p.last.time()) > maxBacklog) {
		p.skipped = p.last
	} else if err := f.pushAll(ctx, posts); err != nil {
		return err
	}
	if err := f.current(ctx); err != nil {
		return err
	}
	p.needs = f.known.position().seq
	return f.write(ctx, store.FeedJournal, []store.Op{store.Raise(p.row())}, store.Unsynced)
}

func (f *Feed) pushAll(ctx context.Context, posts map[string][]ID) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOutWorkers)
	for author, ids := range posts {
		if !f.known.isCelebrity(author) {
			group.Go(func() error { return f.push(ctx, author, ids) })
		}
	}
	return group.Wait()
}

// push writes ids to the author's active followers. An author who turns out to
// have too many is pulled from then on, old posts and new alike.
func (f *Feed) push(ctx context.Context, author string, ids []ID) error {
	count := 0
	return f.eachPage(ctx, store.Timelines, followersPart(author), func(followers []store.Row) (bool, error) {
		if count += len(followers); f.cfg.FeedMode == Hybrid && count > f.cfg.FeedThreshold {
			_, err := f.submit(ctx, &change{kind: famous, Post: Post{Author: author}})
			return false, err
		}
		for some := range slices.Chunk(ids, max(rowsAtOnce/(len(followers)+1), 1)) {
			ops := make([]store.Op, 0, len(some)*len(followers))
			for _, follower := range followers {
				for _, id := range some {
					key := store.Key{Part: timelinePart(follower.Sort), Sort: sortable(id)}
					ops = append(ops, store.Put(store.Row{Key: key, Expires: follower.Expires}))
				}
			}
			if err := f.write(ctx, store.Timelines, ops, f.stepDurability()); err != nil {
				return false, err
			}
		}
		return true, nil
	})
}

// Settle does now the background work that waits: rebuilds, and then fan-out.
// It is for a Feed that has not been started.
func (f *Feed) Settle(ctx context.Context) error {
	for len(f.rebuilds) > 0 {
		if err := f.rebuild(ctx, <-f.rebuilds); err != nil {
			return err
		}
	}
	return f.fanOut(ctx)
}
