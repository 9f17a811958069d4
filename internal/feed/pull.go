package feed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/buzz/buzz/internal/store"
)

const (
	// boxDepth is the most ids of one box that are cached.
	boxDepth = 32
	// readAhead is how many ids a scan takes for each box, for the pages to come.
	readAhead = 4
)

// box is the top of an outbox, or of a user's mentions. It is never changed in place.
type box struct {
	// ids are all those from floor up, newest first. Some may be of deleted posts.
	ids   []ID
	floor ID
}

func (b box) with(ids []ID, floor ID) box {
	all := newest(slices.Concat(b.ids, ids), boxDepth+1)
	all = between(all, max(floor, 1)-1, ^ID(0))
	if len(all) > boxDepth {
		all, floor = all[:boxDepth], all[boxDepth-1]
	}
	return box{slices.Clone(all), floor}
}

// newest sorts ids in place, and gives the n highest, each once.
func newest(ids []ID, n int) []ID {
	slices.Sort(ids)
	slices.Reverse(ids)
	ids = slices.Compact(ids)
	return ids[:min(n, len(ids))]
}

// between narrows ids, which are newest first, to those above after and below before.
func between(ids []ID, after, before ID) []ID {
	above := func(id ID) int {
		i, _ := slices.BinarySearchFunc(ids, id, func(a, b ID) int { return cmp.Compare(b, a) })
		return i
	}
	end := above(after)
	return ids[min(above(before-1), end):end]
}

// lacks reports whether the store may have more ids, above after and below before.
func (b box) lacks(after, before ID) bool { return min(b.floor, before) > after+1 }

// merge gives the n newest ids that boxes have above after and below before. No id up to bound could join them.
func merge(boxes []box, after, before ID, n int) (ids []ID, bound ID) {
	ids, bound = make([]ID, 0, 3*n), after
	cut := func() {
		if ids = newest(ids, n); len(ids) == n {
			bound = ids[n-1]
		}
	}
	for _, b := range boxes {
		some := between(b.ids, bound, before)
		if ids = append(ids, some[:min(n, len(some))]...); len(ids) >= 2*n {
			cut()
		}
	}
	cut()
	return ids, bound
}

// pull merges boxes: it gives their n newest ids above after and below before.
// It reads only the boxes that could have one that is not in memory, which with
// nothing but their heads there is fewer than n.
func (f *Feed) pull(ctx context.Context, names []string, after, before ID, n int) ([]ID, error) {
	at := f.known.position()
	boxes, missing := f.known.boxesNamed(names)
	ids, bound := merge(boxes, after, before, n)
	if missing = slices.DeleteFunc(missing, func(i int) bool { return !boxes[i].lacks(bound, before) }); len(missing) > 0 {
		heads, err := get(ctx, f.db, missing, func(i int) store.Key { return headKey(names[i]) })
		if err != nil {
			return nil, err
		}
		for j, i := range missing {
			boxes[i] = f.known.keepHead(names[i], heads[j], at)
		}
		ids, bound = merge(boxes, after, before, n)
	}
	var unread []string
	for i, b := range boxes {
		if b.lacks(bound, before) {
			unread = append(unread, names[i])
		}
	}
	for some := range slices.Chunk(unread, store.MaxParts) {
		more, err := f.readBoxes(ctx, some, before, n)
		if err != nil {
			return nil, err
		}
		ids = newest(append(ids, between(more, after, before)...), n)
	}
	return ids, nil
}

// readBoxes reads at least the n newest ids below before, and caches them.
func (f *Feed) readBoxes(ctx context.Context, names []string, before ID, n int) ([]ID, error) {
	parts := make([]string, len(names))
	for i, name := range names {
		if parts[i] = boxPart(name); strings.HasPrefix(name, mentionsOf("")) {
			n *= 2 // each of its ids may come from the author's box as well
		}
	}
	r := newestFirst(0, before, n+readAhead*len(names), parts...)
	rows, err := f.db.Scan(ctx, store.Feeds, r, store.Latest)
	if err != nil {
		return nil, err
	}
	ids, byPart := idsOf(rows), map[string][]ID{}
	for i, row := range rows {
		byPart[row.Part] = append(byPart[row.Part], ids[i])
	}
	var floor ID
	if len(rows) == r.Limit {
		floor = ids[len(ids)-1] + 1 // another box may have the last id too
	}
	for i, name := range names {
		f.known.deepen(name, byPart[parts[i]], floor, before)
	}
	return ids, nil
}

// boxesNamed gets what is cached of each box. Those that are missing have no ids,
// and a floor above which they are known to be empty.
func (k *known) boxesNamed(names []string) (boxes []box, missing []int) {
	boxes = make([]box, len(names))
	for i, name := range names {
		var cached bool
		if boxes[i], cached = k.boxes.GetIfPresent(name); !cached {
			missing = append(missing, i)
		}
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	for _, i := range missing {
		boxes[i].floor = max(k.lastPosted(names[i]), k.recent[1].from) + 1
	}
	return boxes, missing
}

func (k *known) keepHead(name string, head *store.Row, read position) (b box) {
	if head != nil {
		id := ID(number(head.Value, 0))
		b = box{[]ID{id}, id}
	}
	keep(k, name, read, func() { k.boxes.SetIfAbsent(strings.Clone(name), b) })
	return b
}

// postsOf lines up with ids, and has nil for a deleted post.
func (f *Feed) postsOf(ctx context.Context, ids []ID) ([]*Post, error) {
	k := &f.known
	posts, at := make([]*Post, len(ids)), k.position()
	var (
		missing []int
		keys    []store.Key
	)
	for i, id := range ids {
		var cached bool
		if posts[i], cached = k.posts.GetIfPresent(id); !cached {
			missing, keys = append(missing, i), append(keys, postKey(id))
		}
	}
	rows, err := f.gather(ctx, &f.postReads, keys)
	for j, row := range rows {
		i := missing[j]
		if posts[i], err = decodePost(row); err != nil {
			return nil, err
		}
		keep(k, ids[i], at, func() { k.posts.Set(ids[i], posts[i]) })
	}
	return posts, err
}
