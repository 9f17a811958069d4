package topic

import (
	"container/heap"
	"slices"

	"github.com/buzz/buzz/proto"
)

// roomPerRun widens the pages of a wildcard with many topics. Each page has to
// look at all of them, so pages of a fixed size would take quadratic time.
const roomPerRun = 32

// Read answers q.
func (s *Store) Read(q Query, now uint64) Page {
	r := reading{Query: q, origin: s.last.Origin, now: now}
	add := func(t *topic) {
		before := t.usage()
		t.trim(&s.limits, now)
		r.addTopic(t)
		s.settle(t, before)
	}
	if !proto.Exact(q.Pattern) {
		r.addLosses("", &s.forgotAny)
		s.changedSince(q.Pattern, slices.Concat(q.History, q.State).Lowest(), add)
	} else if t := s.topics[q.Pattern]; t != nil {
		add(t)
	} else {
		r.addLosses(q.Pattern, s.forgotten(q.Pattern))
	}

	upto := s.last
	room := max(q.Room, roomPerRun*len(r.runs))
	heap.Init(&r.runs)
	for len(r.runs) > 0 {
		m := r.runs[0][0].m
		// Notices can share a stamp, and a page must not end between them.
		if count := len(r.page.Events); room <= 0 && count > 0 && m.N > r.page.Events[count-1].N {
			upto.N, r.page.More = r.page.Events[count-1].N, true
			break
		}
		r.page.Events = append(r.page.Events, m)
		room -= len(m.Frame) + 16
		if r.runs[0] = r.skip(r.runs[0][1:]); len(r.runs[0]) == 0 {
			heap.Pop(&r.runs)
		} else {
			heap.Fix(&r.runs, 0)
		}
	}
	r.page.Upto = proto.Cursor{upto}
	return r.page
}

// reading merges the logs of the topics that a query matches.
type reading struct {
	Query
	origin, now uint64
	runs        runs
	page        Page
}

func (r *reading) addTopic(t *topic) {
	if t.lost != nil {
		r.addLosses(t.name, t.lost)
	}
	if t.lanes&(1<<r.Lane) == 0 {
		return
	}
	if len(r.History) > 0 {
		r.add(r.skip(t.history.after(r.History.Lowest())))
	}
	if len(r.State) > 0 {
		r.add(r.skip(t.state.after(r.State.Lowest())))
	}
}

func (r *reading) add(run []entry) {
	if len(run) > 0 {
		r.runs = append(r.runs, run)
	}
}

func (r *reading) addLosses(name string, all *losses) {
	notice := func(n uint64, unkeyed bool) {
		r.add([]entry{{n, &proto.Message{
			Stamp: proto.Stamp{Origin: r.origin, N: n}, Topic: name, Priority: r.Lane,
			Lost: proto.Evicted, Unkeyed: unkeyed,
		}}})
	}
	lost := all[r.Lane]
	if len(r.History) > 0 && lost.history > r.History.At(r.origin) {
		notice(lost.history, true)
	}
	if len(r.State) == 0 {
		return
	}
	at := r.State.At(r.origin)
	r.page.Incomplete = r.page.Incomplete || lost.evicted > at
	if n := max(lost.evicted, lost.lapsed); n > max(at, r.Since.At(r.origin)) {
		notice(n, false)
	}
}

// skip drops the entries at the start of run that the query does not want.
func (r *reading) skip(run []entry) []entry {
	for len(run) > 0 && !r.wants(run[0].m) {
		run = run[1:]
	}
	return run
}

func (r *reading) wants(m *proto.Message) bool {
	switch {
	case m == nil || m.Priority != r.Lane:
		return false
	case !m.Keyed():
		return !r.History.Covers(m.Stamp)
	case m.Deleted || m.ExpiredAt(r.now):
		return !r.State.Covers(m.Stamp) && !r.Since.Covers(m.Stamp)
	default:
		return !r.State.Covers(m.Stamp)
	}
}

// runs is a heap of runs by their first stamp.
type runs [][]entry

func (h *runs) Len() int           { return len(*h) }
func (h *runs) Less(i, j int) bool { return (*h)[i][0].n < (*h)[j][0].n }
func (h *runs) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *runs) Push(x any)         { *h = append(*h, x.([]entry)) }
func (h *runs) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

// Snapshot is a topic's current state.
type Snapshot struct {
	// Cursor is where a subscription goes on from this state.
	Cursor proto.Cursor
	// Events has the newest event of each key, oldest first.
	Events     []*proto.Message
	Incomplete bool
}

// Snapshot returns the current state of the named topic.
func (s *Store) Snapshot(name string, now uint64) Snapshot {
	snap := Snapshot{Cursor: proto.Cursor{s.last}}
	lost := s.forgotten(name)
	if t := s.topics[name]; t != nil {
		lost = t.lost
		for _, e := range t.state.entries {
			if e.m != nil && !e.m.Deleted && !e.m.ExpiredAt(now) {
				snap.Events = append(snap.Events, e.m)
			}
		}
	}
	if lost != nil {
		for _, lane := range lost {
			snap.Incomplete = snap.Incomplete || lane.evicted != 0
		}
	}
	return snap
}
