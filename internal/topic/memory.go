package topic

import "strings"

// Usage is an estimate of a store's memory, in bytes.
type Usage struct {
	History, State, IDs, Topics int64
}

// Total is all of it.
func (u Usage) Total() int64 { return u.History + u.State + u.IDs + u.Topics }

// Usage estimates the store's memory.
func (s *Store) Usage() Usage { return s.usage }

// Len is the number of topics.
func (s *Store) Len() int { return len(s.all) }

func (t *topic) usage() Usage {
	return Usage{History: t.history.bytes, State: t.state.bytes, IDs: t.ids.bytes()}
}

// overhead allows for a branch of the tree at each segment but the first two,
// which topics mostly share.
func (t *topic) overhead() int64 {
	return int64(320 + len(t.name) + 300*max(0, strings.Count(t.name, ".")-1))
}

// settle books a change to t, and forgets t if nothing is left of it.
func (s *Store) settle(t *topic, before Usage) {
	after := t.usage()
	s.usage.History += after.History - before.History
	s.usage.State += after.State - before.State
	s.usage.IDs += after.IDs - before.IDs
	if t.empty() {
		s.forget(t)
	}
}

// account books a change to t, and then keeps the store within its budget.
func (s *Store) account(t *topic, before Usage, now uint64) {
	s.settle(t, before)
	// Each step looks at one topic. The bound keeps a publish quick when a few
	// large topics hide among many small ones: later calls go on from here.
	for step := 0; step < 4096 && s.usage.Total() > s.budget && s.usage.History+s.usage.State > 0; step++ {
		s.reclaimAt = (s.reclaimAt + 1) % len(s.all)
		s.reclaim(s.all[s.reclaimAt], now)
	}
}

// reclaim drops the older half of t's history or state, if t has more than its
// share. History goes more readily, since it would soon go anyway.
func (s *Store) reclaim(t *topic, now uint64) {
	l, total := &t.history, s.usage.History
	if 3*total < s.usage.State {
		l, total = &t.state, s.usage.State
	}
	if l.bytes*int64(len(s.all)) < total {
		return
	}
	defer s.settle(t, t.usage())
	for keep := l.count / 2; l.count > keep; {
		t.drop(l.oldest(), now)
	}
}

// Sweep drops what has aged in the next part of the topics. parts calls look at
// all of them.
func (s *Store) Sweep(now uint64, parts int) {
	for range min(len(s.all), len(s.all)/parts+1) {
		s.sweepAt = (s.sweepAt + 1) % len(s.all)
		t := s.all[s.sweepAt]
		before := t.usage()
		t.trim(&s.limits, now)
		aged := now - min(now, micros(s.limits.HistoryAge))
		t.dropDead(aged, now)
		t.dropInboxPush(aged)
		s.settle(t, before)
	}
}
