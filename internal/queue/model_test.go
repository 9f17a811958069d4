package queue

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.steps", "120")
	os.Exit(m.Run())
}

// model is the ladder for one topic, written the slow and obvious way.
type model struct {
	limits     *Limits
	waiting    []item
	shed       [proto.Lanes]uint64
	deferred   int
	coalescing bool
}

func (m *model) bytes(match func(item) bool) (n int) {
	for _, it := range m.waiting {
		if match(it) {
			n += size(it.m)
		}
	}
	return n
}

func all(item) bool { return true }

func class(p proto.Priority, keyed bool) func(item) bool {
	return func(it item) bool { return it.m.Priority == p && it.m.Keyed() == keyed }
}

func (m *model) push(it item) {
	if m.coalescing && it.m.Keyed() {
		for i, old := range m.waiting {
			if old.m.Priority == it.m.Priority && old.m.Slot == it.m.Slot {
				m.waiting[i].m = it.m
				return
			}
		}
	}
	m.waiting = append(m.waiting, it)
}

func (m *model) shedWhile(p proto.Priority, needed func(item) bool) {
	for {
		i := slices.IndexFunc(m.waiting, class(p, false))
		if i < 0 || !needed(m.waiting[i]) {
			return
		}
		m.waiting = slices.Delete(m.waiting, i, i+1)
		m.shed[p]++
	}
}

func (m *model) tend(now time.Duration) (overflow bool) {
	budget := float64(m.limits.QueueBytes)
	waited := func(it item) float64 { return float64(now-it.at) / float64(m.limits.QueueDelay) }
	pressure, urgent := float64(m.bytes(all))/budget, 0.0
	for _, it := range m.waiting {
		if pressure = max(pressure, waited(it)); it.m.Priority != proto.Low {
			urgent = max(urgent, waited(it))
		}
	}
	if pressure >= 0.5 && !m.coalescing {
		old := m.waiting
		m.waiting, m.coalescing = nil, true
		for _, it := range old {
			m.push(it)
		}
	} else if pressure < 0.25 {
		m.coalescing = false
	}
	m.shedWhile(proto.Low, func(it item) bool { return urgent >= 0.8 || waited(it) >= 0.8 })
	over := func(target int) func(item) bool { return func(item) bool { return m.bytes(all) > target } }
	if float64(m.bytes(all)) >= 0.8*budget {
		m.shedWhile(proto.Low, over(int((m.limits.ShedLowAt-relief)*budget)))
	}
	if float64(m.bytes(all)) >= 0.95*budget {
		target := int((m.limits.ShedOtherAt - relief) * budget)
		deferKeys := func(least int) {
			for _, p := range []proto.Priority{proto.Low, proto.Normal} {
				if m.bytes(all) > target && m.bytes(class(p, true)) > least {
					m.waiting = slices.DeleteFunc(m.waiting, class(p, true))
					m.deferred++
				}
			}
		}
		deferKeys(target / 8)
		m.shedWhile(proto.Normal, over(target))
		deferKeys(0)
	}
	return float64(m.bytes(func(it item) bool { return it.m.Priority == proto.High })) > budget
}

var (
	priorities = rapid.SampledFrom([]proto.Priority{proto.High, proto.Normal, proto.Normal, proto.Low, proto.Low})
	keys       = rapid.SampledFrom([]string{"", "", "", "", "", "", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"})
)

func TestLadderMatchesANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := defaults()
		limits.QueueBytes, limits.QueueBurst, limits.FixedThresholds = 8000, 0, true
		r, m := newRig(limits), &model{limits: limits}
		var reported [proto.Lanes]uint64
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 12).Draw(t, "count") {
					r.wait(time.Microsecond)
					msg := r.message("t", keys.Draw(t, "key"), priorities.Draw(t, "priority"), rapid.IntRange(20, 500).Draw(t, "size"))
					r.Push(1, msg, r.now)
					m.push(item{msg, 1, r.now.Mono})
				}
			},
			"tend": func(t *rapid.T) {
				r.wait(time.Duration(rapid.IntRange(0, 200).Draw(t, "ms")) * time.Millisecond)
				r.overflow = false
				if r.tend(Strain{}); r.overflow != m.tend(r.now.Mono) || len(r.deferred) != m.deferred {
					t.Fatalf("overflow %v and %d deferrals; the model has %d", r.overflow, len(r.deferred), m.deferred)
				}
			},
			"pop": func(t *rapid.T) {
				p := priorities.Draw(t, "lane")
				for _, o := range r.pop(p, rapid.IntRange(1, 3000).Draw(t, "room")) {
					if reported[p] += o.gap.Count; o.m == nil {
						continue
					}
					i := slices.IndexFunc(m.waiting, func(it item) bool { return it.m.Priority == p })
					if i < 0 || m.waiting[i].m != o.m || reported[p] != m.shed[p] {
						t.Fatalf("got %v after gaps for %d; the model has shed %d and has it at %d", o, reported[p], m.shed[p], i)
					}
					m.waiting = slices.Delete(m.waiting, i, i+1)
				}
			},
			"": func(t *rapid.T) {
				if r.Empty() {
					m.coalescing = false
				}
				if r.Bytes() != m.bytes(all) || r.counts.Shed != m.shed {
					t.Fatalf("%d bytes and %v shed; the model has %d and %v", r.Bytes(), r.counts.Shed, m.bytes(all), m.shed)
				}
			},
		})
	})
}

