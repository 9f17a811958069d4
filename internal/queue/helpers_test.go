package queue

import (
	"fmt"
	"time"

	"github.com/buzz/buzz/proto"
)

func defaults() *Limits {
	return &Limits{
		QueueBytes: 1 << 20, QueueBurst: 8704 << 10, QueueDelay: 500 * time.Millisecond,
		CoalesceAt: 0.5, ShedLowAt: 0.8, ShedOtherAt: 0.95,
	}
}

// rig is a queue with a clock, a stamp counter and a record of what came out.
type rig struct {
	Queue
	counts Stats
	now    Now
	n      uint64
	out    []output
	// What Tend has said so far.
	deferred []Deferral
	overflow bool
}

type output struct {
	sub   uint64
	topic string
	m     *proto.Message // nil for a gap
	gap   proto.Gap
}

func (o output) String() string {
	if o.m != nil {
		return fmt.Sprint("event ", o.m.N)
	}
	return fmt.Sprint("gap ", o.gap)
}

const gapBytes = 12

func newRig(limits *Limits) *rig {
	r := &rig{now: Now{Mono: time.Hour, Wall: 1e9}}
	r.Queue = New(limits, &r.counts)
	return r
}

func (r *rig) Event(sub uint64, m *proto.Message) int {
	r.out = append(r.out, output{sub: sub, topic: m.Topic, m: m})
	return len(m.Frame)
}

func (r *rig) Gap(sub uint64, topic string, gap proto.Gap) int {
	r.out = append(r.out, output{sub: sub, topic: topic, gap: gap})
	return gapBytes
}

var zeros = make([]byte, 1<<20)

func (r *rig) message(topic, key string, p proto.Priority, bytes int) *proto.Message {
	r.n = max(r.n+1, r.now.Wall)
	return &proto.Message{Stamp: proto.Stamp{Origin: 1, N: r.n}, Topic: topic, Slot: proto.Slot{Key: key}, Priority: p, Frame: zeros[:bytes]}
}

func (r *rig) push(sub uint64, m *proto.Message) {
	if r.Push(sub, m, r.now) {
		r.tend(Strain{})
	}
}

func (r *rig) tend(strain Strain) {
	out := r.Tend(r.now, strain)
	r.deferred, r.overflow = append(r.deferred, out.Deferred...), r.overflow || out.Overflow
}

func (r *rig) wait(d time.Duration) {
	r.now.Mono += d
	r.now.Wall += uint64(d.Microseconds())
}

// pop returns what this call let out.
func (r *rig) pop(p proto.Priority, room int) []output {
	before := len(r.out)
	r.Pop(p, room, r.now, r)
	return r.out[before:]
}

func (r *rig) drain() {
	for _, p := range proto.ByUrgency {
		for r.Waiting(p) {
			r.pop(p, 1<<16)
		}
	}
}
