package cluster

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

var seeds = flag.Int("seeds", 3, "how many seeds each simulation runs with")

func forSeeds(t *testing.T, nodes int, test func(*testing.T, *sim)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, formed(t, uint64(seed), nodes)) })
	}
}

func formed(t testing.TB, seed uint64, nodes int) *sim {
	s := newSim(t, seed)
	for range nodes {
		s.start()
	}
	s.until("the cluster has formed", s.settled)
	return s
}

func TestSimulatedJoinsAndDrainsLoseNothing(t *testing.T) {
	forSeeds(t, 3, func(t *testing.T, s *sim) {
		w := s.workload()
		for range 6 {
			if s.run(s.upTo(1500 * time.Millisecond)); len(s.serving()) > 2 && s.rng.IntN(2) == 0 {
				pick(s, s.serving()).retire()
			} else {
				s.start()
			}
		}
		if failed, lost := w.audit(); failed+lost > 0 {
			t.Errorf("%d publishes failed, and %d deliveries were lost", failed, lost)
		}
		for _, cl := range w.clients {
			if cl.gapAt != 0 {
				t.Errorf("%s had a gap at %v", cl.user, cl.gapAt)
			}
		}
		type source struct {
			flowKey
			node *simNode
		}
		last := map[source]uint64{}
		for _, p := range w.sent {
			from := source{p.flowKey, p.node}
			if p.receipt.Stamp.N <= last[from] {
				t.Fatalf("publishes to %s overtook each other", p.topic)
			}
			last[from] = p.receipt.Stamp.N
		}
	})
}

func TestSimulatedFaultsLoseNothingSilently(t *testing.T) {
	lost := 0
	forSeeds(t, 4, func(_ *testing.T, s *sim) {
		w := s.workload()
		for range 8 {
			s.run(s.upTo(3 * time.Second))
			s.fault()
		}
		s.run(longestFault)
		_, n := w.audit()
		lost += n
	})
	if lost == 0 {
		t.Error("the faults lost nothing, so they tested nothing")
	}
}

const longestFault = 12 * time.Second

// fault does one bad thing, which if it lasts ends by itself.
func (s *sim) fault() {
	n, other, lasting := pick(s, s.nodes), pick(s, s.nodes), s.upTo(longestFault)
	switch s.rng.IntN(7) {
	case 0:
		if len(s.serving()) > 2 {
			n.stop(s.rng.IntN(2) == 0)
		}
	case 1:
		s.start()
	case 2:
		n.side, other.side = 1, 1
		s.after(lasting, func() { n.side, other.side = 0, 0 })
	case 3:
		s.blocked[[2]*simNode{n, other}] = true
		s.after(lasting, func() { delete(s.blocked, [2]*simNode{n, other}) })
		n.breakLink(other)
	case 4:
		n.breakLink(other)
	case 5:
		n.slow = s.upTo(3 * time.Second)
		s.after(lasting, func() { n.slow = 0 })
		s.start()
	case 6:
		if len(s.serving()) > 2 {
			n.retire()
		}
	}
}

func (n *simNode) breakLink(to *simNode) {
	for _, l := range slices.Clone(n.links) {
		if l.other.node == to {
			l.other.broken = true
			l.fail()
		}
	}
}

// homedAt returns a topic whose home is n.
func homedAt(n *simNode, prefix string) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(prefix, i); n.core.self.Serving.has(topic.Partition(name)) {
			return name
		}
	}
}

func TestSimulatedHandoverKeepsStateAndIDs(t *testing.T) {
	s := formed(t, 1, 2)
	old, heir := s.nodes[0], s.nodes[1]
	p := topic.Publication{Publish: proto.Publish{Topic: homedAt(old, "t"), Key: "k", ID: "once"}}
	first := heir.publish(p)
	s.run(time.Second)
	old.retire()
	second := heir.publish(p)
	if second.receipt.Status != proto.Duplicate || second.receipt.Stamp.N != first.receipt.Stamp.N || !slices.Equal(s.keys(p.Topic), []string{"k"}) {
		t.Errorf("after the handover: %+v, then %+v, and the keys %v", first.receipt, second.receipt, s.keys(p.Topic))
	}
}

func TestSimulatedHandoverPastADeadLinkIsAGapBeforeNewerEvents(t *testing.T) {
	s := formed(t, 1, 3)
	old, heir, reader := s.nodes[0], s.nodes[1], s.nodes[2]
	name := ""
	for i := 0; name == "" || better(heir.core.self, reader.core.self, topic.Partition(name)) != heir.core.self; i++ {
		name = homedAt(old, fmt.Sprint("t", i, "."))
	}
	cl := s.client("u", name)
	s.until("the client is on the third node", func() bool {
		if cl.sub != nil && cl.sub.node != reader {
			cl.detach()
		}
		return cl.sub != nil && cl.sub.confirmed
	})
	s.run(time.Second)
	s.blocked[[2]*simNode{old, reader}] = true
	old.breakLink(reader)
	p := topic.Publication{Publish: proto.Publish{Topic: name}}
	old.publish(p)
	old.retire()
	newer := heir.publish(p)
	if s.until("the newer event has come", func() bool { return cl.got[newer.receipt.Stamp] }); cl.gapAt == 0 {
		t.Error("it passed the lost one with no gap")
	}
}

