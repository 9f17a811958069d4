package store

import (
	"bytes"
	"encoding/binary"
	"strings"
	"time"

	"github.com/buzz/buzz/proto"
)

// A key in Pebble is the table, 00, the partition with each 00 written as
// 00 FF, then 00 01 and the sort key. A value is the expiry in milliseconds
// (or 0) and the length of Value, both as varints, then Value and Body.

var errDamaged = proto.Errorf(proto.CodeInternal, "a stored row is damaged")

func tablePrefix(t Table) []byte { return append([]byte(t), 0) }

func tableEnd(t Table) []byte { return append([]byte(t), 1) }

func appendKey(b []byte, t Table, k Key) []byte {
	b = append(append(b, t...), 0)
	b = append(b, strings.ReplaceAll(k.Part, "\x00", "\x00\xff")...)
	return append(append(b, 0, 1), k.Sort...)
}

// bounds are the Pebble keys between which a partition has the sort keys from up to to.
func bounds(t Table, part, from, to string) (lower, upper []byte) {
	lower, upper = appendKey(nil, t, Key{part, from}), appendKey(nil, t, Key{part, to})
	if to == "" {
		upper[len(upper)-1]++
	}
	return lower, upper
}

func parseKey(t Table, b []byte) (Key, error) {
	part, sort, ok := strings.Cut(string(b[len(t)+1:]), "\x00\x01")
	if !ok {
		return Key{}, errDamaged
	}
	return Key{strings.ReplaceAll(part, "\x00\xff", "\x00"), sort}, nil
}

func appendValue(b []byte, r *Row) []byte {
	var expires int64
	if !r.Expires.IsZero() {
		expires = max(r.Expires.UnixMilli(), 1)
	}
	b = binary.AppendUvarint(b, uint64(expires))
	b = binary.AppendUvarint(b, uint64(len(r.Value)))
	return append(append(b, r.Value...), r.Body...)
}

// parseValue gives a row without its key, whose bytes are still b's.
func parseValue(b []byte) (r Row, err error) {
	expires, n := binary.Uvarint(b)
	if n <= 0 {
		return r, errDamaged
	}
	size, m := binary.Uvarint(b[n:])
	if m <= 0 || size > uint64(len(b)-n-m) {
		return r, errDamaged
	}
	if expires != 0 {
		r.Expires = time.UnixMilli(int64(expires))
	}
	b = b[n+m:]
	r.Value, r.Body = b[:size], b[size:]
	return r, nil
}

func (r *Row) expired(now time.Time) bool { return !r.Expires.IsZero() && !r.Expires.After(now) }

// detach copies the row's bytes out of Pebble's buffers.
func (r *Row) detach(noBody bool) {
	if noBody {
		r.Body = nil
	}
	r.Value, r.Body = bytes.Clone(orNil(r.Value)), bytes.Clone(orNil(r.Body))
}

func orNil(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b
}
