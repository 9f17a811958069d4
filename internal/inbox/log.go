package inbox

import (
	"math"
	"sort"
	"time"

	"github.com/buzz/buzz/proto"
)

// maxDead bounds the replaced and expired messages that are yet to be removed.
const maxDead = 100_000

// position is a place in a log. seq counts from 1, and is what the store goes
// by. Clients go by n, which is a time, so that what they remember from before
// a backup was restored acknowledges nothing that is sent after.
type position struct{ seq, n uint64 }

// entry is a message without its payload.
type entry struct {
	position
	expires           uint64 // by its own ttl, or 0
	id, key, category string
	priority          proto.Priority
	replaced          bool
	// The payload is size bytes at offset in the row that starts with message row.
	row          uint64
	offset, size int
}

// floor describes what has been removed from the start of a log.
type floor struct {
	position
	// lost is the last message that went before every device had it, and reason says why.
	lost   uint64
	reason proto.Reason
	// vague is the last that was replaced, so a gap from before it can't be counted.
	vague uint64
}

// log is the index of one user's inbox. It does no I/O.
type log struct {
	limits  *Settings
	floor   floor
	last    position
	entries []entry // above the floor; a hole is of replaced messages
	keys    map[string]uint64
	ids     map[string]uint64 // to n

	// The acknowledgements, and how far a webhook has reported their absence, as seqs.
	highest   uint64
	devices   map[string]uint64
	announced uint64

	// What waits above highest, as of the last count. None of it expires before countAt.
	waiting, waitingBytes int
	countAt               uint64

	confirmed time.Time // when the store last showed that this is all of it
	tidyAt    uint64
	litter    bool // there are rows below the floor
}

func (l *log) weight() uint32 { return uint32(600 + 250*len(l.entries) + 100*len(l.devices)) }

// above is the index of the first entry after seq.
func (l *log) above(seq uint64) int {
	return sort.Search(len(l.entries), func(i int) bool { return l.entries[i].seq > seq })
}

// seqAt is the last message that a client at n has passed.
func (l *log) seqAt(n uint64) uint64 {
	if i := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].n > n }); i > 0 {
		return l.entries[i-1].seq
	}
	if n >= l.floor.n {
		return l.floor.seq
	}
	return 0
}

// acked is where a device starts. One that is new, or has no name, follows the user's highest.
func (l *log) acked(device string) uint64 {
	if seq, known := l.devices[device]; known {
		return seq
	}
	return l.highest
}

func (l *log) deadline(e *entry) uint64 {
	if byAge := e.n + micros(l.limits.InboxAge); e.expires == 0 || byAge < e.expires {
		return byAge
	}
	return e.expires
}

func (l *log) live(e *entry, now uint64) bool { return !e.replaced && now < l.deadline(e) }

// holder is the newest message with key, or nil.
func (l *log) holder(key string) *entry {
	if seq, ok := l.keys[key]; ok {
		return &l.entries[l.above(seq-1)]
	}
	return nil
}

// index appends e.
func (l *log) index(e entry) {
	if e.key != "" {
		if old := l.holder(e.key); old != nil {
			old.replaced = true
		} else if l.keys == nil {
			l.keys = map[string]uint64{}
		}
		l.keys[e.key] = e.seq
	}
	if e.id != "" {
		if l.ids == nil {
			l.ids = map[string]uint64{}
		}
		l.ids[e.id] = e.n
	}
	l.entries, l.last = append(l.entries, e), e.position
}

func (l *log) count(now uint64) {
	l.waiting, l.waitingBytes, l.countAt = 0, 0, math.MaxUint64
	for i := l.above(l.highest); i < len(l.entries); i++ {
		if e := &l.entries[i]; l.live(e, now) {
			l.waiting, l.waitingBytes, l.countAt = l.waiting+1, l.waitingBytes+e.size, min(l.countAt, l.deadline(e))
		}
	}
}

// add appends a message to the row that starts at row, unless the inbox is full.
func (l *log) add(p *proto.Publish, row uint64, offset int, now uint64) error {
	if now >= l.countAt {
		l.count(now)
	}
	waiting, bytes := l.waiting+1, l.waitingBytes+len(p.Data)
	if old := l.holder(p.Key); old != nil && old.seq > l.highest && l.live(old, now) {
		waiting, bytes = waiting-1, bytes-old.size
	}
	switch {
	case waiting > l.limits.InboxMessages:
		return proto.Errorf(proto.CodeLimit, "the user's inbox is full: it has %d unacknowledged messages, and inbox-messages is %d", l.waiting, l.limits.InboxMessages)
	case bytes > l.limits.InboxBytes:
		return proto.Errorf(proto.CodeLimit, "the user's inbox is full: it has %d unacknowledged bytes, and inbox-bytes is %d", l.waitingBytes, l.limits.InboxBytes)
	case len(l.entries)-l.above(l.highest)-l.waiting >= maxDead:
		return proto.Errorf(proto.CodeLimit, "the user's inbox is full: it has %d replaced or expired messages that are yet to be removed", maxDead)
	}
	e := entry{
		position: position{l.last.seq + 1, max(l.last.n+1, now)},
		id:       p.ID, key: p.Key, category: p.Category, priority: p.Priority, row: row, offset: offset, size: len(p.Data),
	}
	if p.TTL > 0 {
		e.expires = e.n + max(micros(p.TTL), 1)
	}
	l.index(e)
	l.waiting, l.waitingBytes, l.countAt = waiting, bytes, min(l.countAt, l.deadline(&e))
	return nil
}

// raise moves the user's highest acknowledgement up to seq.
func (l *log) raise(seq, now uint64) {
	for i := l.above(l.highest); i < len(l.entries) && l.entries[i].seq <= seq; i++ {
		// If one that was counted has since expired, countAt has passed too.
		if e := &l.entries[i]; l.live(e, now) {
			l.waiting, l.waitingBytes = l.waiting-1, l.waitingBytes-e.size
		}
	}
	l.highest = seq
}

func (e *entry) letter(after uint64, data []byte) proto.Letter {
	return proto.Letter{
		N: e.n, After: after, Flags: proto.HasMessage, Data: data,
		Priority: e.priority, Key: e.key, Category: e.category, ID: e.id,
	}
}
