package edge

import (
	"container/heap"
	"math"
	"slices"
	"time"
)

const never = time.Duration(math.MaxInt64)

// agenda is a heap of sessions by their due time. It stands in for a timer in each.
type agenda []*session

func (a *agenda) Len() int           { return len(*a) }
func (a *agenda) Less(i, j int) bool { return (*a)[i].due < (*a)[j].due }

func (a *agenda) Swap(i, j int) {
	h := *a
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (a *agenda) Push(x any) {
	x.(*session).place = len(*a)
	*a = append(*a, x.(*session))
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	(*a)[last].place, (*a)[last] = -1, nil
	*a = (*a)[:last]
	return nil
}

func (a *agenda) add(s *session) {
	s.due = never
	heap.Push(a, s)
}

func (a *agenda) remove(s *session) { heap.Remove(a, s.place) }

func (a *agenda) sessions() []*session { return slices.Clone(*a) }

// wakeBy has s woken no later than the millisecond after at. Rounding lets
// sessions share a tick.
func (a *agenda) wakeBy(s *session, at time.Duration) {
	if at < s.due-time.Millisecond && s.place >= 0 {
		s.due = at.Truncate(time.Millisecond) + time.Millisecond
		heap.Fix(a, s.place)
	}
}

func (a *agenda) next() time.Duration {
	if len(*a) == 0 {
		return never
	}
	return (*a)[0].due
}

// due returns a session whose time has come, or nil.
func (a *agenda) due(now time.Duration) *session {
	if a.next() > now {
		return nil
	}
	s := (*a)[0]
	s.due = never
	heap.Fix(a, 0)
	return s
}
