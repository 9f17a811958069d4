package cluster

import (
	"slices"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

// outbound is what waits to be written to a peer.
type outbound struct {
	// control goes first, with high publishes. bulk has the other publishes, calls,
	// pages and handovers, and takes turns with normal events.
	control, bulk []proto.Frame
	events        queue.Queue
	replyBytes    int // the weight of the replies in control and bulk
	markDue       bool
	// flush is a request for the peer's word that it has every event up to flushTo.
	flush, flushTo uint64
	// leaving puts a goodbye behind all the rest.
	leaving bool
}

func (o *outbound) waiting() bool {
	return len(o.control)+len(o.bulk) > 0 || !o.events.Empty() || o.markDue || o.flush != 0 || o.leaving
}

// withdraw drops the questions with these seqs, if they have not been written.
func (o *outbound) withdraw(seqs map[uint64]bool) {
	chosen := func(f proto.Frame) bool {
		q, ok := f.(question)
		return ok && seqs[q.head().Seq]
	}
	o.control, o.bulk = slices.DeleteFunc(o.control, chosen), slices.DeleteFunc(o.bulk, chosen)
}

func (c *core) send(p *peer, f proto.Frame) {
	p.out.control = append(p.out.control, f)
	p.link.wake()
}

func (c *core) sendBulk(p *peer, f proto.Frame) {
	p.out.bulk = append(p.out.bulk, f)
	p.link.wake()
}

func (c *core) push(p *peer, m *proto.Message) {
	if p.link.wake(); p.out.events.Push(0, m, c.now) {
		c.tend(p)
	}
}

// tend climbs a link's pressure ladder.
func (c *core) tend(p *peer) {
	if p.out.events.Empty() {
		return
	}
	outcome := p.out.events.Tend(c.now, queue.Strain{})
	for _, d := range outcome.Deferred {
		p.out.events.Push(0, &proto.Message{Stamp: proto.Stamp{N: d.Oldest}, Priority: d.Lane, Lost: proto.Shed}, c.now)
	}
	if outcome.Overflow {
		// Not at once: the caller may be in the middle of a change of ownership.
		l := p.link
		c.retries = append(c.retries, func() {
			if p.link == l {
				c.cut(p, "it does not take its high events")
			}
		})
	}
}

// fill appends the next frames for a linked peer to buf, the most urgent first.
func (c *core) fill(p *peer, buf []byte) []byte {
	o, w := &p.out, &writing{c: c, from: &p.out, buf: buf}
	// Events must not overtake the claims and routes that explain them.
	if w.frames(&o.control, 2*chunkBytes); len(o.control) == 0 {
		if w.events(&o.events, proto.High, 2*chunkBytes); !o.events.Waiting(proto.High) {
			w.frames(&o.bulk, chunkBytes)
			w.events(&o.events, proto.Normal, chunkBytes)
			if o.events.Waiting(proto.Normal) {
				w.events(&o.events, proto.Low, chunkBytes/8)
			} else {
				w.events(&o.events, proto.Low, chunkBytes)
			}
		}
		w.conclude(o)
	}
	c.counts.sentBytes += uint64(len(w.buf) - len(buf))
	return w.buf
}

// writing is one call of fill. It is a queue.Sink.
type writing struct {
	c    *core
	from *outbound
	buf  []byte
	lane proto.Priority
}

func (w *writing) add(f proto.Frame) int {
	before := len(w.buf)
	w.buf = w.c.encoder.Append(w.buf, f)
	return len(w.buf) - before
}

func (w *writing) frames(list *[]proto.Frame, room int) {
	n := 0
	for ; n < len(*list) && room > 0; n++ {
		room -= w.add((*list)[n])
		if r, ok := (*list)[n].(*reply); ok {
			w.from.replyBytes -= r.weight()
		}
	}
	if clear((*list)[:n]); n == len(*list) && n < 1024 {
		*list = (*list)[:0]
	} else if *list = (*list)[n:]; len(*list) == 0 {
		*list = nil
	}
}

func (w *writing) events(q *queue.Queue, lane proto.Priority, room int) {
	if w.lane = lane; q.Waiting(lane) {
		q.Pop(lane, room, w.c.now, w)
	}
}

func (w *writing) Event(_ uint64, m *proto.Message) int { return w.add((*event)(m)) }

func (w *writing) Gap(_ uint64, topic string, gap proto.Gap) int {
	return w.add(&event{Topic: topic, Priority: w.lane, Lost: gap.Reason})
}

// conclude adds the watermark and the goodbye, when they are due.
func (w *writing) conclude(o *outbound) {
	if o.markDue || o.flush != 0 {
		m := mark{N: min(w.c.clock(), o.events.Oldest()-1), Clock: w.c.clock(), Routes: w.c.self.routesVersion}
		if o.flush != 0 && m.N >= o.flushTo {
			m.Seq, o.flush = o.flush, 0
		}
		if o.markDue || m.Seq != 0 {
			w.add(&m)
		}
		o.markDue = false
	}
	if o.leaving && len(o.bulk) == 0 && o.events.Empty() {
		o.leaving = false
		w.add(new(goodbye))
	}
}
