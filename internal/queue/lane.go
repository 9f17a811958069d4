package queue

import (
	"math"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

// quantum is how many bytes a flow may send before the next has its turn.
const quantum = 1024

// lane holds the events of one priority. While the reader keeps up they are a
// plain list, which is cheap. A backlog is sorted into flows, which take turns.
type lane struct {
	fresh        []item // empty unless flows is nil
	flows        *flows
	live, pulled int // bytes
}

type flows struct {
	byID   map[flowID]*flow
	turns  fifo[*flow] // the same flows
	recent *flow
	// wide are gaps in any topic of a subscription. They go before all events,
	// since a later event would hide the loss from a client that then resumes.
	wide map[uint64]*gaps
}

func (l *lane) book(it item, sign int) {
	if it.at == 0 {
		l.pulled += sign * size(it.m)
	} else {
		l.live += sign * size(it.m)
	}
}

// sort moves the plain list into flows.
func (l *lane) sort() {
	if l.flows != nil {
		return
	}
	l.flows = &flows{byID: map[flowID]*flow{}}
	for _, it := range l.fresh {
		l.flows.of(it).push(it)
	}
	l.clearFresh()
}

func (l *lane) clearFresh() {
	clear(l.fresh)
	l.fresh = l.fresh[:0]
}

func (fs *flows) of(it item) *flow {
	id := flowID{it.sub, it.m.Topic}
	if fs.recent != nil && fs.recent.flowID == id {
		return fs.recent
	}
	f := fs.byID[id]
	if f == nil {
		f = &flow{flowID: id}
		fs.byID[id] = f
		fs.turns.push(f)
	}
	fs.recent = f
	return f
}

func (fs *flows) wideOf(sub uint64) *gaps {
	if fs.wide == nil {
		fs.wide = map[uint64]*gaps{}
	}
	if fs.wide[sub] == nil {
		fs.wide[sub] = new(gaps)
	}
	return fs.wide[sub]
}

// all returns the flows, of which an unsorted lane has none.
func (l *lane) all() []*flow {
	if l.flows == nil {
		return nil
	}
	return l.flows.turns.all()
}

// sorted returns all that waits, as flows.
func (l *lane) sorted() []*flow {
	if len(l.fresh) > 0 {
		l.sort()
	}
	return l.all()
}

// file adds an event to its flow, and returns the older of two if it coalesced with another.
func (l *lane) file(it item, coalesce bool) (stale *proto.Message) {
	f := l.flows.of(it)
	if coalesce && it.m.Keyed() {
		if old := f.find(it.m.Slot); old != nil {
			if stale = it.m; it.m.N > old.m.N {
				l.book(*old, -1)
				f.keyedBytes += size(it.m) - size(old.m)
				stale, old.m = old.m, it.m
				l.book(*old, 1)
			}
			return stale
		}
	}
	f.push(it)
	l.book(it, 1)
	return nil
}

func (l *lane) notice(it item) {
	l.sort()
	g := gap{proto.Gap{Reason: it.m.Lost}, it.m.N}
	if it.m.Topic == "" {
		l.flows.wideOf(it.sub).add(g)
		return
	}
	if it.m.Unkeyed {
		g.N = it.m.N
	}
	l.flows.of(it).gaps.add(g)
}

func (l *lane) popFresh(room int, sink Sink) {
	for i, it := range l.fresh {
		if room <= 0 {
			l.fresh = slices.Delete(l.fresh, 0, i)
			return
		}
		room -= sink.Event(it.sub, it.m)
		l.book(it, -1)
	}
	l.clearFresh()
}

func (l *lane) popFlows(q *Queue, room int, wall uint64, sink Sink) {
	fs := l.flows
	for sub, wide := range fs.wide {
		if room <= 0 {
			return
		}
		room -= wide.flush(flowID{sub: sub}, sink)
		delete(fs.wide, sub)
	}
	for room > 0 && fs.turns.len() > 0 {
		f := fs.turns.pop()
		room -= l.turn(q, f, min(room, quantum), wall, sink)
		if f.events() > 0 {
			fs.turns.push(f)
		} else {
			fs.forget(f)
		}
	}
	if fs.turns.len() == 0 {
		l.flows = nil
	}
}

func (fs *flows) forget(f *flow) {
	delete(fs.byID, f.flowID)
	fs.recent = nil
}

// turn sends a flow's gaps and at least one of its events, if it has one.
func (l *lane) turn(q *Queue, f *flow, room int, wall uint64, sink Sink) (used int) {
	for f.events() > 0 && used < room {
		var it item
		if f.keyedNext() {
			it = f.popKeyed()
		} else {
			it = f.popPlain()
		}
		if it.m.ExpiredAt(wall) {
			q.lose(f, it, Expired)
			continue
		}
		l.book(it, -1)
		if len(f.gaps) > 0 {
			used += f.gaps.flush(f.flowID, sink)
		}
		used += sink.Event(it.sub, it.m)
	}
	return used + f.gaps.flush(f.flowID, sink)
}

// prune forgets the flows for which gone is true.
func (l *lane) prune(gone func(*flow) bool) {
	fs := l.flows
	if fs == nil {
		return
	}
	for range fs.turns.len() {
		if f := fs.turns.pop(); gone(f) {
			fs.forget(f)
		} else {
			fs.turns.push(f)
		}
	}
	if fs.turns.len() == 0 && len(fs.wide) == 0 {
		l.flows = nil
	}
}

func (l *lane) remove(sub uint64) {
	l.fresh = slices.DeleteFunc(l.fresh, func(it item) bool {
		if it.sub == sub {
			l.book(it, -1)
		}
		return it.sub == sub
	})
	if l.flows != nil {
		delete(l.flows.wide, sub)
	}
	l.prune(func(f *flow) bool {
		if f.sub == sub {
			l.unbook(f.plain.all())
			l.unbook(f.keyed.all())
		}
		return f.sub == sub
	})
}

func (l *lane) unbook(items []item) {
	for _, it := range items {
		l.book(it, -1)
	}
}

// since is when the live event that has waited longest came.
func (l *lane) since() time.Duration {
	at := time.Duration(math.MaxInt64)
	if i := slices.IndexFunc(l.fresh, func(it item) bool { return it.at != 0 }); i >= 0 {
		at = l.fresh[i].at
	}
	for _, f := range l.all() {
		at = min(at, since(f.plain.all()), since(f.keyed.all()))
	}
	return at
}

func (l *lane) oldest() uint64 {
	n := lowest(l.fresh)
	if l.flows == nil {
		return n
	}
	for _, f := range l.all() {
		plain := f.plain.all()
		n = min(n, lowest(plain[:min(1, len(plain))]), lowest(f.keyed.all()), f.gaps.oldest())
	}
	for _, wide := range l.flows.wide {
		n = min(n, wide.oldest())
	}
	return n
}
