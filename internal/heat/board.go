// Package heat ranks items by their interactions, on named boards.
//
// A Board does the counting and ranking, with no I/O and with time as an
// argument. A Service keeps each board at its home, saves it and publishes its lists.
package heat

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/buzz/buzz/proto"
)

// What each thing costs in memory, in bytes, with its share of maps and slack.
const (
	itemCost    = 350
	tallyCost   = 24
	markCost    = 60
	accountCost = 44
	paceCost    = 30
)

// Board is one ranking. It is not safe for concurrent use.
type Board struct {
	rules *Rules
	now   int64 // never goes back, or ceilings would not hold

	// A kind's number is its index. Kinds are only added, so that stored numbers outlast a change of settings.
	kinds   []string
	weights []millipoints

	items     map[string]*item
	itemBytes int64
	serial    uint64 // the last one given
	rankings  [lists]ranking
	pages     pages

	marks    map[uint64]mark
	orphans  int // how many marks are of removed items, which only a sweep can find
	pace     pace
	accounts map[ID]account
	// seasoned counts interactions by established accounts, up to matureAt.
	seasoned int64
	// opened is the time of the earliest interaction, which after a load is known only by its sample.
	opened int64

	queue   map[*item]struct{} // under review
	flagged []*item            // under review, and not yet announced

	journal journal
}

// NewBoard makes an empty board.
func NewBoard(r *Rules) *Board {
	b := &Board{
		rules: r, opened: math.MaxInt64 - minute, items: map[string]*item{}, marks: map[uint64]mark{},
		accounts: map[ID]account{}, queue: map[*item]struct{}{},
	}
	for l := range b.rankings {
		b.rankings[l].list = List(l)
	}
	return b
}

func (b *Board) advance(now time.Time) {
	b.now = max(b.now, now.UnixMilli())
	b.pace.advance(b.now)
	b.pages.expire(b.now)
}

// Bytes estimates the board's memory: what a Sweep can shed, and what goes by itself within two minutes.
func (b *Board) Bytes() (lasting, passing int64) {
	return b.itemBytes + int64(len(b.marks))*markCost + int64(len(b.accounts))*accountCost, int64(b.pace.len()) * paceCost
}

func (it *item) bytes() int64 {
	return int64(itemCost + len(it.id) + len(it.name) + len(it.tallies)*tallyCost)
}

// Item is what an app says about an item.
type Item struct {
	PublishedAt time.Time `json:"published_at"       doc:"When the item appeared. A time in the future is taken as now."`
	Type        string    `json:"type,omitempty"     doc:"Its content type, for --heat-type-gravity and --heat-type-step."`
	Audience    int64     `json:"audience,omitempty" doc:"How many people follow its author." minimum:"0"`
}

// CheckTime refuses a time that is more likely unset than meant.
func CheckTime(what string, t time.Time) error {
	if t.UnixMilli() <= 0 {
		return proto.Errorf(proto.CodeInvalid, "%s must be after 1970", what)
	}
	return nil
}

// Put lists an item, or changes what is known of it. Its interactions stay.
func (b *Board) Put(id string, about Item, now time.Time) {
	b.advance(now)
	it := b.item(id)
	if at := about.PublishedAt.UnixMilli(); at <= b.now {
		it.published = at
	} else if it.published == 0 { // repeating a future time must not keep an item young
		it.published = b.now
	}
	b.itemBytes += int64(len(about.Type) - len(it.name))
	it.contentType, it.audience = b.rules.contentType(about.Type), about.Audience
	b.touch(it, len(it.tallies))
	b.rank(it)
}

// Remove forgets an item and its interactions, if it is there.
func (b *Board) Remove(id string) {
	if it := b.items[id]; it != nil {
		b.drop(it)
		b.journal.removal(id)
	}
}

func (b *Board) drop(it *item) {
	it.removed = true
	b.rank(it)
	b.itemBytes -= it.bytes()
	b.orphans += b.marksOf(it)
	it.tallies = nil // a frozen list may hold the item a little longer
	delete(b.items, it.id)
	delete(b.queue, it)
}

func (b *Board) marksOf(it *item) (n int) {
	for _, t := range it.tallies {
		n += int(t.n) * int(1+bit(b.kinds[t.kind] == Like))
	}
	return n
}

// item finds or makes an item.
func (b *Board) item(id string) *item {
	it := b.items[id]
	if it == nil {
		b.serial++
		it = &item{id: strings.Clone(id), serial: b.serial, contentType: b.rules.contentType("")}
		b.items[it.id] = it
		b.itemBytes += it.bytes()
	}
	return it
}

func (b *Board) existing(id string) (*item, error) {
	if it := b.items[id]; it != nil {
		return it, nil
	}
	return nil, proto.Errorf(proto.CodeNotFound, "the board has no item %q", id)
}

// touch notes that an item has changed, and its tallies from the given index.
func (b *Board) touch(it *item, tally int) {
	it.touched = b.now
	b.journal.change(it, tally)
}

// kind numbers a kind. It fails once settings have named more kinds, over the board's life, than a number can tell apart.
func (b *Board) kind(name string) (uint8, bool) {
	i := slices.Index(b.kinds, name)
	if i < 0 {
		if i = len(b.kinds); i > math.MaxUint8 {
			return 0, false
		}
		b.kinds, b.weights = append(b.kinds, strings.Clone(name)), append(b.weights, b.rules.weights[name])
	}
	return uint8(i), true
}
