package heat

import (
	"cmp"
	"container/heap"
	"slices"
	"strings"
)

// List names one of a board's orders.
type List uint8

const (
	// Top has every listed item, by score.
	Top List = iota
	// Rising has the items that are accelerating, by acceleration.
	Rising
	lists
)

func (l List) String() string { return [...]string{"top", "rising"}[l] }

// A place is an item with a value or a ceiling.
type place struct {
	value float64
	item  *item
}

// compare puts the higher value first, then the newer item, then the lower id.
func (p place) compare(q place) int {
	switch {
	case p.value > q.value:
		return -1
	case p.value < q.value:
		return 1
	case p.item.published != q.item.published:
		return cmp.Compare(q.item.published, p.item.published)
	}
	return strings.Compare(p.item.id, q.item.id)
}

// A ranking is a heap of items by ceiling. Scores fade at different speeds, so no
// order of them lasts; but a ceiling stays true as time passes, and only gets loose.
type ranking struct {
	list   List
	places []place
}

func (r *ranking) Len() int           { return len(r.places) }
func (r *ranking) Less(i, j int) bool { return r.places[i].compare(r.places[j]) < 0 }

func (r *ranking) Swap(i, j int) {
	r.places[i], r.places[j] = r.places[j], r.places[i]
	r.places[i].item.place[r.list], r.places[j].item.place[r.list] = int32(i+1), int32(j+1)
}

func (r *ranking) Push(it any) {
	r.places = append(r.places, place{item: it.(*item)})
	it.(*item).place[r.list] = int32(len(r.places))
}

func (r *ranking) Pop() any {
	last := len(r.places) - 1
	r.places[last].item.place[r.list] = 0
	r.places = slices.Delete(r.places, last, last+1)
	return nil
}

// rank gives an item its place in every ranking.
func (b *Board) rank(it *item) {
	for l := range lists {
		b.rankIn(l, it)
	}
}

func (b *Board) rankIn(l List, it *item) {
	r, ceiling := &b.rankings[l], b.ceiling(l, it)
	if it.removed || it.published == 0 || l == Rising && ceiling == 0 {
		if it.place[l] != 0 {
			heap.Remove(r, int(it.place[l]-1))
		}
		return
	}
	if it.place[l] == 0 {
		r.Push(it)
	}
	i := int(it.place[l] - 1)
	r.places[i].value = ceiling
	heap.Fix(r, i)
}

// best returns the first n of a list, exactly. It walks the heap from the root,
// and leaves out each branch whose ceiling is below the nth value so far.
func (b *Board) best(l List, n int) []place {
	places := b.rankings[l].places
	var (
		found []place
		floor *place // the nth best, when found was last cut
		loose []*item
	)
	cut := func() {
		if slices.SortFunc(found, place.compare); len(found) >= n {
			found = found[:n]
			floor = new(found[n-1])
		}
	}
	// Going level by level meets high values early, so the floor rises fast.
	for next := []int{0}; len(next) > 0; next = next[1:] {
		i := next[0]
		if i >= len(places) || floor != nil && floor.compare(places[i]) < 0 {
			continue
		}
		next = append(next, 2*i+1, 2*i+2)
		it := places[i].item
		p := place{b.value(l, it), it}
		if (l == Top || p.value > 0) && (floor == nil || p.compare(*floor) < 0) {
			if found = append(found, p); len(found) == 2*n {
				cut()
			}
		}
		if places[i].value > p.value*slack && places[i].value > b.ceiling(l, it)*slack {
			loose = append(loose, it)
		}
	}
	for _, it := range loose {
		b.rankIn(l, it)
	}
	cut()
	return found
}

// slack is how loose a ceiling gets before it is worth moving its item.
const slack = 1.02
