package client

import (
	"maps"
	"strings"

	"github.com/buzz/buzz/proto"
)

// marks remember what a subscription has given to the app above its cursor, so
// that repeats and older values of a key can be dropped.
type marks struct {
	topics map[string]*topicMarks
	// floor is the stamp at and below which marks are no longer needed.
	floor uint64
	// size counts topics and keys. A sweep waits until it has doubled, which
	// keeps the cost of sweeping constant for each mark.
	size, swept int
}

type topicMarks struct {
	lanes [proto.Lanes]uint64
	keys  map[string]uint64 // by slotName
}

// keyEnd is in no text on the wire, which is all UTF-8.
const keyEnd = "\xff"

// slotName is one string, which a map finds much faster than two.
func slotName(slot proto.Slot) string {
	if slot.Owner == "" {
		return slot.Key
	}
	return slot.Key + keyEnd + slot.Owner
}

func (m *marks) of(topic string) *topicMarks {
	t := m.topics[topic]
	if t == nil {
		if m.topics == nil {
			m.topics = map[string]*topicMarks{}
		}
		t = new(topicMarks)
		m.topics[topic] = t
		m.size++
	}
	return t
}

// raise moves the mark of a key, or without one of a lane, up to n. It reports
// false if the mark was there already.
func (m *marks) raise(t *topicMarks, p proto.Priority, slot proto.Slot, n uint64) bool {
	if slot.Key == "" {
		if n <= t.lanes[p] {
			return false
		}
		t.lanes[p] = n
		return true
	}
	name := slotName(slot)
	mark, known := t.keys[name]
	if n <= mark {
		return false
	}
	if !known {
		if t.keys == nil {
			t.keys = map[string]uint64{}
		}
		m.size++
	}
	t.keys[name] = n
	return true
}

// retire lets the marks at or below floor go.
func (m *marks) retire(floor uint64) {
	m.floor = floor
	if m.size < 2*m.swept+64 {
		return
	}
	m.size = 0
	maps.DeleteFunc(m.topics, func(_ string, t *topicMarks) bool {
		maps.DeleteFunc(t.keys, func(_ string, n uint64) bool { return n <= floor })
		if len(t.keys) == 0 && max(t.lanes[proto.Normal], t.lanes[proto.High], t.lanes[proto.Low]) <= floor {
			return true
		}
		m.size += 1 + len(t.keys)
		return false
	})
	m.swept = m.size
}

// savedMark is one mark in a cache.
type savedMark struct {
	Topic string         `json:",omitempty"`
	Lane  proto.Priority `json:",omitempty"`
	Owner string         `json:",omitempty"`
	Key   string         `json:",omitempty"`
	N     uint64
}

func (m *marks) list() []savedMark {
	var all []savedMark
	for topic, t := range m.topics {
		for _, p := range proto.ByUrgency {
			if t.lanes[p] > m.floor {
				all = append(all, savedMark{Topic: topic, Lane: p, N: t.lanes[p]})
			}
		}
		for name, n := range t.keys {
			if key, owner, _ := strings.Cut(name, keyEnd); n > m.floor {
				all = append(all, savedMark{Topic: topic, Owner: owner, Key: key, N: n})
			}
		}
	}
	return all
}
