package client

import (
	"bytes"
	"context"
	"io"
	"testing"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// packets gives a stream's bytes a few at a time.
type packets struct {
	data []byte
	size int
}

func (p *packets) Read(into []byte) (int, error) {
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	n := copy(into, p.data[:min(p.size, len(p.data))])
	p.data = p.data[n:]
	return n, nil
}

// unlinked is a session with one confirmed subscription, and no connection.
func unlinked(onEvent func(Event)) *session {
	c := &Client{subs: map[*Subscription]struct{}{}}
	c.user = &Subscription{c: c}
	_, _ = c.Subscribe("a", SubscribeOptions{OnEvent: onEvent})
	s := c.newSession(context.WithCancelCause(context.Background()))
	s.watch = s.after(proto.MaxDuration, func() {}) // nobody would answer a probe
	s.bindings[1].confirmed, s.bindings[1].announced = true, true
	c.opts.Credentials = Fixed(proto.Credentials{})
	c.abort = s.end
	return s
}

func eventStream(count, size int, first uint64) []byte {
	stream := codec.Append(nil, &proto.Source{Sub: 1, Origin: 1})
	for i := range uint64(count) {
		stream = codec.Append(stream, &proto.Event{N: first + i, Data: bytes.Repeat([]byte{byte(first + i)}, size)})
	}
	return stream
}

func TestFramesSurviveAnyChunking(t *testing.T) {
	for _, size := range []int{0, 128, idleBuffer - 8, idleBuffer, busyBuffer, 5 * busyBuffer} {
		for _, packet := range []int{1, 1200, idleBuffer, 1 << 20} {
			events := make(chan Event, 5)
			s := unlinked(func(e Event) { events <- e })
			if err := s.readFrames(proto.Normal, &packets{eventStream(cap(events), size, 1), packet}, make([]byte, idleBuffer)); err != nil {
				t.Fatal(err)
			}
			for n := range byte(cap(events)) {
				if e := next(t, events); !bytes.Equal(e.Data, bytes.Repeat([]byte{n + 1}, size)) {
					t.Fatalf("event %d of %d bytes, in packets of %d, is damaged", n+1, size, packet)
				}
			}
		}
	}
}

func TestBorrowedDataHoldsWhileItsHandlerRuns(t *testing.T) {
	const count = 5000
	queued, intact := make(chan struct{}), make(chan bool, count)
	s := unlinked(func(e Event) {
		<-queued
		intact <- bytes.Equal(e.Data, bytes.Repeat([]byte{byte(e.Stamp.N)}, 100))
	})
	s.c.opts.BorrowData = true
	for _, first := range []uint64{1, 1 + count/2} { // behind a blocked handler, then beside a running one
		if err := s.readFrames(proto.Normal, &packets{eventStream(count/2, 100, first), 1200}, make([]byte, idleBuffer)); err != nil {
			t.Fatal(err)
		}
		if first == 1 {
			close(queued)
		}
	}
	for i := range count {
		if !next(t, intact) {
			t.Fatalf("event %d is damaged", i+1)
		}
	}
}

// Whatever a server sends, the client neither panics nor hangs.
func FuzzReceive(f *testing.F) {
	f.Add(eventStream(3, 10, 1), uint8(7))
	for t := range proto.Type(70) {
		if frame := proto.NewFrame(t); frame != nil {
			f.Add(codec.Append(eventStream(1, 1, 1), frame), uint8(255))
		}
	}
	f.Fuzz(func(_ *testing.T, stream []byte, packet uint8) {
		s := unlinked(func(Event) {})
		_ = s.readFrames(proto.High, &packets{stream, int(packet) + 1}, make([]byte, idleBuffer))
		_ = s.c.Close()
	})
}

// BenchmarkReceive is the cost of an event from the stream to the handler.
func BenchmarkReceive(b *testing.B) {
	b.Run("kept", func(b *testing.B) { benchmarkReceive(b, false) })
	b.Run("borrowed", func(b *testing.B) { benchmarkReceive(b, true) })
}

func benchmarkReceive(b *testing.B, borrow bool) {
	const batch = 64
	done := make(chan struct{})
	s := unlinked(func(e Event) {
		if e.Stamp.N%batch == 0 {
			done <- struct{}{}
		}
	})
	s.c.opts.BorrowData = borrow
	const now = 1 << 50
	stream, idle := eventStream(batch, 128, now+1), make([]byte, idleBuffer)
	for b.Loop() {
		_ = s.readFrames(proto.Normal, &packets{stream, len(stream)}, idle)
		<-done
		s.c.mu.Lock()
		s.bindings[1].sub.marks.of("a").lanes, s.out = [proto.Lanes]uint64{}, s.out[:0]
		s.c.mu.Unlock()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch), "ns/event")
}
