package topic

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.steps", "80")
	os.Exit(m.Run())
}

func names(segments, last []string) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		head := rapid.SliceOfN(rapid.SampledFrom(segments), 0, 2).Draw(t, "segments")
		return strings.Join(append(head, rapid.SampledFrom(last).Draw(t, "last")), ".")
	})
}

var (
	topicNames = names([]string{"a", "b", "$s"}, []string{"a", "b"})
	patterns   = names([]string{"a", "b", "*", "$s"}, []string{"a", "b", "*", ">"})
)

func TestIndexAgreesWithCovers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var index Index[string]
		set := map[string]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				p := patterns.Draw(t, "pattern")
				index.Set(p, p)
				set[p] = true
			},
			"delete": func(t *rapid.T) {
				p := patterns.Draw(t, "pattern")
				if _, ok := index.Get(p); ok != set[p] {
					t.Fatalf("Get(%q) says %v", p, ok)
				}
				index.Delete(p)
				delete(set, p)
			},
			"match": func(t *rapid.T) {
				name := topicNames.Draw(t, "topic")
				var want []string
				for p := range set {
					if proto.Covers(p, name) {
						want = append(want, p)
					}
				}
				got := index.Match(nil, name)
				slices.Sort(got)
				if slices.Sort(want); !slices.Equal(got, want) {
					t.Fatalf("%q matches %q, not %q", name, want, got)
				}
			},
		})
		for p := range set {
			index.Delete(p)
		}
		if len(index.exact)+len(index.wild.children) > 0 {
			t.Fatal("an emptied index still holds memory")
		}
	})
}

func TestNoPatternMatchesAUsersTopic(t *testing.T) {
	var index Index[string]
	for _, p := range []string{">", "*.*", "$user.>x", proto.UserTopic("*"), proto.UserTopic(">"), proto.UserTopic("a")} {
		index.Set(p, p)
	}
	if got := index.Match(nil, proto.UserTopic("a")); !slices.Equal(got, []string{proto.UserTopic("a")}) {
		t.Errorf("got %q", got)
	}
}

const origin = 7

// home is a store with a clock.
type home struct {
	*Store
	now uint64
}

func newHome(limits Limits, budget int64) *home {
	return &home{NewStore(origin, 1e12, limits, budget, func(e *proto.Event) []byte { return slices.Clone(e.Data) }), 1e12}
}

var roomy = Limits{HistoryEvents: 1000, HistoryAge: 5 * time.Minute, MaxKeys: 10000, DedupeWindow: 5 * time.Minute}

func (h *home) publish(p proto.Publish) (*proto.Message, Receipt, error) {
	return h.Publish(&Publication{Publish: p}, h.now)
}

// Whatever has been evicted, and however it is paged, a replay has each event
// once and in order, or a newer one with its key, or a notice that covers it.
func TestReplayLosesNothingSilently(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tight := rapid.Bool().Draw(t, "tight")
		h := newHome(roomy, 1<<30)
		if tight {
			h = newHome(Limits{HistoryEvents: 4, HistoryAge: 10 * time.Second, MaxKeys: 2}, 9000)
		}
		var all []*proto.Message
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				for range rapid.IntRange(1, 6).Draw(t, "count") {
					p := proto.Publish{
						Topic: topicNames.Draw(t, "topic"), Data: make([]byte, 30), Priority: proto.Priority(rapid.IntRange(0, 2).Draw(t, "priority")),
						Key: rapid.SampledFrom([]string{"", "", "", "x", "y", "z"}).Draw(t, "key"),
					}
					if p.Key != "" && rapid.IntRange(0, 3).Draw(t, "delete") == 3 {
						p.Flags = proto.Delete
					}
					m, _, _ := h.publish(p)
					all = append(all, m)
				}
			},
			"wait": func(t *rapid.T) {
				h.now += rapid.Uint64Range(0, 2e6).Draw(t, "wait")
				h.Sweep(h.now, 2)
			},
			"replay": func(t *rapid.T) {
				from := rapid.IntRange(0, len(all)).Draw(t, "from")
				cursor := proto.Cursor{{Origin: origin, N: 1e12}}
				if from > 0 {
					cursor[0].N = all[from-1].N
				}
				pattern := patterns.Draw(t, "pattern")
				got := replay(t, h, pattern, cursor, rapid.IntRange(1, 500).Draw(t, "room"))
				for i, m := range all[from:] {
					superseded := m.Keyed() && slices.ContainsFunc(all[from+i+1:], func(o *proto.Message) bool { return o.Topic == m.Topic && o.Slot == m.Slot })
					reported := slices.ContainsFunc(got, func(o *proto.Message) bool {
						return o.Lost != 0 && (o.Topic == "" || o.Topic == m.Topic) && o.Priority == m.Priority && o.N >= m.N && o.Unkeyed != m.Keyed()
					})
					if proto.Covers(pattern, m.Topic) && !slices.Contains(got, m) && !superseded && !reported {
						t.Fatalf("%+v was lost", m)
					}
				}
				if !tight && slices.ContainsFunc(got, func(o *proto.Message) bool { return o.Lost != 0 }) {
					t.Fatal("a gap, though nothing was evicted")
				}
			},
		})
	})
}

func replay(t *rapid.T, h *home, pattern string, from proto.Cursor, room int) (got []*proto.Message) {
	for _, lane := range proto.ByUrgency {
		last := from[0].N
		for page := (Page{Upto: from, More: true}); page.More; {
			page = h.Read(Query{Pattern: pattern, Lane: lane, History: page.Upto, State: page.Upto, Since: from, Room: room}, h.now)
			for _, m := range page.Events {
				if m.Lost == 0 && (m.N <= last || m.Priority != lane || !proto.Covers(pattern, m.Topic)) {
					t.Fatalf("%+v does not belong after %d", m, last)
				} else if m.Lost == 0 {
					last = m.N
				}
			}
			got = append(got, page.Events...)
		}
	}
	return got
}

