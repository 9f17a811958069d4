package cluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// simClient has one subscription, which it takes from node to node with its
// cursor and marks, as docs/protocol.md says.
type simClient struct {
	*sim
	user, pattern string
	sub           *simSub

	cursor proto.Cursor
	marks  map[flowKey]uint64
	// since is when it was first confirmed, and gapAt when it last had a gap.
	since, gapAt time.Duration
	got          map[proto.Stamp]bool
}

type flowKey struct {
	topic string
	lane  proto.Priority
}

// simSub is a subscription on one node. It replays and holds events as the edge does.
type simSub struct {
	*simClient
	node      *simNode
	confirmed bool
	lanes     [proto.Lanes]struct {
		behind bool
		at     proto.Cursor
		held   []*proto.Message
	}
}

func (s *sim) client(user, pattern string) *simClient {
	cl := &simClient{sim: s, user: user, pattern: pattern, marks: map[flowKey]uint64{}, got: map[proto.Stamp]bool{}}
	s.every(250*time.Millisecond, func() bool {
		if cl.sub == nil {
			cl.attach()
		} else {
			cl.sub.checkpoint()
		}
		return true
	})
	return cl
}

func (s *sim) serving() []*simNode {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *simNode) bool { return !n.joined || n.core.self.Draining })
}

func (cl *simClient) attach() {
	if len(cl.serving()) == 0 {
		return
	}
	n := pick(cl.sim, cl.serving())
	sub := &simSub{simClient: cl, node: n}
	cl.sub, n.subs = sub, append(n.subs, sub)
	n.do(func(c *core) {
		c.arrive(cl.user, func() {})
		c.count(spot{cl.user, "room"}, "", 1)
		c.watch(cl.pattern, cl.cursor, sub.confirm)
	})
}

func (cl *simClient) detach() {
	if cl.sub == nil {
		return
	}
	n := cl.sub.node
	n.subs = slices.DeleteFunc(n.subs, func(sub *simSub) bool { return sub == cl.sub })
	cl.sub = nil
	n.do(func(c *core) {
		c.removeWatch(cl.pattern)
		c.depart(spot{user: cl.user})
		c.depart(spot{cl.user, "room"})
	})
}

func (n *simNode) evict() {
	for len(n.subs) > 0 {
		n.subs[0].detach()
	}
}

func (sub *simSub) confirm(start topic.Start) {
	if sub.sub != sub {
		return
	}
	if sub.confirmed, sub.cursor = true, start.From; sub.since == 0 {
		sub.since = sub.now
	}
	if start.Gap != proto.NoGap {
		sub.gapAt = sub.now
	}
	if start.Forget {
		clear(sub.marks)
		clear(sub.got)
	}
	for _, p := range proto.ByUrgency {
		lane := &sub.lanes[p]
		lane.at, lane.behind = start.From, !slices.Equal(start.From, start.Now)
		sub.pull(p)
	}
}

func (sub *simSub) pull(p proto.Priority) {
	lane := &sub.lanes[p]
	held := lane.held
	lane.held = nil
	for _, m := range held {
		if m.Lost != proto.NoGap || !lane.behind {
			sub.offer(m)
		}
	}
	if !lane.behind {
		return
	}
	q := topic.Query{Pattern: sub.pattern, Lane: p, History: lane.at, Since: lane.at, Room: 200}
	sub.node.do(func(c *core) {
		c.read(q, func(page topic.Page) {
			if sub.sub == sub {
				for _, m := range page.Events {
					sub.take(m)
				}
				lane.at, lane.behind = lane.at.Advance(page.Upto), page.More
				sub.pull(p)
			}
		})
	})
}

func (sub *simSub) offer(m *proto.Message) {
	switch lane := &sub.lanes[m.Priority]; {
	case sub.confirmed && m.Lost != proto.NoGap:
		sub.take(m)
	case !sub.confirmed || lane.behind:
		lane.held = append(lane.held, m)
	case !lane.at.Covers(m.Stamp):
		sub.take(m)
	}
}

func (cl *simClient) take(m *proto.Message) {
	key := flowKey{m.Topic, m.Priority}
	switch {
	case m.Lost != proto.NoGap:
		cl.gapAt = cl.now
	case m.N <= cl.marks[key]:
	case cl.got[m.Stamp] && cl.gapAt == 0:
		cl.t.Errorf("%s got an event of %s twice", cl.user, m.Topic)
	default:
		cl.marks[key], cl.got[m.Stamp] = m.N, true
	}
}

func (sub *simSub) checkpoint() {
	if !sub.confirmed {
		return
	}
	c := sub.node.core
	position, live := c.cursor(c.delivered.Load()), true
	for _, lane := range sub.lanes {
		if lane.behind {
			position, live = position.Limit(lane.at), false
		}
	}
	if sub.cursor = sub.cursor.Advance(position); live {
		maps.DeleteFunc(sub.marks, func(_ flowKey, n uint64) bool { return n <= sub.cursor.Lowest() })
	}
}