// With many topics and subscriptions, ttls and strain, every event must still
// be accounted for exactly once, in order, within the budget.
func TestEveryEventIsAccountedFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := defaults()
		limits.QueueBytes, limits.QueueBurst = 20000, rapid.SampledFrom([]int{0, 10000}).Draw(t, "burst")
		r := newRig(limits)
		topics := rapid.SampledFrom([]int{1, 5, 400}).Draw(t, "topics")
		pushed := uint64(0)
		owed := map[uint64]bool{} // unkeyed events with no ttl, which only shedding can take
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 40).Draw(t, "count") {
					m := r.message(fmt.Sprint("t", rapid.IntRange(1, topics).Draw(t, "topic")), keys.Draw(t, "key"), priorities.Draw(t, "priority"), 100)
					if rapid.IntRange(0, 5).Draw(t, "ttl") == 5 {
						m.Expires = m.N + 100_000
					} else if m.Priority == proto.High && !m.Keyed() {
						owed[m.N] = true
					}
					r.push(rapid.Uint64Range(1, 2).Draw(t, "sub"), m)
					pushed++
					if limit := limits.QueueBytes + limits.QueueBurst + size(m); r.Bytes() > limit && !r.overflow {
						t.Fatalf("%d bytes wait", r.Bytes())
					}
				}
			},
			"tend": func(t *rapid.T) {
				r.wait(time.Duration(rapid.IntRange(0, 200).Draw(t, "ms")) * time.Millisecond)
				r.tend(Strain{Pressure: rapid.SampledFrom([]float64{0, 0, 0.5, 1}).Draw(t, "strain")})
			},
			"pop": func(t *rapid.T) {
				oldest := r.Oldest()
				for _, o := range r.pop(priorities.Draw(t, "lane"), rapid.IntRange(1, 3000).Draw(t, "room")) {
					if o.m != nil && (o.m.N < oldest || o.m.ExpiredAt(r.now.Wall)) || o.gap.N != 0 && o.gap.N < oldest {
						t.Fatalf("%v is expired, or below Oldest, %d", o, oldest)
					}
				}
			},
		})
		r.drain()
		var sent, reported uint64
		marks := map[string]uint64{}
		for _, o := range r.out {
			if reported += o.gap.Count; o.m != nil {
				sent++
				delete(owed, o.m.N)
				id := fmt.Sprint(o.sub, o.topic, o.m.Priority, o.m.Slot)
				if o.m.N <= marks[id] {
					t.Fatalf("%v came after %d", o, marks[id])
				}
				marks[id] = o.m.N
			}
		}
		sum := func(counts [proto.Lanes]uint64) uint64 { return counts[0] + counts[1] + counts[2] }
		if c := r.counts; pushed != sent+reported+sum(c.Coalesced)+sum(c.Deferred) || reported != sum(c.Shed)+sum(c.Expired) {
			t.Fatalf("pushed %d, sent %d, reported %d, counted %+v", pushed, sent, reported, c)
		}
		if len(owed) > 0 || r.Bytes() != 0 || r.Oldest() != math.MaxUint64 {
			t.Fatalf("%d high events are missing, and %d bytes are left", len(owed), r.Bytes())
		}
	})
}