func TestDedupe(t *testing.T) {
	h := newHome(roomy, 1<<30)
	send := func(topic, sender string) Receipt {
		_, r, err := h.Publish(&Publication{Publish: proto.Publish{Topic: topic, ID: "1"}, Sender: sender, Own: sender != ""}, h.now)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	first := send("a", "")
	h.now += micros(5*time.Minute) - 10
	if again := send("a", ""); again != (Receipt{Status: proto.Duplicate, Stamp: first.Stamp}) {
		t.Errorf("a repeat got %+v", again)
	}
	if send("b", "").Status != proto.Published || send("a", "ann").Status != proto.Published {
		t.Error("an id reached across topics or senders")
	}
	if h.now += 20; send("a", "").Status != proto.Published {
		t.Error("an id outlived its window")
	}
}

func TestMemoryStaysWithinBudget(t *testing.T) {
	const budget = 1 << 20
	for name, event := range map[string]func(i int) proto.Publish{
		"topics": func(i int) proto.Publish { return proto.Publish{Topic: fmt.Sprint("t.", i)} },
		"keys":   func(i int) proto.Publish { return proto.Publish{Topic: fmt.Sprint("t.", i%7), Key: fmt.Sprint(i)} },
		"history": func(i int) proto.Publish {
			return proto.Publish{Topic: fmt.Sprint("t.", i%7), Data: make([]byte, 5000)}
		},
		"ids": func(i int) proto.Publish { return proto.Publish{Topic: fmt.Sprint("t.", i%900), ID: fmt.Sprint(i)} },
	} {
		h := newHome(roomy, budget)
		for i := range 20_000 {
			if _, _, err := h.publish(event(i)); err != nil && (name != "ids" || proto.AsError(err).RetryAfter == 0) {
				t.Fatal(name, err)
			}
			if h.Usage().Total() > budget {
				t.Fatalf("%s: %+v after %d events", name, h.Usage(), i)
			}
		}
		h.now += micros(time.Hour)
		if h.Sweep(h.now, 1); name != "keys" && !sweptClean(h) {
			t.Errorf("%s: %+v is left after an hour", name, h.Usage())
		}
	}
}

func sweptClean(h *home) bool {
	for range 30 {
		h.Sweep(h.now, 1)
	}
	return h.Usage() == Usage{} && len(h.tree.children) == 0
}

func TestSnapshot(t *testing.T) {
	limits := roomy
	limits.MaxKeys = 3
	h := newHome(limits, 1<<30)
	check := func(want string, incomplete bool) {
		t.Helper()
		snap, got := h.Snapshot("t", h.now), ""
		for _, m := range snap.Events {
			got += m.Slot.Key
		}
		page := h.Read(Query{Pattern: "*", State: proto.Cursor{{}}, Since: snap.Cursor, Room: 1000}, h.now)
		if got != want || snap.Incomplete != incomplete || !slices.Equal(page.Events, snap.Events) || page.Incomplete != incomplete {
			t.Errorf("got %q, incomplete %v; the page has %d, %v", got, snap.Incomplete, len(page.Events), page.Incomplete)
		}
	}
	for _, p := range []proto.Publish{{Key: "a"}, {Key: "b"}, {Key: "a"}, {Key: "c"}, {Key: "c", Flags: proto.Delete}, {Key: "d", TTL: time.Second}, {}} {
		p.Topic = "t"
		_, _, _ = h.publish(p)
	}
	check("bad", false)
	h.now += 2e6
	check("ba", false)
	for _, key := range []string{"e", "f"} {
		_, _, _ = h.publish(proto.Publish{Topic: "t", Key: key})
	}
	check("aef", true)
}

func TestAConditionalDeleteSparesANewerValue(t *testing.T) {
	h := newHome(roomy, 1<<30)
	old, _, _ := h.publish(proto.Publish{Topic: "t", Key: "k"})
	newer, _, _ := h.publish(proto.Publish{Topic: "t", Key: "k"})
	for _, of := range []*proto.Message{old, newer} {
		m, _, _ := h.Publish(&Publication{Publish: proto.Publish{Topic: "t", Key: "k", Flags: proto.Delete}, IfN: of.N}, h.now)
		if (m != nil) != (of == newer) {
			t.Errorf("deleting %d gave %+v", of.N, m)
		}
	}
}

func TestStampsRiseWhenTheClockGoesBack(t *testing.T) {
	h := newHome(roomy, 1<<30)
	first, _, _ := h.publish(proto.Publish{Topic: "t"})
	h.now -= 1e9
	if second, _, _ := h.publish(proto.Publish{Topic: "t"}); second.N <= first.N {
		t.Errorf("%d came after %d", second.N, first.N)
	}
}

func TestABriefAbsenceLooksOnlyAtWhatChanged(t *testing.T) {
	h := newHome(roomy, 1<<30)
	for i := range 5000 {
		_, _, _ = h.publish(proto.Publish{Topic: fmt.Sprint("t.", i%1000)})
	}
	left := h.Last().N
	for _, name := range []string{"t.1", "other", "t.2", "t.1"} {
		_, _, _ = h.publish(proto.Publish{Topic: name})
	}
	var visited []string
	h.changedSince("t.*", left, func(t *topic) { visited = append(visited, t.name) })
	if !slices.Equal(visited, []string{"t.2", "t.1"}) || len(h.changes) > 2100 {
		t.Errorf("visited %d topics, and %d changes are kept", len(visited), len(h.changes))
	}
}
