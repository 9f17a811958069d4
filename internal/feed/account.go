package feed

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/buzz/buzz/internal/store"
)

// cachedIDs is ten pages of the default size, and the id that says there is another.
const cachedIDs = 10*DefaultLimit + 1

// account is a user's relations at one version, and their pages as of it.
type account struct {
	size   int
	blocks map[string]block
	views  map[string]*view // by graph; the default is always there
}

// view is one user's timeline over one graph.
type view struct {
	viewer
	version uint64

	mu     sync.Mutex
	pages  span
	saved  saved
	opened bool // the store has been asked for saved
	reads  int  // first pages since the last rebuild was asked for
	queued bool // for a rebuild
}

// span has, newest first, every id of a timeline from floor up to upto whose post
// can be seen, and some others. The zero span has nothing.
type span struct {
	ids         []ID
	floor, upto ID
}

// capped keeps the span within the page cache's size.
func (s span) capped() span {
	if len(s.ids) >= cachedIDs {
		s.ids, s.floor = s.ids[:cachedIDs], s.ids[cachedIDs-1]
	}
	return s
}

// saved describes a timeline's row in the store.
type saved struct {
	version uint64
	// pushed says that ids above since are pushed to the timeline, until it expires.
	pushed  bool
	since   ID
	expires time.Time
}

func (s saved) row(v *view, pages span) store.Row {
	b := putUint(putUint(putUint(putBool(putUint(nil, s.version), s.pushed), s.since), pages.floor), len(pages.ids))
	last := s.since
	for _, id := range pages.ids {
		b, last = putUint(b, last-id), id
	}
	return store.Row{Key: savedKey(v.user, v.graph), Body: b, Expires: s.expires}
}

func decodeSaved(row *store.Row) (saved, span, error) {
	if row == nil {
		return saved{}, span{}, nil
	}
	r := fields{rest: row.Body}
	s := saved{version: r.uint(), pushed: r.uint() != 0, since: ID(r.uint()), expires: row.Expires}
	pages := span{floor: ID(r.uint()), upto: s.since, ids: make([]ID, r.count())}
	last := s.since
	for i := range pages.ids {
		last -= ID(r.uint())
		pages.ids[i] = last
	}
	return s, pages, r.err
}

// open takes in the view's row. Its pages count only if the relations are the same.
func (v *view) open(row *store.Row) error {
	s, pages, err := decodeSaved(row)
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.opened = true; row != nil && s.version == v.version {
		v.saved, v.pages = s, pages
	}
	return nil
}

// viewOf gets a user's view of a graph, which is as new as this node's position.
func (f *Feed) viewOf(ctx context.Context, user, graph string) (*view, error) {
	k := &f.known
	at := k.position()
	a, cached := k.accounts.GetIfPresent(user)
	if !cached {
		var err error
		if a, err = f.loadAccount(ctx, user, at); err != nil {
			return nil, err
		}
		keep(k, relationsKey(user), at, func() { k.accounts.Set(a.views[DefaultGraph].user, a) })
	}
	v := a.views[graph]
	if v == nil {
		// Anybody can name a graph, so one with no follows is neither cached nor saved.
		return &view{viewer: viewer{user: user, graph: graph, blocks: a.blocks}}, nil
	}
	v.mu.Lock()
	opened := v.opened
	v.mu.Unlock()
	if opened {
		return v, nil
	}
	rows, err := f.db.Get(ctx, store.Feeds, []store.Key{savedKey(user, graph)}, store.Latest)
	if err != nil {
		return nil, err
	}
	return v, v.open(rows[0])
}

func (f *Feed) loadAccount(ctx context.Context, user string, at position) (*account, error) {
	user = strings.Clone(user)
	keys := []store.Key{relationsKey(user), savedKey(user, DefaultGraph), headKey(user), headKey(mentionsOf(user))}
	rows, err := f.gather(ctx, &f.accountReads, keys)
	if err != nil {
		return nil, err
	}
	f.known.keepHead(user, rows[2], at)
	f.known.keepHead(mentionsOf(user), rows[3], at)
	rel, err := decodeRelations(rows[0])
	if err != nil {
		return nil, err
	}
	a := &account{views: map[string]*view{}}
	if rel.blocks {
		if err := f.loadBlocks(ctx, user, a); err != nil {
			return nil, err
		}
	}
	if rows[0] != nil {
		a.size += len(rows[0].Body)
	}
	if rel.graphs[DefaultGraph] == nil {
		rel.graphs[DefaultGraph] = following{}
	}
	for graph, all := range rel.graphs {
		a.views[graph] = &view{viewer: viewer{user, graph, all, a.blocks}, version: rel.version}
		a.size += 24*len(all) + 8*cachedIDs + 600
	}
	return a, a.views[DefaultGraph].open(rows[1])
}

func (f *Feed) loadBlocks(ctx context.Context, user string, a *account) error {
	a.blocks = map[string]block{}
	return f.eachPage(ctx, store.Feeds, blocksPart(user), func(rows []store.Row) (bool, error) {
		for _, row := range rows {
			for way, prefix := range blockSorts {
				if other, ok := strings.CutPrefix(row.Sort, prefix); ok && number(row.Value, 1) != 0 {
					a.blocks[other] |= way
					a.size += 48 + len(other)
				}
			}
		}
		return true, nil
	})
}
