package heat

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// cursorLife is how long a list can be paged.
	cursorLife = 2 * minute
	// Past manyLists, readers share a list for shareFor. That bounds memory without ending a cursor early.
	manyLists = 128
	shareFor  = 1000
)

// Entry is an item on a list.
type Entry struct {
	ID    string  `json:"id"`
	Score float64 `json:"score" doc:"On the rising list, the item's acceleration."`
}

// Page is part of a list, best first.
type Page struct {
	Items []Entry `json:"items"          nullable:"false"`
	Next  string  `json:"next,omitempty" doc:"The cursor of the next page. The last page has none."`
}

// frozen is a list as it stood when its first page was read.
type frozen struct {
	id     uint64
	list   List
	at     int64
	places []place
}

// pages are the frozen lists, oldest first.
type pages struct{ lists []*frozen }

func (p *pages) expire(now int64) {
	for len(p.lists) > 0 && now-p.lists[0].at > cursorLife {
		p.lists[0], p.lists = nil, p.lists[1:]
	}
}

func (p *pages) find(match func(*frozen) bool) *frozen {
	for _, f := range slices.Backward(p.lists) {
		if match(f) {
			return f
		}
	}
	return nil
}

// Best returns the first n of a list.
func (b *Board) Best(l List, n int, now time.Time) []Entry {
	b.advance(now)
	return entries(b.best(l, n))
}

func entries(places []place) []Entry {
	list := make([]Entry, 0, len(places))
	for _, p := range places {
		if !p.item.removed {
			list = append(list, Entry{p.item.id, p.value})
		}
	}
	return list
}

// Page reads a list. Later pages come from the list as it stood at the first,
// less what has been removed, so no item is repeated or skipped.
func (b *Board) Page(l List, limit int, cursor string, now time.Time) (Page, error) {
	b.advance(now)
	id, offset, err := parseCursor(cursor)
	if err != nil {
		return Page{}, err
	}
	var f *frozen
	if cursor == "" {
		f = b.freeze(l, limit)
	} else if f = b.pages.find(func(f *frozen) bool { return f.id == id && f.list == l }); f == nil || offset > uint64(len(f.places)) {
		return Page{}, proto.Errorf(proto.CodeInvalid, "the cursor has expired, or is another list's; start again without one")
	}
	end := min(int(offset)+limit, len(f.places))
	page := Page{Items: entries(f.places[offset:end])}
	if end < len(f.places) {
		page.Next = formatCursor(f.id, uint64(end))
	}
	return page, nil
}

func (b *Board) freeze(l List, limit int) *frozen {
	if len(b.pages.lists) >= manyLists {
		if f := b.pages.find(func(f *frozen) bool { return f.list == l && b.now-f.at < shareFor }); f != nil {
			return f
		}
	}
	f := &frozen{rand.Uint64(), l, b.now, slices.Clone(b.best(l, MaxDepth))}
	if len(f.places) > limit {
		b.pages.lists = append(b.pages.lists, f)
	}
	return f
}
