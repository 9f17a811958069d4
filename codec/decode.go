package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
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
	if r.left == 0 && r.in.Len() > 0 {
		r.fail("bytes follow its last field")
	}
	r.body = nil
	r.in.Reset(nil)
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

// reader is the decoding side of proto.Fields. The library believes any length
// and converts between types freely, so each value's code and size are checked
// here first.
type reader struct {
	pack    *msgpack.Decoder
	in      bytes.Reader
	body    []byte
	left    int // fields not yet read
	problem string
}

func (r *reader) start(body []byte) proto.Type {
	if r.pack == nil {
		r.pack = msgpack.NewDecoder(&r.in)
	}
	r.in.Reset(body)
	r.body, r.problem = body, ""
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
	r.left = 0
}

// next reports whether the frame has another field.
func (r *reader) next() bool {
	if r.left == 0 {
		return false
	}
	r.left--
	return true
}

// code is the next value's first byte, or one that no check accepts.
func (r *reader) code() byte {
	if r.in.Len() == 0 {
		r.fail("it is truncated")
		return msgpcode.Nil
	}
	return r.body[len(r.body)-r.in.Len()]
}

func (r *reader) arrayLen() int {
	if c := r.code(); !msgpcode.IsFixedArray(c) && c != msgpcode.Array16 {
		r.fail("expected an array")
		return 0
	}
	n, err := r.pack.DecodeArrayLen()
	if err != nil || n > r.in.Len() {
		r.fail("it is truncated")
		return 0
	}
	return n
}

func (r *reader) uint(limit uint64) uint64 {
	if c := r.code(); c > msgpcode.PosFixedNumHigh && (c < msgpcode.Uint8 || c > msgpcode.Uint64) {
		r.fail("expected an unsigned integer")
		return 0
	}
	v, err := r.pack.DecodeUint64()
	if err != nil {
		r.fail("it is truncated")
	} else if v > limit {
		r.fail("an integer is out of range")
	}
	return v
}

func (r *reader) blob() []byte {
	n, err := r.pack.DecodeBytesLen()
	if err != nil || n < 0 || n > r.in.Len() {
		r.fail("it is truncated")
		return nil
	}
	if n == 0 {
		return nil
	}
	rest := r.body[len(r.body)-r.in.Len():]
	r.in.Reset(rest[n:])
	return rest[:n:n]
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
	if c := r.code(); c != msgpcode.True && c != msgpcode.False {
		r.fail("expected a boolean")
		return
	}
	*v, _ = r.pack.DecodeBool()
}

func (r *reader) String(v *string) {
	if !r.next() {
		return
	}
	if !msgpcode.IsString(r.code()) {
		r.fail("expected a string")
		return
	}
	if *v = string(r.blob()); !utf8.ValidString(*v) {
		r.fail("a string is not UTF-8")
	}
}

func (r *reader) Bytes(v *[]byte) {
	if !r.next() {
		return
	}
	if !msgpcode.IsBin(r.code()) {
		r.fail("expected binary data")
		return
	}
	*v = r.blob()
}

func (r *reader) Cursor(v *proto.Cursor) {
	if !r.next() {
		return
	}
	n := r.arrayLen()
	if n%2 != 0 || n > 2*proto.MaxOrigins {
		r.fail("a cursor has a wrong length")
		return
	}
	for ; n > 0 && r.problem == ""; n -= 2 {
		*v = append(*v, proto.Stamp{Origin: r.uint(proto.MaxInt), N: r.uint(proto.MaxInt)})
	}
}
