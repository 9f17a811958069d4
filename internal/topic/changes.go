package topic

import (
	"slices"
	"sort"

	"github.com/buzz/buzz/proto"
)

// change says that a topic has no event above n. It is out of date unless the
// topic's changed is n too.
type change struct {
	n uint64
	t *topic
}

func (c change) stale() bool { return c.t.changed != c.n }

// touch records that t has an event stamped n, so that a client which was away
// for a moment need not look at every topic of its wildcard.
func (s *Store) touch(t *topic, n uint64) {
	if _, user := proto.TopicUser(t.name); user {
		return
	}
	if last := len(s.changes) - 1; last >= 0 {
		if n = max(n, s.changes[last].n+1); s.changes[last].t == t {
			s.changes = s.changes[:last]
		}
	}
	if t.changed = n; len(s.changes) > 2*s.tree.size+16 {
		s.changes = slices.DeleteFunc(s.changes, change.stale)
	}
	s.changes = append(s.changes, change{n, t})
}

// changedSince visits the topics of a wildcard that may have events above n, and
// maybe others. It goes by time or by name, whichever has less to look at.
func (s *Store) changedSince(pattern string, n uint64, visit func(*topic)) {
	recent := s.changes[sort.Search(len(s.changes), func(i int) bool { return s.changes[i].n > n }):]
	if len(recent) >= s.tree.sizeUnder(pattern) {
		s.tree.topicsOf(pattern, true, visit)
		return
	}
	for _, c := range recent {
		if !c.stale() && proto.Covers(pattern, c.t.name) {
			visit(c.t)
		}
	}
}
