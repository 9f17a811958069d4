package codec

import (
	"encoding/binary"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/buzz/buzz/proto"
)

const maxPrefix = 4

// Split finds the first frame in buf. size is the frame's length with its
// prefix, or 0 if the prefix is incomplete; body is nil unless all of the frame
// is there. A body longer than limit is an error as soon as its prefix is read.
func Split(buf []byte, limit int) (body []byte, size int, err error) {
	length, n := binary.Uvarint(buf[:min(len(buf), maxPrefix)])
	switch {
	case n == 0 && len(buf) < maxPrefix:
		return nil, 0, nil
	case n == 0:
		return nil, 0, proto.Errorf(proto.CodeTooLarge, "a frame is over the limit of %d bytes", limit)
	case length > uint64(limit):
		return nil, 0, proto.Errorf(proto.CodeTooLarge, "a frame of %d bytes is over the limit of %d", length, limit)
	}
	size = n + int(length)
	if size > len(buf) {
		return nil, size, nil
	}
	return buf[n:size:size], size, nil
}

// Decoder decodes frame bodies. Its zero value is ready for use, by one
// goroutine at a time.
type Decoder struct {
	// New makes the frame for a type, or returns nil. It defaults to proto.NewFrame.
	New func(proto.Type) proto.Frame

	r     reader
	event proto.Event
}

// Decode decodes a body that Split found. Byte fields point into body, and a
// *proto.Event is overwritten by the next call. A frame of an unknown type is a
// *proto.Unknown, and unknown fields at the end of a frame are ignored.
func (d *Decoder) Decode(body []byte) (proto.Frame, error) {
	r := &d.r
	t := r.start(body)
	if r.problem != "" {
		return nil, proto.Errorf(proto.CodeProtocol, "malformed frame: %s", r.problem)
	}
	f := d.blank(t)
	f.Visit(r)
	if r.left == 0 && len(r.rest) > 0 {
		r.fail("bytes follow its last field")
	}
	r.rest = nil
	if r.problem != "" {
		return nil, proto.Errorf(proto.CodeProtocol, "malformed frame of type %d: %s", t, r.problem)
	}
	return f, nil
}

func (d *Decoder) blank(t proto.Type) proto.Frame {
	var f proto.Frame
	switch {
	case d.New != nil:
		f = d.New(t)
	case t == proto.TypeEvent:
		d.event = proto.Event{}
		return &d.event
	default:
		f = proto.NewFrame(t)
	}
	if f == nil {
		return &proto.Unknown{Of: t}
	}
	return f
}

// reader is the decoding side of proto.Fields. It takes values straight from the
// slice. The library's decoder believes any length and converts between types
// freely, and with the checks that this needs it takes twice as long.
type reader struct {
	rest    []byte
	left    int // fields not yet read
	problem string
}

func (r *reader) start(body []byte) proto.Type {
	r.rest, r.problem = body, ""
	if r.left = r.arrayLen(); r.left == 0 {
		r.fail("it has no type")
	}
	var t uint8
	r.Byte(&t)
	return proto.Type(t)
}

func (r *reader) fail(problem string) {
	if r.problem == "" {
		r.problem = problem
	}
	r.rest, r.left = nil, 0
}

// next reports whether the frame has another field.
func (r *reader) next() bool {
	if r.left == 0 {
		return false
	}
	r.left--
	return true
}

// take returns the next n bytes, or nil if there are none or too few.
func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail("it is truncated")
		return nil
	}
	if n == 0 {
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

// number reads a big-endian number of 2^power bytes.
func (r *reader) number(power byte) (v uint64) {
	digits := r.take(1 << power)
	if len(digits) == 8 {
		return binary.BigEndian.Uint64(digits)
	}
	for _, digit := range digits {
		v = v<<8 | uint64(digit)
	}
	return v
}

// code reads a value's first byte.
func (r *reader) code() byte {
	if len(r.rest) == 0 {
		r.fail("it is truncated")
		return msgpcode.Nil
	}
	c := r.rest[0]
	r.rest = r.rest[1:]
	return c
}

func (r *reader) arrayLen() int {
	var n uint64
	switch c := r.code(); {
	case msgpcode.IsFixedArray(c):
		n = uint64(c & msgpcode.FixedArrayMask)
	case c == msgpcode.Array16:
		n = r.number(1)
	default:
		r.fail("expected an array")
	}
	if n > uint64(len(r.rest)) {
		r.fail("it is truncated")
		return 0
	}
	return int(n)
}

func (r *reader) uint(limit uint64) (v uint64) {
	switch c := r.code(); {
	case c <= msgpcode.PosFixedNumHigh:
		v = uint64(c)
	case c >= msgpcode.Uint8 && c <= msgpcode.Uint64:
		v = r.number(c - msgpcode.Uint8)
	default:
		r.fail("expected an unsigned integer")
	}
	if v > limit {
		r.fail("an integer is out of range: the most is " + strconv.FormatUint(limit, 10))
	}
	return v
}

func (r *reader) Uint(v *uint64) {
	if r.next() {
		*v = r.uint(proto.MaxInt)
	}
}

func (r *reader) Byte(v *uint8) {
	if r.next() {
		*v = uint8(r.uint(math.MaxUint8))
	}
}

func (r *reader) Millis(v *time.Duration) {
	if r.next() {
		*v = time.Duration(r.uint(uint64(proto.MaxDuration/time.Millisecond))) * time.Millisecond
	}
}

func (r *reader) Bool(v *bool) {
	if !r.next() {
		return
	}
	c := r.code()
	if *v = c == msgpcode.True; !*v && c != msgpcode.False {
		r.fail("expected a boolean")
	}
}

func (r *reader) String(v *string) {
	if !r.next() {
		return
	}
	switch c := r.code(); {
	case msgpcode.IsFixedString(c):
		*v = string(r.take(uint64(c & msgpcode.FixedStrMask)))
	case msgpcode.IsString(c):
		*v = string(r.take(r.number(c - msgpcode.Str8)))
	default:
		r.fail("expected a string")
	}
	if !utf8.ValidString(*v) {
		r.fail("a string is not UTF-8")
	}
}

func (r *reader) Bytes(v *[]byte) {
	if !r.next() {
		return
	}
	if c := r.code(); msgpcode.IsBin(c) {
		*v = r.take(r.number(c - msgpcode.Bin8))
	} else {
		r.fail("expected binary data")
	}
}

func (r *reader) Cursor(v *proto.Cursor) {
	if !r.next() {
		return
	}
	n := r.arrayLen()
	if n%2 != 0 || n > 2*proto.MaxOrigins {
		r.fail("a cursor is not up to " + strconv.Itoa(proto.MaxOrigins) + " pairs")
		return
	}
	for ; n > 0 && r.problem == ""; n -= 2 {
		*v = append(*v, proto.Stamp{Origin: r.uint(proto.MaxInt), N: r.uint(proto.MaxInt)})
	}
}
