package feed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// The sizes of a page.
const (
	DefaultLimit = 10
	MaxLimit     = 100
	// maxPageBytes ends a page of large posts early.
	maxPageBytes = 1 << 20
	// maxHidden ends a page that has passed over so many posts, which bounds its time.
	maxHidden = 5000
)

// Query selects a page.
type Query struct {
	Graph string `json:"graph"`
	// Limit is DefaultLimit if 0.
	Limit int `json:"limit"`
	// Cursor is the Next of the page before, or a post's id, to go on below it.
	Cursor string `json:"cursor"`
	// NewerThan is a post's id. The pages end just above it.
	NewerThan string `json:"newer_than"`
}

// window is a checked Query: up to limit posts above after and below before.
type window struct {
	graph         string
	after, before ID
	limit         int
}

func (q Query) window() (w window, err error) {
	w.limit, w.before = cmp.Or(q.Limit, DefaultLimit), ^ID(0)
	if w.limit < 1 || w.limit > MaxLimit {
		return w, proto.Errorf(proto.CodeInvalid, "limit is %d; it must be from 1 to %d", q.Limit, MaxLimit)
	}
	if q.Cursor != "" {
		before, after, bounded := strings.Cut(q.Cursor, "-")
		if w.before, err = ParseID(before); err == nil && bounded {
			w.after, err = ParseID(after)
		}
		if err != nil {
			return w, proto.Errorf(proto.CodeInvalid, "%.60q is not a timeline's cursor", q.Cursor)
		}
	}
	if q.NewerThan != "" {
		if w.after, err = ParseID(q.NewerThan); err != nil {
			return w, err
		}
	}
	w.graph, err = graphNamed(q.Graph)
	return w, err
}

// cursor goes on below last, within the window.
func (w window) cursor(last ID) string {
	if w.after == 0 {
		return last.String()
	}
	return last.String() + "-" + w.after.String()
}

// open checks a query, and bounds it by the last post that has been answered.
func (f *Feed) open(ctx context.Context, q Query, users ...string) (w window, horizon ID, err error) {
	if w, err = q.window(); err != nil {
		return w, 0, err
	}
	if err := checkUsers(users...); err != nil {
		return w, 0, err
	}
	err = f.current(ctx)
	horizon = f.known.position().last
	w.before = min(w.before, horizon+1)
	return w, horizon, err
}

// Timeline reads a page of a user's home: the posts that they may see of those
// whom they follow, their own, and those that mention them.
func (f *Feed) Timeline(ctx context.Context, user string, q Query) (Page, error) {
	w, horizon, err := f.open(ctx, q, user)
	if err != nil {
		return Page{}, err
	}
	v, err := f.viewOf(ctx, user, w.graph)
	if err != nil {
		return Page{}, err
	}
	pages, err := f.pagesUpTo(ctx, v, horizon, w.limit+1)
	if err != nil {
		return Page{}, err
	}
	page, err := f.fill(ctx, w, v.atHome, func(before ID, n int) ([]ID, error) {
		return f.idsOfHome(ctx, v, &pages, w.after, before, n)
	})
	f.visited(v, pages, q.Cursor == "")
	return page, err
}

// Posts reads a page of an author's posts: those that viewer may see. An empty viewer is logged out.
func (f *Feed) Posts(ctx context.Context, author, viewer string, q Query) (Page, error) {
	w, _, err := f.open(ctx, q, author, cmp.Or(viewer, author))
	if err != nil {
		return Page{}, err
	}
	v := new(view)
	if viewer != "" {
		if v, err = f.viewOf(ctx, viewer, w.graph); err != nil || v.blocks[author] != 0 {
			return Page{}, err
		}
	}
	return f.fill(ctx, w, v.maySee, func(before ID, n int) ([]ID, error) {
		return f.pull(ctx, []string{author}, w.after, before, n)
	})
}

