package codec

import (
	"errors"
	"io"
	"sync"

	"github.com/buzz/buzz/proto"
)

const (
	idleBuffer = 256
	busyBuffer = 32 << 10
)

var (
	buffers  = sync.Pool{New: func() any { return new([busyBuffer]byte) }}
	decoders = sync.Pool{New: func() any { return new(Decoder) }}
)

// Reader reads frames from a stream. While the stream is quiet it holds only a
// small buffer, and it grows a large one only as the bytes arrive.
type Reader struct {
	// Limit is the size of the largest body. It may change between frames.
	Limit int
	// New is as in Decoder.
	New func(proto.Type) proto.Frame

	src     io.Reader
	err     error
	unread  []byte // its spare capacity is where the next read goes
	filled  bool   // the last read took all the room, so more is probably waiting
	pooled  *[busyBuffer]byte
	decoder *Decoder
	idle    [idleBuffer]byte
}

// NewReader reads frames of at most limit bytes from src.
func NewReader(src io.Reader, limit int) *Reader { return &Reader{src: src, Limit: limit} }

// Next returns the next frame and its size on the wire. Byte fields, and a
// *proto.Event itself, are valid until the next call. The error is a
// *proto.Error if the bytes are at fault, and io.EOF at a clean end.
func (r *Reader) Next() (proto.Frame, int, error) {
	for {
		body, size, err := Split(r.unread, r.Limit)
		switch {
		case err != nil:
			return nil, 0, err
		case body != nil:
			r.unread = r.unread[size:]
			if r.decoder == nil {
				r.decoder = decoders.Get().(*Decoder)
				r.decoder.New = r.New
			}
			f, err := r.decoder.Decode(body)
			return f, size, err
		case errors.Is(r.err, io.EOF) && len(r.unread) > 0:
			return nil, 0, proto.Errorf(proto.CodeProtocol, "the stream ended inside a frame")
		case r.err != nil:
			return nil, 0, r.err
		}
		r.fill(size)
	}
}

// More reports whether Next can return without reading from the stream.
func (r *Reader) More() bool {
	body, _, err := Split(r.unread, r.Limit)
	return body != nil || err != nil
}

// fill reads once. size is that of the frame that is arriving, if it is known.
func (r *Reader) fill(size int) {
	if r.decoder != nil {
		decoders.Put(r.decoder)
		r.decoder = nil
	}
	switch have := len(r.unread); {
	case size <= idleBuffer && !r.filled:
		r.unread = append(r.idle[:0], r.unread...)
		if r.pooled != nil {
			buffers.Put(r.pooled)
			r.pooled = nil
		}
	case have < busyBuffer:
		if r.pooled == nil {
			r.pooled = buffers.Get().(*[busyBuffer]byte)
		}
		r.unread = append(r.pooled[:0], r.unread...)
	case have == cap(r.unread):
		r.unread = append(make([]byte, 0, min(size, 4*have)), r.unread...)
	}
	room := r.unread[len(r.unread):cap(r.unread)]
	var n int
	n, r.err = r.src.Read(room)
	r.unread, r.filled = r.unread[:len(r.unread)+n], n == len(room)
}
