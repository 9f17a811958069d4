package proto

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// Stamp identifies an event. Origin names one run of the node that stamped it.
// N rises with each event of that origin and with each event of a topic, and is
// also the event's time, in microseconds since 1970.
type Stamp struct {
	Origin, N uint64
}

// Time is when the server accepted the event.
func (s Stamp) Time() time.Time { return time.UnixMicro(int64(s.N)) }

// Cursor is a position in the flow of events: for each origin, everything up to
// its N is accounted for. A Cursor is never changed in place, so it can be shared.
type Cursor []Stamp

// Find returns the cursor's entry for origin.
func (c Cursor) Find(origin uint64) (n uint64, ok bool) {
	for _, s := range c {
		if s.Origin == origin {
			return s.N, true
		}
	}
	return 0, false
}

// At is the cursor's position for origin. An origin that the cursor does not
// name stands at the cursor's lowest N.
func (c Cursor) At(origin uint64) uint64 {
	if n, ok := c.Find(origin); ok {
		return n
	}
	return c.Lowest()
}

// Lowest is the lowest N of any origin, or 0 for an empty cursor.
func (c Cursor) Lowest() uint64 {
	if len(c) == 0 {
		return 0
	}
	n := c[0].N
	for _, s := range c[1:] {
		n = min(n, s.N)
	}
	return n
}

// Covers reports whether the event stamped s is accounted for.
func (c Cursor) Covers(s Stamp) bool { return s.N <= c.At(s.Origin) }

// Advance returns a cursor with the origins of to, each at the later of the
// two positions.
func (c Cursor) Advance(to Cursor) Cursor {
	return c.merge(to, func(a, b uint64) uint64 { return max(a, b) })
}

// Limit returns a cursor with the origins of c, each at the earlier of its
// positions in c and in to.
func (c Cursor) Limit(to Cursor) Cursor {
	return to.merge(c, func(a, b uint64) uint64 { return min(a, b) })
}

// merge returns base, copied only if pick moves one of its origins.
func (c Cursor) merge(base Cursor, pick func(a, b uint64) uint64) Cursor {
	merged := base
	for i, s := range base {
		if n := pick(s.N, c.At(s.Origin)); n != s.N {
			if &merged[0] == &base[0] {
				merged = slices.Clone(base)
			}
			merged[i].N = n
		}
	}
	return merged
}

// String gives the form that the HTTP API uses.
func (c Cursor) String() string {
	b := make([]byte, 0, 24)
	for i, s := range c {
		if i > 0 {
			b = append(b, '.')
		}
		b = strconv.AppendUint(b, s.Origin, 36)
		b = strconv.AppendUint(append(b, '-'), s.N, 36)
	}
	return string(b)
}

// ParseCursor reads what String wrote.
func ParseCursor(text string) (Cursor, error) {
	if text == "" {
		return nil, nil
	}
	var c Cursor
	for entry := range strings.SplitSeq(text, ".") {
		left, right, _ := strings.Cut(entry, "-")
		origin, errOrigin := strconv.ParseUint(left, 36, 53)
		n, errN := strconv.ParseUint(right, 36, 53)
		if errOrigin != nil || errN != nil {
			return nil, Errorf(CodeInvalid, "%.60q is not a cursor", text)
		}
		if len(c) == MaxOrigins {
			return nil, Errorf(CodeInvalid, "the cursor has more than %d entries", MaxOrigins)
		}
		c = append(c, Stamp{origin, n})
	}
	return c, nil
}