func matches(pattern, name string) bool {
	return pattern == name || !proto.Exact(pattern) && proto.Covers(pattern, name)
}

func (n *simNode) Deliver(m *proto.Message) {
	for _, sub := range n.subs {
		if matches(sub.pattern, m.Topic) {
			sub.offer(m)
		}
	}
}

func (n *simNode) Lose(notice *proto.Message, affected func(string) bool) {
	for _, sub := range n.subs {
		if !proto.Exact(sub.pattern) || affected(sub.pattern) {
			sub.offer(notice)
		}
	}
}

// simPublish is a publish, and what became of it.
type simPublish struct {
	flowKey
	node               *simNode
	sentAt, answeredAt time.Duration
	receipt            topic.Receipt
	err                error
}

func (n *simNode) publish(p topic.Publication) *simPublish {
	sent := &simPublish{flowKey: flowKey{p.Target(), p.Priority}, node: n, sentAt: n.now}
	n.do(func(c *core) {
		c.forward(&p, func(receipt topic.Receipt, err error) {
			if sent.answeredAt != 0 {
				n.t.Error("a publish was answered twice")
			}
			sent.receipt, sent.err, sent.answeredAt = receipt, err, n.now
		})
	})
	return sent
}

// workload is clients that move about, and publishes through any node.
type workload struct {
	*sim
	clients []*simClient
	sent    []*simPublish
	stopped bool
}

func (s *sim) workload() *workload {
	w := &workload{sim: s}
	var topics []string
	for i := range 8 {
		user := fmt.Sprint("u", i)
		topics = append(topics, fmt.Sprint("t.", i), proto.UserTopic(user))
		w.clients = append(w.clients, s.client(fmt.Sprint("v", i), topics[2*i]), s.client(user, topics[2*i+1]))
	}
	w.clients = append(w.clients, s.client("w0", "t.*"), s.client("w1", ">"), s.client("w2", "t.>"))
	s.every(15*time.Millisecond, func() bool {
		if nodes := s.serving(); len(nodes) > 0 {
			n, name := pick(s, nodes), pick(s, topics)
			for range 1 + s.rng.IntN(3) {
				w.sent = append(w.sent, n.publish(topic.Publication{Publish: proto.Publish{Topic: name, Priority: proto.Priority(s.rng.IntN(proto.Lanes))}}))
			}
		}
		return !w.stopped
	})
	s.every(150*time.Millisecond, func() bool {
		pick(s, w.clients).detach()
		return !w.stopped
	})
	return w
}

// audit stops the workload and checks the promises. It returns how many
// publishes failed, and how many deliveries were covered by a gap instead.
func (w *workload) audit() (failed, lost int) {
	w.t.Helper()
	w.until("the cluster is whole", w.settled)
	w.run(time.Second)
	w.stopped = true
	w.run(2 * requestTimeout)
	for _, p := range w.sent {
		if late := p.answeredAt-p.sentAt > requestTimeout+2*markEvery; late || p.answeredAt == 0 && !p.node.stopped {
			w.t.Errorf("a publish to %s was not answered in time", p.topic)
		}
		if p.err != nil || p.answeredAt == 0 {
			failed++
			continue
		}
		for _, cl := range w.clients {
			if matches(cl.pattern, p.topic) && cl.since <= p.sentAt && !cl.got[p.receipt.Stamp] {
				if lost++; cl.gapAt < p.sentAt {
					w.t.Fatalf("%s silently missed an event of %s, sent at %v through %s; its last gap was at %v", cl.user, p.topic, p.sentAt, p.node.core.self.Name, cl.gapAt)
				}
			}
		}
	}
	w.auditRoutes()
	return failed, lost
}

func (w *workload) auditRoutes() {
	w.t.Helper()
	var want []string
	for _, cl := range w.clients {
		want = append(want, cl.user)
		for _, n := range w.nodes {
			if got := n.core.locate(cl.user); !slices.Equal(got, []string{cl.sub.node.core.self.Name}) {
				w.t.Errorf("%s has %s on %v", n.core.self.Name, cl.user, got)
			}
		}
	}
	got := w.keys(proto.PresenceTopic("room"))
	if slices.Sort(want); !slices.Equal(got, want) {
		w.t.Errorf("the room has %v, not %v", got, want)
	}
}

// keys lists a topic's current state.
func (s *sim) keys(name string) (keys []string) {
	done := false
	pick(s, s.nodes).do(func(c *core) {
		c.state(name, func(snap topic.Snapshot, err error) {
			if done = true; err != nil {
				s.t.Error(err)
			}
			for _, m := range snap.Events {
				keys = append(keys, m.Slot.Key)
			}
		})
	})
	s.until("the state has come", func() bool { return done })
	slices.Sort(keys)
	return keys
}
