package queue

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/buzz/buzz/proto"
)

type flowID struct {
	sub   uint64
	topic string
}

// flow is what waits on one lane for one subscription and topic. Unkeyed events
// leave it only from the front, so a gap can name the stamp that it reaches.
type flow struct {
	flowID
	plain, keyed fifo[item]
	plainBytes   int
	keyedBytes   int
	// places finds keys in keyed. It is built when coalescing needs it.
	places map[proto.Slot]int
	gaps   gaps
}

// scanKeys is how many keys are quicker to scan than to index.
const scanKeys = 8

func (f *flow) events() int { return f.plain.len() + f.keyed.len() }

func (f *flow) push(it item) {
	if !it.m.Keyed() {
		f.plain.push(it)
		f.plainBytes += size(it.m)
		return
	}
	position := f.keyed.push(it)
	f.keyedBytes += size(it.m)
	if f.places != nil {
		f.places[it.m.Slot] = position
	}
}

// find returns the last waiting event with the key, or nil.
func (f *flow) find(slot proto.Slot) *item {
	all := f.keyed.all()
	if f.places == nil && len(all) > scanKeys {
		f.places = make(map[proto.Slot]int, len(all))
		for i, it := range all {
			f.places[it.m.Slot] = f.keyed.first + i
		}
	}
	if f.places != nil {
		if position, ok := f.places[slot]; ok {
			return f.keyed.at(position)
		}
		return nil
	}
	for i := len(all) - 1; i >= 0; i-- {
		if all[i].m.Slot == slot {
			return &all[i]
		}
	}
	return nil
}

func (f *flow) popPlain() item {
	it := f.plain.pop()
	f.plainBytes -= size(it.m)
	return it
}

func (f *flow) popKeyed() item {
	position := f.keyed.first
	it := f.keyed.pop()
	f.keyedBytes -= size(it.m)
	if f.places != nil && f.places[it.m.Slot] == position {
		delete(f.places, it.m.Slot)
	}
	return it
}

// takeKeyed removes all the keyed events and returns them.
func (f *flow) takeKeyed() []item {
	all := f.keyed.all()
	f.keyed, f.keyedBytes, f.places = fifo[item]{}, 0, nil
	return all
}

// keyedNext reports whether the event that has waited longest has a key.
func (f *flow) keyedNext() bool {
	if f.plain.len() == 0 || f.keyed.len() == 0 {
		return f.plain.len() == 0
	}
	p, k := f.plain.all()[0], f.keyed.all()[0]
	return k.at < p.at || k.at == p.at && k.m.N < p.m.N
}

// since is when the first live event of items came. Pulled ones are all before it.
func since(items []item) time.Duration {
	i := 0
	if len(items) > 0 && items[0].at == 0 {
		i = sort.Search(len(items), func(i int) bool { return items[i].at != 0 })
	}
	if i == len(items) {
		return math.MaxInt64
	}
	return items[i].at
}

func lowest(items []item) uint64 {
	n := uint64(math.MaxUint64)
	for _, it := range items {
		n = min(n, it.m.N)
	}
	return n
}

// gap is a notice that waits, and the lowest stamp that it stands for.
type gap struct {
	proto.Gap
	from uint64
}

// gaps are merged by reason, so there are never more than a few.
type gaps []gap

func (gs *gaps) add(g gap) {
	for i := range *gs {
		old := &(*gs)[i]
		if old.Reason == g.Reason && (old.N == 0) == (g.N == 0) && (old.Count == 0) == (g.Count == 0) {
			old.Count += g.Count
			old.N, old.from = max(old.N, g.N), min(old.from, g.from)
			return
		}
	}
	*gs = append(*gs, g)
}

// lose records that m will not be delivered.
func (gs *gaps) lose(m *proto.Message, reason proto.Reason) {
	g := gap{proto.Gap{Reason: reason, Count: 1}, m.N}
	if !m.Keyed() {
		g.N = m.N
	}
	gs.add(g)
}

// flush goes in order of N, because a client discards a gap below its mark.
func (gs *gaps) flush(id flowID, sink Sink) (used int) {
	slices.SortFunc(*gs, func(a, b gap) int { return cmp.Compare(a.N, b.N) })
	for _, g := range *gs {
		used += sink.Gap(id.sub, id.topic, g.Gap)
	}
	*gs = (*gs)[:0]
	return used
}

func (gs *gaps) oldest() uint64 {
	n := uint64(math.MaxUint64)
	for _, g := range *gs {
		n = min(n, g.from)
	}
	return n
}
