// Package codec turns frames into length-prefixed MessagePack and back. Decoding
// is safe on any input: it allocates no more than the bytes that it was given.
package codec

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/buzz/buzz/proto"
)

// maxFields keeps a frame, with its type, within a one-byte array header.
const maxFields = 14

// Encoder appends frames to byte slices. Its zero value is ready for use, by
// one goroutine at a time.
type Encoder struct {
	w writer
}

var encoders = sync.Pool{New: func() any { return new(Encoder) }}

// Append appends f to dst with a shared Encoder.
func Append(dst []byte, f proto.Frame) []byte {
	e := encoders.Get().(*Encoder)
	dst = e.Append(dst, f)
	encoders.Put(e)
	return dst
}

// Append appends f to dst, leaving out the fields at its end that are zero.
func (e *Encoder) Append(dst []byte, f proto.Frame) []byte {
	w := &e.w
	if w.pack == nil {
		w.pack = msgpack.NewEncoder(&w.out)
	}
	start := len(dst)
	dst = append(dst, 0, 0) // room for a short length and the array header
	w.out, w.fields = dst, 0
	_ = w.pack.EncodeUint(uint64(f.Type()))
	w.end, w.kept = len(w.out), 0
	f.Visit(w)
	if w.fields > maxFields {
		panic("codec: a frame has too many fields")
	}
	dst, w.out = w.out[:w.end], nil
	dst[start+1] = msgpcode.FixedArrayLow | byte(1+w.kept)

	var prefix [binary.MaxVarintLen32]byte
	n := binary.PutUvarint(prefix[:], uint64(len(dst)-start-1))
	return slices.Replace(dst, start, start+1, prefix[:n]...)
}

// sink is an io.Writer that cannot fail, so the encoder's errors can be ignored.
type sink []byte

func (s *sink) Write(p []byte) (int, error) {
	*s = append(*s, p...)
	return len(p), nil
}

func (s *sink) WriteByte(c byte) error {
	*s = append(*s, c)
	return nil
}

// writer is the encoding side of proto.Fields.
type writer struct {
	pack      *msgpack.Encoder
	out       sink
	fields    int
	end, kept int // the length and field count after the last field that is not zero
}

func (w *writer) wrote(nonzero bool) {
	w.fields++
	if nonzero {
		w.end, w.kept = len(w.out), w.fields
	}
}

func (w *writer) uint(v uint64) {
	_ = w.pack.EncodeUint(v)
	w.wrote(v != 0)
}

func (w *writer) Uint(v *uint64) { w.uint(*v) }
func (w *writer) Byte(v *uint8)  { w.uint(uint64(*v)) }

// Millis rounds up, because a zero duration usually means "none".
func (w *writer) Millis(v *time.Duration) {
	w.uint(uint64((min(max(*v, 0), proto.MaxDuration) + time.Millisecond - 1) / time.Millisecond))
}

func (w *writer) Bool(v *bool) {
	_ = w.pack.EncodeBool(*v)
	w.wrote(*v)
}

func (w *writer) String(v *string) {
	_ = w.pack.EncodeString(*v)
	w.wrote(*v != "")
}

func (w *writer) Bytes(v *[]byte) {
	_ = w.pack.EncodeBytesLen(len(*v))
	w.out = append(w.out, *v...)
	w.wrote(len(*v) > 0)
}

func (w *writer) Cursor(v *proto.Cursor) {
	_ = w.pack.EncodeArrayLen(2 * len(*v))
	for _, s := range *v {
		_ = w.pack.EncodeUint(s.Origin)
		_ = w.pack.EncodeUint(s.N)
	}
	w.wrote(len(*v) > 0)
}
