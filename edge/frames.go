package edge

import (
	"sync"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// source is what a lane's last Source frame said. topic is the event's own,
// even where the frame left it out.
type source struct {
	sub, origin uint64
	topic       string
}

// frames builds one write for one lane. It is the queue's sink. A shard has one.
type frames struct {
	buf     *[]byte
	s       *session
	lane    proto.Priority
	first   uint64 // the stamp of the write's first event, or 0
	encoder codec.Encoder
	// Kept here, because frames escape through the encoder.
	sourceFrame     proto.Source
	checkpointFrame proto.Checkpoint
}

// begin starts a write with the lane's number, which tells the link where it goes.
func (f *frames) begin(s *session, p proto.Priority) *frames {
	f.s, f.lane, f.first, *f.buf = s, p, 0, append((*f.buf)[:0], byte(p))
	return f
}

func (f *frames) len() int          { return len(*f.buf) }
func (f *frames) empty() bool       { return f.len() == 1 }
func (f *frames) add(raw []byte)    { *f.buf = append(*f.buf, raw...) }
func (f *frames) put(m proto.Frame) { *f.buf = f.encoder.Append(*f.buf, m) }

// detach hands the write over. It goes back to buffers when it is done with.
func (f *frames) detach() *[]byte {
	buf := f.buf
	f.buf = buffers.Get().(*[]byte)
	return buf
}

// from sends a Source frame, unless the lane's last one still holds.
func (f *frames) from(sub uint64, topic string, origin uint64) {
	last := &f.s.lanes[f.lane].source
	if last.sub == sub && last.origin == origin && last.topic == topic && topic != "" {
		return
	}
	f.sourceFrame = proto.Source{Sub: sub}
	if topic != f.s.subs[sub].pattern {
		f.sourceFrame.Topic = topic
	}
	if origin != last.origin {
		f.sourceFrame.Origin = origin
	}
	*last = source{sub, origin, topic}
	f.put(&f.sourceFrame)
}

func (f *frames) Event(sub uint64, m *proto.Message) int {
	start := f.len()
	f.from(sub, m.Topic, m.Origin)
	f.add(m.Frame)
	if f.first == 0 {
		f.first = m.N
	}
	f.s.shard.stats.sent[f.lane]++
	return f.len() - start
}

func (f *frames) Gap(sub uint64, topic string, gap proto.Gap) int {
	start := f.len()
	f.from(sub, topic, f.s.lanes[f.lane].source.origin)
	f.put(&gap)
	f.s.shard.stats.gaps[gap.Reason]++
	return f.len() - start
}

func (f *frames) checkpoint(cursor proto.Cursor, lastSub uint64, sent proto.Offsets) {
	f.checkpointFrame = proto.Checkpoint{Cursor: cursor, LastSub: lastSub, Sent: sent}
	f.put(&f.checkpointFrame)
}
