package topic

import "github.com/buzz/buzz/proto"

// topic is what a home keeps of one topic. Keyed events are not in its history:
// only the newest of a key is worth replaying, and a flood of them then evicts
// nothing else.
type topic struct {
	name    string
	changed uint64 // as in Store.changes
	place   int    // in Store.all
	history log
	state   log
	keys    map[proto.Slot]*proto.Message
	ids     *idSet
	lost    *losses
	lanes   uint8 // a bit for each priority ever kept
	// How many entries of state are deletions, how many have a ttl, and how many are ephemeral.
	deleted, expiring, leased int
}

// losses are, for each lane, the highest stamps of events that are gone without
// having been superseded. A cursor below one gets a gap.
type losses [proto.Lanes]struct {
	history uint64
	evicted uint64 // keys that were current, so a snapshot is now incomplete
	lapsed  uint64 // keys that were deleted or had expired
}

func (l *losses) merge(other *losses) {
	for i := range l {
		l[i].history = max(l[i].history, other[i].history)
		l[i].evicted = max(l[i].evicted, other[i].evicted)
		l[i].lapsed = max(l[i].lapsed, other[i].lapsed)
	}
}

func (t *topic) keep(m *proto.Message) {
	t.lanes |= 1 << m.Priority
	if !m.Keyed() {
		t.history.add(m)
		return
	}
	if old := t.keys[m.Slot]; old != nil {
		t.unlist(old)
	} else if t.keys == nil {
		t.keys = map[proto.Slot]*proto.Message{}
	}
	t.keys[m.Slot] = m
	t.state.add(m)
	t.tally(m, 1)
}

func (t *topic) tally(m *proto.Message, delta int) {
	if m.Holder != 0 {
		t.leased += delta
	}
	if m.Deleted {
		t.deleted += delta
	} else if m.Expires != 0 {
		t.expiring += delta
	}
}

func (t *topic) unlist(m *proto.Message) {
	t.state.remove(m)
	t.tally(m, -1)
}

// drop evicts m and records the loss.
func (t *topic) drop(m *proto.Message, now uint64) {
	if t.lost == nil {
		t.lost = new(losses)
	}
	lost := &t.lost[m.Priority]
	if !m.Keyed() {
		t.history.remove(m)
		lost.history = max(lost.history, m.N)
		return
	}
	t.unlist(m)
	delete(t.keys, m.Slot)
	if m.Deleted || m.ExpiredAt(now) {
		lost.lapsed = max(lost.lapsed, m.N)
	} else {
		lost.evicted = max(lost.evicted, m.N)
	}
}

// trim drops what is past the limits of count and age.
func (t *topic) trim(limits *Limits, now uint64) {
	for m := t.history.oldest(); m != nil; m = t.history.oldest() {
		if t.history.count <= limits.HistoryEvents && m.N+micros(limits.HistoryAge) > now {
			break
		}
		t.drop(m, now)
	}
	// Deleted keys make way before current ones do. Looking for them takes a
	// scan, so it is done only when it frees a good part of the room.
	if t.state.count > limits.MaxKeys && t.deleted > limits.MaxKeys/16 {
		t.dropDead(now, now)
	}
	for t.state.count-t.deleted > limits.MaxKeys {
		t.drop(t.state.oldest(), now)
	}
	if t.ids != nil && t.ids.expire(now, micros(limits.DedupeWindow)) {
		t.ids = nil
	}
}

// dropDead drops the deleted and expired keys that were published up to before.
func (t *topic) dropDead(before, now uint64) {
	if t.deleted+t.expiring == 0 {
		return
	}
	var dead []*proto.Message
	for _, e := range t.state.entries {
		if e.n > before {
			break
		}
		if e.m != nil && (e.m.Deleted || e.m.ExpiredAt(now)) {
			dead = append(dead, e.m)
		}
	}
	for _, m := range dead {
		t.drop(m, now)
	}
}

// dropInboxPush forgets a push that was published up to before. That is no loss:
// its messages are in the store, where a client looks each time it connects.
func (t *topic) dropInboxPush(before uint64) {
	m := t.keys[proto.Slot{Key: proto.InboxKey}]
	if _, user := proto.TopicUser(t.name); user && m != nil && m.N <= before {
		t.unlist(m)
		delete(t.keys, m.Slot)
	}
}

func (t *topic) empty() bool { return t.history.count == 0 && t.state.count == 0 && t.ids == nil }
