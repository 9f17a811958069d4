package topic

import (
	"slices"
	"sort"

	"github.com/buzz/buzz/proto"
)

// entry keeps its stamp after its message is gone, so that a log stays searchable.
type entry struct {
	n uint64
	m *proto.Message
}

// log holds messages in the order of their stamps. Its first entry is never a hole.
type log struct {
	entries []entry
	count   int
	bytes   int64
}

// messageOverhead is the memory that a kept message takes beside its frame.
const messageOverhead = 160

func cost(m *proto.Message) int64 {
	n := messageOverhead + cap(m.Frame)
	if m.Keyed() {
		n += 64 + len(m.Slot.Key)
	}
	return int64(n)
}

func (l *log) add(m *proto.Message) {
	l.entries = append(l.entries, entry{m.N, m})
	l.count++
	l.bytes += cost(m)
}

// oldest is nil if the log is empty.
func (l *log) oldest() *proto.Message {
	if l.count == 0 {
		return nil
	}
	return l.entries[0].m
}

// after returns the entries whose stamps are above n, holes included.
func (l *log) after(n uint64) []entry {
	if len(l.entries) == 0 || l.entries[0].n > n {
		return l.entries
	}
	return l.entries[sort.Search(len(l.entries), func(i int) bool { return l.entries[i].n > n }):]
}

func (l *log) remove(m *proto.Message) {
	l.after(m.N - 1)[0].m = nil
	l.count--
	l.bytes -= cost(m)
	if l.count == 0 {
		l.entries = nil
		return
	}
	for l.entries[0].m == nil {
		l.entries = l.entries[1:]
	}
	if len(l.entries) > 2*l.count+8 {
		l.entries = slices.DeleteFunc(l.entries, func(e entry) bool { return e.m == nil })
	}
}