// fill makes a page of the visible posts among the ids that next gives. It
// looks one post further, so that the last page has no Next.
func (f *Feed) fill(ctx context.Context, w window, visible func(*Post) bool, next func(before ID, n int) ([]ID, error)) (page Page, err error) {
	for n, size, seen := w.limit+1, 0, 0; w.before > w.after+1; n = min(2*n, rowsAtOnce/4) {
		if seen-len(page.Posts) >= maxHidden {
			page.Next = w.cursor(w.before)
			break
		}
		ids, err := next(w.before, n)
		if err != nil {
			return Page{}, err
		}
		posts, err := f.postsOf(ctx, ids)
		if err != nil {
			return Page{}, err
		}
		for _, p := range posts {
			if p == nil || !visible(p) {
				continue
			}
			if count := len(page.Posts); count == w.limit || size >= maxPageBytes {
				page.Next = w.cursor(page.Posts[count-1].ID)
				return page, nil
			}
			page.Posts, size = append(page.Posts, p), size+len(p.Data)
		}
		if len(ids) < n {
			break
		}
		w.before, seen = ids[n-1], seen+n
	}
	return page, nil
}

// idsOfHome takes ids from the page cache, and goes on below it by pull.
func (f *Feed) idsOfHome(ctx context.Context, v *view, pages *span, after, before ID, n int) ([]ID, error) {
	ids := between(pages.ids, after, before)
	if len(ids) >= n || pages.floor <= after+1 {
		return ids[:min(n, len(ids))], nil
	}
	need := n - len(ids)
	more, err := f.pull(ctx, v.unblocked(v.boxes()), after, min(before, pages.floor), need)
	if err != nil {
		return nil, err
	}
	if before >= pages.floor && len(pages.ids) < cachedIDs {
		floor := after + 1
		if len(more) == need {
			floor = more[need-1]
		}
		*pages = span{slices.Concat(pages.ids, more), floor, pages.upto}.capped()
	}
	return slices.Concat(ids, more), nil
}

// pagesUpTo extends the view's page cache with what is new.
func (f *Feed) pagesUpTo(ctx context.Context, v *view, horizon ID, need int) (span, error) {
	v.mu.Lock()
	pages, s := v.pages, v.saved
	v.mu.Unlock()
	switch {
	case pages.upto == 0:
		return span{floor: horizon + 1, upto: horizon}, nil
	case pages.upto >= horizon:
		return pages, nil
	}
	boxes, pushed := f.sourcesSince(v, s, pages.upto)
	n := cachedIDs
	if len(boxes) > cachedIDs/2 {
		n = need // with so many to merge, more than a page would cost more than the cache saves
	}
	ids, err := f.pull(ctx, v.unblocked(boxes), pages.upto, horizon+1, n)
	if err == nil && pushed {
		var rows []store.Row
		timeline := timelinePart(readerName(v.user, v.graph))
		rows, err = f.db.Scan(ctx, store.Timelines, newestFirst(pages.upto, horizon+1, n, timeline), store.Latest)
		ids = newest(append(ids, idsOf(rows)...), n)
	}
	if len(ids) == n {
		return span{slices.Clone(ids), ids[n-1], horizon}, err // there may be more, above the old pages
	} else if len(ids) > 0 {
		pages.ids = slices.Concat(ids, pages.ids)
	}
	pages.upto = horizon
	return pages.capped(), err
}

// sourcesSince says where the view's ids above since are: in which boxes, and
// whether in its pushed timeline too.
func (f *Feed) sourcesSince(v *view, s saved, since ID) (boxes []string, pushed bool) {
	k := &f.known
	k.mu.RLock()
	defer k.mu.RUnlock()
	remembered := k.recent[1].from
	switch {
	case since >= remembered:
		return slices.DeleteFunc(v.boxes(), func(name string) bool { return k.lastPosted(name) <= since }), false
	case !s.pushed || since < s.since || s.since < k.fanned.skipped || k.fanned.last < remembered,
		s.expires.Sub(f.now()) < f.cfg.FeedIdle/10: // room for nodes' clocks to differ
		return v.boxes(), false
	}
	boxes = v.ownBoxes()
	for _, follow := range v.following {
		if k.celebrities[follow.author] || k.lastPosted(follow.author) > k.fanned.last {
			boxes = append(boxes, follow.author)
		}
	}
	return boxes, true
}
