package queue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/buzz/buzz/proto"
)

func TestAFloodDoesNotStarveAQuietTopic(t *testing.T) {
	for _, p := range []proto.Priority{proto.Normal, proto.Low} {
		r := newRig(defaults())
		quiet := r.message("quiet", "", p, 100)
		for i := range 200_000 {
			if r.push(1, r.message("flood", "", p, 100)); i == 1000 {
				r.push(1, quiet)
			}
		}
		if r.counts.Shed[p] == 0 {
			t.Fatal("the flood was not shed")
		}
		if !slices.ContainsFunc(r.pop(p, 2*quantum), func(o output) bool { return o.m == quiet }) {
			t.Errorf("the quiet %v event was shed or kept waiting", p)
		}
	}
}

func TestABurstIsKeptOnlyForAMoment(t *testing.T) {
	r := newRig(defaults())
	for range 128 {
		r.push(1, r.message("t", "", proto.Normal, 64<<10))
	}
	if r.counts.Shed != [proto.Lanes]uint64{} {
		t.Fatalf("a full batch was shed at once: %v", r.counts.Shed)
	}
	r.wait(burstDelays * r.limits.QueueDelay)
	if r.tend(Strain{}); r.Bytes() > r.limits.QueueBytes {
		t.Errorf("%d bytes still wait", r.Bytes())
	}
}

func TestShortMemoryShrinksTheBudget(t *testing.T) {
	r := newRig(defaults())
	for range 1000 {
		r.push(1, r.message("t", "", proto.Normal, 100))
	}
	if r.tend(Strain{Bytes: 20_000}); r.Bytes() > 20_000 || r.Bytes() < 15_000 {
		t.Errorf("%d bytes wait", r.Bytes())
	}
}

func TestGapsOfEndlessTopicsAreMerged(t *testing.T) {
	r := newRig(defaults())
	const topics = 20_000
	for i := range topics {
		if r.push(1, r.message(fmt.Sprint("t.", i), "", proto.Low, 100)); i%500 == 499 {
			r.wait(time.Second)
			r.tend(Strain{})
		}
	}
	r.drain()
	if len(r.out) != 1 || r.out[0].topic != "" || r.out[0].gap != (proto.Gap{Reason: proto.Shed, Count: topics}) {
		t.Errorf("got %d notices, the first %v", len(r.out), r.out[0])
	}
}

func TestPulledEventsCauseNoPressure(t *testing.T) {
	r := newRig(defaults())
	for range 20_000 {
		r.PushPulled(1, r.message("t", "", proto.Low, 100))
	}
	r.wait(time.Minute)
	r.push(1, r.message("t", "", proto.Low, 100))
	r.tend(Strain{})
	if r.drain(); len(r.out) != 20_001 || r.counts != (Stats{}) {
		t.Errorf("%d came out, and %+v", len(r.out), r.counts)
	}
}

func TestASmallBacklogKeepsTheOrderOfTopics(t *testing.T) {
	r := newRig(defaults())
	for _, topic := range []string{"a", "b", "a", "c", "b"} {
		r.push(1, r.message(topic, "", proto.Normal, 100))
	}
	if r.drain(); !slices.IsSortedFunc(r.out, func(a, b output) int { return int(a.m.N) - int(b.m.N) }) || len(r.out) != 5 {
		t.Errorf("got %v", r.out)
	}
}

func TestRemoveTakesOnlyOneSubscription(t *testing.T) {
	for _, sorted := range []bool{false, true} {
		r := newRig(defaults())
		for i := range 10 {
			r.push(uint64(1+i%2), r.message("t", []string{"", "", "k"}[i%3], proto.Normal, 100))
		}
		if sorted {
			r.push(1, &proto.Message{Stamp: proto.Stamp{N: 1}, Lost: proto.Unreachable})
		}
		r.Remove(1)
		if r.drain(); len(r.out) != 5 || r.Bytes() != 0 || slices.ContainsFunc(r.out, func(o output) bool { return o.sub == 1 }) {
			t.Errorf("sorted %v: got %v, and %d bytes are left", sorted, r.out, r.Bytes())
		}
	}
}

func TestThrottleEndsOnTheLastValue(t *testing.T) {
	r := newRig(defaults())
	throttle := NewThrottle(500*time.Millisecond, &r.counts)
	var passed []*proto.Message
	var last *proto.Message
	for i := range 1000 {
		if i < 400 {
			last = r.message("t", "k", proto.Normal, 100)
			if now, _ := throttle.Pass(last, r.now.Mono, true); now {
				passed = append(passed, last)
			}
		}
		r.wait(5 * time.Millisecond)
		if m := throttle.Next(r.now.Mono); m != nil {
			passed = append(passed, m)
		}
	}
	if _, active := throttle.Due(); len(passed) != 5 || passed[4] != last || active || throttle.Bytes() != 0 {
		t.Errorf("%d events passed in 2 s at 2 a second; active %v", len(passed), active)
	}
}
