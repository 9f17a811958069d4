package client

import (
	"io"
	"slices"
	"sync"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

const (
	// idleBuffer takes one packet, and is all that a quiet stream holds.
	idleBuffer = 1536
	busyBuffer = 32 << 10
)

var busyBuffers = sync.Pool{New: func() any { return new([busyBuffer]byte) }}

// readLane reads a lane's number and then its frames. It runs without mu.
func (s *session) readLane(src io.Reader, idle []byte) error {
	if _, err := io.ReadFull(src, idle[:1]); err != nil {
		return err
	}
	if idle[0] >= proto.Lanes {
		return proto.Errorf(proto.CodeProtocol, "the server used lane %d", idle[0])
	}
	return s.readFrames(proto.Priority(idle[0]), src, idle)
}

// readFrames reads src to its end. It runs without mu, and never waits for the app.
func (s *session) readFrames(p proto.Priority, src io.Reader, idle []byte) error {
	var pooled *[busyBuffer]byte
	release := func() {
		if pooled != nil {
			busyBuffers.Put(pooled)
			pooled = nil
		}
	}
	defer release()
	for buf := idle[:0]; ; {
		n, readErr := src.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
		rest, err := buf, error(nil)
		if n > 0 {
			rest, err = s.receive(&s.lanes[p], buf)
		}
		switch {
		case err != nil:
			return err
		case readErr == io.EOF && len(rest) == 0:
			return nil
		case readErr == io.EOF:
			return proto.Errorf(proto.CodeProtocol, "a stream or message ended inside a frame")
		case readErr != nil:
			return readErr
		case len(buf) < cap(buf) && len(rest) <= idleBuffer/4:
			buf = idle[:copy(idle, rest)]
			release()
		case len(rest) < busyBuffer:
			if pooled == nil {
				pooled = busyBuffers.Get().(*[busyBuffer]byte)
			}
			buf = pooled[:copy(pooled[:], rest)]
		case len(rest) == cap(rest):
			buf = slices.Grow(rest, len(rest))
		default:
			buf = rest
		}
	}
}

// receive acts on the control frames in buf and queues each run of lane frames,
// still encoded, for the dispatcher. It returns the unfinished frame at the end.
func (s *session) receive(l *lane, buf []byte) (rest []byte, err error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.hear()
	for s.alive() {
		run, body, size, err := laneRun(buf)
		if err == nil && run > 0 {
			err = s.queue(l, buf[:run])
		}
		if buf = buf[run:]; err != nil || body == nil {
			return buf, err
		}
		d := decoders.Get().(*decoder)
		f, err := d.Decode(body)
		if err == nil && f.Type().OnLane() {
			err = s.queue(l, buf[:size])
		} else if err == nil {
			s.control(f)
		}
		d.release()
		if err != nil {
			return nil, err
		}
		buf = buf[size:]
	}
	return nil, s.ctx.Err()
}

// laneRun measures the frames at the start of buf that are plainly lane frames:
// a short array, and a one-byte type. It also returns the whole frame after them, if any.
func laneRun(buf []byte) (run int, body []byte, size int, err error) {
	for {
		body, size, err = codec.Split(buf[run:], proto.MaxServerFrame)
		if len(body) < 2 || body[0]&0xf0 != 0x90 || body[1] >= 0x80 || !proto.Type(body[1]).OnLane() {
			return run, body, size, err
		}
		run += size
	}
}

// decoder reuses the two frames that come by the million.
type decoder struct {
	codec.Decoder
	event  proto.Event
	source proto.Source
}

var decoders = sync.Pool{New: func() any {
	d := new(decoder)
	d.New = d.blank
	return d
}}

func (d *decoder) blank(t proto.Type) proto.Frame {
	switch t {
	case proto.TypeEvent:
		d.event = proto.Event{}
		return &d.event
	case proto.TypeSource:
		d.source = proto.Source{}
		return &d.source
	default:
		return proto.NewFrame(t)
	}
}

func (d *decoder) release() {
	d.event.Data = nil
	decoders.Put(d)
}