func TestSimulatedDeathEndsItsUsersAndLeases(t *testing.T) {
	s := formed(t, 1, 3)
	doomed, survivor := s.nodes[0], s.nodes[1]
	lease := topic.Publication{Publish: proto.Publish{Topic: homedAt(survivor, "t"), Key: "gone", Flags: proto.Ephemeral}, Sender: "u", Own: true}
	doomed.publish(lease)
	lease.Key = "stays"
	s.nodes[2].publish(lease)
	var want []string
	for i := range 30 { // whose homes are on all three
		user := fmt.Sprint("!", i)
		doomed.do(func(c *core) { c.arrive(user, func() {}) })
		want = append(want, user+" false", user+" true")
	}
	s.run(time.Second)
	doomed.stop(false)
	s.until("the cluster is whole", s.settled)
	got := slices.Concat(doomed.reported, s.nodes[0].reported, s.nodes[1].reported)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("reported: %v", got)
	}
	if keys := s.keys(lease.Topic); !slices.Equal(keys, []string{"stays"}) {
		t.Errorf("the ephemeral keys are %v", keys)
	}
}

func TestSimulatedEventGoesOnceToEachInterestedNode(t *testing.T) {
	s := formed(t, 1, 3)
	home, wanting, indifferent := s.nodes[0], s.nodes[1], s.nodes[2]
	name := homedAt(home, "t.")
	for _, pattern := range []string{name, name, "t.*"} {
		wanting.do(func(c *core) { c.watch(pattern, nil, func(topic.Start) {}) })
	}
	queued := func(to *simNode) int { return home.core.peer(to.core.self.Origin).out.events.Bytes() }
	s.run(time.Second)
	home.publish(topic.Publication{Publish: proto.Publish{Topic: name, Data: make([]byte, 1000)}})
	if queued(wanting)/1000 != 1 || queued(indifferent) != 0 {
		t.Errorf("%d and %d bytes wait", queued(wanting), queued(indifferent))
	}
	for _, pattern := range []string{name, name, "t.*"} {
		wanting.do(func(c *core) { c.removeWatch(pattern) })
	}
	s.run(time.Second)
	if home.publish(topic.Publication{Publish: proto.Publish{Topic: name}}); queued(wanting) != 0 {
		t.Error("an event was sent after the last subscription had ended")
	}
}

func TestSimulatedSlowLinkShedsAndKeepsHighFirst(t *testing.T) {
	s := formed(t, 1, 2)
	home := s.nodes[0]
	name := homedAt(home, "t")
	cl := s.client("u", name)
	s.until("the client is on the other node", func() bool {
		if cl.sub != nil && cl.sub.node == home {
			cl.detach()
		}
		return cl.sub != nil && cl.sub.confirmed && !cl.sub.lanes[proto.Normal].behind && !cl.sub.lanes[proto.High].behind
	})
	home.slow = 100 * time.Millisecond
	data := make([]byte, 60<<10)
	for range 1000 {
		home.publish(topic.Publication{Publish: proto.Publish{Topic: name, Data: data}})
	}
	if bytes := home.core.peers[0].out.events.Bytes(); bytes > linkQueue.QueueBytes {
		t.Errorf("%d bytes wait", bytes)
	}
	alert := home.publish(topic.Publication{Publish: proto.Publish{Topic: name, Priority: proto.High}})
	if s.run(3 * home.slow); !cl.got[alert.receipt.Stamp] {
		t.Error("a high event waited behind the others")
	}
	s.until("the client has its gap", func() bool { return cl.gapAt != 0 })
}

func TestSimulatedGossipCarriesRoutesPastADeadLink(t *testing.T) {
	s := formed(t, 1, 3)
	a, b := s.nodes[0], s.nodes[1]
	s.blocked[[2]*simNode{a, b}] = true
	a.breakLink(b)
	a.do(func(c *core) { c.arrive("u", func() {}) })
	s.until("gossip has told of the user", func() bool { return b.core.routes.online("u") })

	// More than a rumour holds is left to anti-entropy.
	a.do(func(c *core) {
		for i := range 1000 {
			c.count(spot{user: fmt.Sprint(i)}, "", 1)
		}
		c.depart(spot{user: "u"})
	})
	clear(s.blocked)
	s.until("the routes are repaired", func() bool { return len(b.core.routes.first) == 1000 && !b.core.routes.online("u") })
}

func TestSimulatedCursorFromElsewhereGetsAGap(t *testing.T) {
	s := formed(t, 1, 2)
	c := s.nodes[0].core
	for name, test := range map[string]struct {
		from   proto.Cursor
		gap    proto.Reason
		forget bool
	}{
		"a peer's":                    {s.nodes[1].core.cursor(c.clock() - 5), proto.NoGap, false},
		"that of a node it never met": {proto.Cursor{{Origin: 2, N: c.clock() - 5}}, proto.Reset, false},
		"a stranger's, from ahead":    {proto.Cursor{{Origin: 2, N: c.clock() + 5}}, proto.Reset, true},
		"one from next year":          {c.cursor(c.clock() + 3e13), proto.Reset, false},
	} {
		if start := c.begin("t", test.from, c.clock()); start.Gap != test.gap || start.Forget != test.forget || start.From.Lowest() > c.clock() {
			t.Errorf("%s: %+v", name, start)
		} else if want := min(test.from.Lowest(), c.clock()); !test.forget && start.From.Lowest() != want {
			t.Errorf("%s resumes from %d, not %d", name, start.From.Lowest(), want)
		}
	}
}
