package heat

import (
	"encoding/binary"
	"errors"
)

var errDamaged = errors.New("a record is cut short or malformed")

// writer appends the fields of stored records, and of batches between nodes.
type writer []byte

func (w *writer) numbers(values ...uint64) {
	for _, v := range values {
		*w = binary.AppendUvarint(*w, v)
	}
}

func (w *writer) hash(v uint64) { *w = binary.LittleEndian.AppendUint64(*w, v) }

func (w *writer) text(s string) {
	w.numbers(uint64(len(s)))
	*w = append(*w, s...)
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// reader undoes writer. After its first error it has nothing left, and returns zeros.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail() { r.rest, r.err = nil, errDamaged }

func (r *reader) number() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// count reads the number of things that follow, each at least a byte.
func (r *reader) count() int {
	n := r.number()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

func (r *reader) hash() uint64 {
	if len(r.rest) < 8 {
		r.fail()
		return 0
	}
	v := binary.LittleEndian.Uint64(r.rest)
	r.rest = r.rest[8:]
	return v
}

func (r *reader) bytes() []byte {
	n := r.count()
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) text() string { return string(r.bytes()) }
