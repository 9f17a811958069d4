package feed

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
)

const (
	// recentBoxes is the size of each generation of known.recent.
	recentBoxes = 1 << 15
	stripes     = 1 << 15
	entryCost   = 160 // bytes that a cache spends on any entry
)

// known is what this node knows without asking the store. All of it is true as
// of the journal's position at, or later.
type known struct {
	begun    atomic.Bool
	accounts *otter.Cache[string, *account]
	boxes    *otter.Cache[string, box]
	posts    *otter.Cache[ID, *Post] // nil if deleted

	mu sync.RWMutex // also orders writes to the caches
	at position
	// newest is the last record seen, which may not be applied yet.
	newest      uint64
	fanned      progress
	celebrities map[string]bool
	// recent has the last id of every box that has one above recent[1].from.
	recent [2]generation
	// touched is the last record that changed anything with a given hash. What
	// was read from the store before that may be stale, and is not kept.
	touched [stripes]uint64
	seed    maphash.Seed
}

type generation struct {
	from ID
	last map[string]ID
}

func (k *known) init(memory int64) {
	k.seed = maphash.MakeSeed()
	k.accounts = newCache(memory/2, func(_ string, a *account) int { return a.size })
	k.boxes = newCache(memory/4, func(name string, b box) int { return len(name) + 8*cap(b.ids) })
	k.posts = newCache(memory/4, func(_ ID, p *Post) (size int) {
		if p == nil {
			return 0
		}
		for _, names := range [][]string{p.To, p.Mentions} {
			for _, name := range names {
				size += 16 + len(name)
			}
		}
		return size + 200 + len(p.Author) + len(p.Data)
	})
}

// newCache makes a cache that prefers what is used often, so heavy readers stay in it.
func newCache[K comparable, V any](bytes int64, size func(K, V) int) *otter.Cache[K, V] {
	return otter.Must(&otter.Options[K, V]{
		MaximumWeight: uint64(bytes),
		Weigher:       func(k K, v V) uint32 { return uint32(entryCost + size(k, v)) },
		Executor:      func(upkeep func()) { upkeep() },
	})
}

func (k *known) position() position {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.at
}

func (k *known) progress() progress {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.fanned
}

func (k *known) isCelebrity(author string) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.celebrities[author]
}

// unapplied is the record that waits to be applied, or 0.
func (k *known) unapplied() uint64 {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.newest > k.at.seq {
		return k.newest
	}
	return 0
}

func (k *known) note(fanned progress, newest uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.newest = newest; fanned.seq > k.fanned.seq && fanned.needs <= k.at.seq {
		k.fanned = fanned
	}
}

// reset forgets everything. Like take and keep, it runs then in order with the others.
func (k *known) reset(at position, celebrities map[string]bool, posts latest, then func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.at, k.celebrities = at, celebrities
	k.recent = [2]generation{{at.last, map[string]ID{}}, {posts.from, map[string]ID{}}}
	for i := range k.touched {
		k.touched[i] = at.seq
	}
	k.accounts.InvalidateAll()
	k.boxes.InvalidateAll()
	k.posts.InvalidateAll()
	for name, ids := range posts.boxes {
		k.boxes.Set(name, box{}.with(ids, posts.from+1))
		k.recent[1].last[name] = slices.Max(ids)
	}
	k.begun.Store(true)
	then()
}

// take moves on by one record.
func (k *known) take(rec record, then func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.recent[0].last) >= recentBoxes {
		k.recent = [2]generation{{k.at.last, map[string]ID{}}, k.recent[0]}
	}
	for _, c := range rec.changes {
		for _, user := range c.users() {
			*stripe(k, relationsKey(user)) = rec.seq
			k.accounts.Invalidate(user)
		}
		switch c.kind {
		case posted:
			k.posts.Set(c.ID, &c.Post)
			for _, name := range c.boxes() {
				*stripe(k, name), k.recent[0].last[name] = rec.seq, c.ID
				b, cached := k.boxes.GetIfPresent(name)
				if !cached {
					b.floor = c.ID
				}
				k.boxes.Set(name, b.with([]ID{c.ID}, b.floor))
			}
		case deleted, trimmed:
			*stripe(k, c.ID) = rec.seq
			k.posts.Invalidate(c.ID)
		case famous:
			k.celebrities[c.Author] = true
		}
	}
	k.at = rec.position
	then()
}

func stripe[K comparable](k *known, key K) *uint64 {
	return &k.touched[maphash.Comparable(k.seed, key)%stripes]
}

// keep runs then, and reports true, unless key may have changed since the
// position at which it was read from the store.
func keep[K comparable](k *known, key K, read position, then func()) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	fresh := *stripe(k, key) <= read.seq
	if fresh {
		then()
	}
	return fresh
}

// deepen adds to a cached box its ids from floor up to before. They are in the
// past, so they can't be stale.
func (k *known) deepen(name string, ids []ID, floor, before ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if b, cached := k.boxes.GetIfPresent(name); cached && floor < b.floor && b.floor <= before {
		k.boxes.Set(strings.Clone(name), b.with(ids, floor))
	}
}

// lastPosted is a box's last id, if that is recent. The caller holds mu.
func (k *known) lastPosted(name string) ID {
	if id, ok := k.recent[0].last[name]; ok {
		return id
	}
	return k.recent[1].last[name]
}
