package topic

import (
	"cmp"
	"strings"
	"time"

	"github.com/buzz/buzz/proto"
)

// Limits bound what is kept of each topic. The tags give each flag's default and help.
type Limits struct {
	HistoryEvents int           `default:"1000"  help:"Unkeyed events kept for each topic, for clients that resume."`
	HistoryAge    time.Duration `default:"5m"    help:"How long history is kept."`
	MaxKeys       int           `default:"10000" help:"Keys in a topic's current state. Past that, the one updated longest ago is evicted."`
	DedupeWindow  time.Duration `default:"5m"    help:"How long an event's id is remembered."`
}

// Store is one home's topics. Times are microseconds since 1970. It is not safe
// for concurrent use.
type Store struct {
	limits Limits
	budget int64
	encode func(*proto.Event) []byte
	last   proto.Stamp

	topics  map[string]*topic
	tree    tree[*topic] // all but users' topics, which no wildcard matches
	all     []*topic
	changes []change // of the topics in tree, oldest first
	usage   Usage
	// Where Sweep and reclaim go on in all.
	sweepAt, reclaimAt int

	// What was lost with the topics that have been forgotten: by partition,
	// so that few other topics get a needless gap, and in all, for wildcards.
	forgot    [Partitions]losses
	forgotAny losses

	event proto.Event // reused, because it escapes through encode
}

// NewStore makes a store that stamps with origin and keeps within budget bytes.
// encode returns a new slice that holds the event's frame.
func NewStore(origin, now uint64, limits Limits, budget int64, encode func(*proto.Event) []byte) *Store {
	return &Store{
		limits: limits, budget: budget, encode: encode,
		last:   proto.Stamp{Origin: origin, N: now},
		topics: map[string]*topic{},
	}
}

func micros(d time.Duration) uint64 { return uint64(d.Microseconds()) }

// Last is the newest stamp.
func (s *Store) Last() proto.Stamp { return s.last }

// Bump makes every later stamp higher than n.
func (s *Store) Bump(n uint64) { s.last.N = max(s.last.N, n) }

// Publish stamps and keeps p. The message is nil if there is nothing to deliver.
func (s *Store) Publish(p *Publication, now uint64) (*proto.Message, Receipt, error) {
	if p.ID != "" && s.usage.IDs > s.budget/2 {
		return nil, Receipt{}, proto.Errorf(proto.CodeOverloaded, "the node has no memory for more event ids").After(time.Second)
	}
	t := s.open(p.Target())
	defer s.account(t, t.usage(), now)

	var slot proto.Slot
	if slot.Key = p.Key; p.Own {
		slot.Owner = p.Sender
	}
	if current := t.keys[slot]; p.IfN != 0 && (current == nil || current.N != p.IfN) {
		return nil, Receipt{Status: proto.Duplicate, Stamp: s.last}, nil
	}
	n := max(s.last.N+1, now)
	if p.ID != "" {
		if first := s.remember(t, hashID(slot.Owner, p.ID), n, now); first != n {
			return nil, Receipt{Status: proto.Duplicate, Stamp: proto.Stamp{Origin: s.last.Origin, N: first}}, nil
		}
	}
	s.last.N = n
	m := s.message(p, t.name, slot)
	t.keep(m)
	s.touch(t, n)
	t.trim(&s.limits, now)
	return m, Receipt{Stamp: m.Stamp}, nil
}

// remember returns the stamp of the first event with id, which is n if id is new.
func (s *Store) remember(t *topic, id idHash, n, now uint64) uint64 {
	if t.trim(&s.limits, now); t.ids == nil {
		t.ids = &idSet{stamps: map[idHash]uint64{}}
	}
	if first, seen := t.ids.stamps[id]; seen {
		return first
	}
	t.ids.add(id, n)
	return n
}

func (s *Store) message(p *Publication, name string, slot proto.Slot) *proto.Message {
	m := &proto.Message{Stamp: s.last, Topic: name, Priority: p.Priority, Deleted: p.Flags&proto.Delete != 0}
	s.event = proto.Event{N: m.N, Data: p.Data, Key: p.Key, Sender: p.Sender}
	if p.Key != "" {
		m.Slot = slot
		if slot.Owner != "" {
			s.event.Flags |= proto.OwnKey
		}
	}
	if m.Deleted {
		s.event.Flags |= proto.Deleted
	} else if p.TTL > 0 {
		m.Expires = m.N + micros(p.TTL)
	}
	if p.Flags&proto.Ephemeral != 0 && !m.Deleted {
		m.Holder = cmp.Or(p.Via, m.Origin)
	}
	if p.Flags&proto.NoEcho != 0 {
		m.Mute = p.Client
	}
	m.Frame = s.encode(&s.event)
	s.event.Data = nil
	return m
}

func (s *Store) forgotten(name string) *losses {
	return &s.forgot[Partition(name)]
}

// open finds or makes a topic.
func (s *Store) open(name string) *topic {
	if t := s.topics[name]; t != nil {
		return t
	}
	t := &topic{name: strings.Clone(name), place: len(s.all)}
	if lost := *s.forgotten(name); lost != (losses{}) {
		t.lost = &lost
	}
	s.topics[t.name] = t
	s.all = append(s.all, t)
	s.usage.Topics += t.overhead()
	if _, user := proto.TopicUser(name); !user {
		s.tree.put(t.name, t)
	}
	return t
}

func (s *Store) forget(t *topic) {
	_, user := proto.TopicUser(t.name)
	if t.lost != nil {
		s.forgotten(t.name).merge(t.lost)
		if !user {
			s.forgotAny.merge(t.lost)
		}
	}
	if !user {
		s.tree.remove(t.name)
	}
	delete(s.topics, t.name)
	t.changed = 0
	s.usage.Topics -= t.overhead()
	last := len(s.all) - 1
	s.all[t.place] = s.all[last]
	s.all[t.place].place = t.place
	s.all[last] = nil
	s.all = s.all[:last]
}

// Begin says where a subscription starts that asks to resume from a cursor, if
// this store is the only home.
func (s *Store) Begin(from proto.Cursor) Start {
	start := Start{Now: proto.Cursor{s.last}, From: from}
	n, known := from.Find(s.last.Origin)
	switch {
	case len(from) == 0:
		start.From = start.Now
	case !known:
		// All that this run has seen came after the cursor.
		start.From, start.Gap, start.Forget = proto.Cursor{{Origin: s.last.Origin}}, proto.Reset, true
	case n > s.last.N:
		start.From, start.Gap = start.Now, proto.Reset
	case len(from) > 1:
		start.From, start.Gap = proto.Cursor{{Origin: s.last.Origin, N: n}}, proto.Reset
	}
	return start
}
