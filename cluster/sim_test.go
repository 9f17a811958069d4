package cluster

import (
	"container/heap"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// sim runs real cores in virtual time. Links delay and break, and lose what was in
// flight; gossip loses, repeats and reorders; clocks and views of membership differ.
type sim struct {
	t      testing.TB
	rng    *rand.Rand
	now    time.Duration
	agenda simAgenda
	nodes  []*simNode // the running ones
	made   int
	// delay is the longest that a link takes, and skew the most that a clock is ahead.
	delay, skew time.Duration
	gossipLoss  float64
	// blocked has the pairs of nodes between which no link can be made, though gossip passes.
	blocked map[[2]*simNode]bool
}

func newSim(t testing.TB, seed uint64) *sim {
	return &sim{
		t: t, rng: rand.New(rand.NewPCG(seed, 0)), now: time.Hour, blocked: map[[2]*simNode]bool{},
		delay: 20 * time.Millisecond, skew: 200 * time.Millisecond, gossipLoss: 0.2,
	}
}

type simTask struct {
	at    time.Duration
	order int
	run   func()
}

type simAgenda struct {
	tasks []simTask
	made  int
}

func (a *simAgenda) Len() int      { return len(a.tasks) }
func (a *simAgenda) Swap(i, j int) { a.tasks[i], a.tasks[j] = a.tasks[j], a.tasks[i] }
func (a *simAgenda) Push(x any)    { a.tasks = append(a.tasks, x.(simTask)) }

func (a *simAgenda) Less(i, j int) bool {
	return a.tasks[i].at < a.tasks[j].at || a.tasks[i].at == a.tasks[j].at && a.tasks[i].order < a.tasks[j].order
}

func (a *simAgenda) Pop() any {
	last := a.tasks[len(a.tasks)-1]
	a.tasks[len(a.tasks)-1] = simTask{}
	a.tasks = a.tasks[:len(a.tasks)-1]
	return last
}

func (s *sim) after(d time.Duration, run func()) {
	s.agenda.made++
	heap.Push(&s.agenda, simTask{s.now + d, s.agenda.made, run})
}

func (s *sim) upTo(d time.Duration) time.Duration { return time.Duration(s.rng.Int64N(int64(d) + 1)) }

// every repeats f until it returns false.
func (s *sim) every(period time.Duration, f func() bool) {
	var again func()
	again = func() {
		if f() {
			s.after(period, again)
		}
	}
	s.after(s.upTo(period), again)
}

func (s *sim) run(d time.Duration) {
	end := s.now + d
	for s.agenda.Len() > 0 && s.agenda.tasks[0].at <= end {
		task := heap.Pop(&s.agenda).(simTask)
		s.now = task.at
		task.run()
	}
	s.now = end
}

// until runs until a condition holds, and returns how long that took.
func (s *sim) until(what string, holds func() bool) time.Duration {
	s.t.Helper()
	start := s.now
	for ; !holds(); s.run(10 * time.Millisecond) {
		if s.now-start > time.Minute {
			s.t.Fatalf("it never came about that %s", what)
		}
	}
	return s.now - start
}

func pick[T any](s *sim, from []T) T { return from[s.rng.IntN(len(from))] }

// settled reports whether the nodes are one cluster, with every partition where it belongs.
func (s *sim) settled() bool {
	total := 0
	for _, n := range s.nodes {
		c := n.core
		if total += c.self.Serving.count(); !c.ready() || len(c.reachable()) != len(s.nodes) || len(c.peers) != len(s.nodes)-1 || c.moving || !c.settled {
			return false
		}
	}
	return total == topic.Partitions
}

// simNode is a core and its driver. It is the core's Local and above too.
type simNode struct {
	*sim
	core    *core
	ahead   time.Duration
	side    int // nodes on different sides can't reach each other at all
	stopped bool
	joined  bool
	links   []*simLink
	// seen is when gossip last heard of each node, and patience how long it waits.
	seen     map[*simNode]time.Duration
	known    []*simNode
	patience time.Duration
	rumours  memberlist.TransmitLimitedQueue
	gossiped int
	// slow, if set, is how long its links take over each write.
	slow time.Duration

	subs     []*simSub
	reported []string
}

func (s *sim) start() *simNode {
	s.made++
	n := &simNode{sim: s, ahead: s.upTo(s.skew), seen: map[*simNode]time.Duration{}, patience: 2*time.Second + s.upTo(2*time.Second)}
	name := fmt.Sprint("n", s.made)
	limits := topic.Limits{HistoryEvents: 1 << 20, HistoryAge: time.Hour, MaxKeys: 1000, DedupeWindow: time.Hour}
	n.core = newCore(hello{Origin: s.rng.Uint64()>>16 | 1, Name: name, Addr: name},
		&Config{Topics: limits, Memory: 1 << 30, Log: slog.New(slog.DiscardHandler)}, n.clock())
	n.core.local, n.core.above = n, n
	n.rumours.RetransmitMult, n.rumours.NumNodes = 4, func() int { return len(s.nodes) }
	if s.nodes = append(s.nodes, n); s.made == 1 {
		n.do((*core).found)
	}
	s.every(tickEvery, func() bool {
		n.do((*core).tick)
		n.joined = n.joined || n.core.ready()
		return !n.stopped
	})
	s.every(gossipEvery, func() bool {
		n.do(n.gossip)
		return !n.stopped
	})
	return n
}

func (n *simNode) clock() queue.Now {
	return queue.Now{Mono: n.now, Wall: 1_800_000_000_000_000 + uint64((n.now + n.ahead).Microseconds())}
}

func (n *simNode) do(f func(*core)) {
	if n.stopped {
		return
	}
	n.core.now = n.clock()
	f(n.core)
	after := n.core.after
	n.core.after = nil
	for _, f := range after {
		f()
	}
}

func (n *simNode) reaches(other *simNode) bool {
	return !n.stopped && !other.stopped && n.side == other.side
}

func (n *simNode) gossip(c *core) {
	for _, other := range n.nodes {
		if other != n && n.reaches(other) && n.rng.Float64() >= n.gossipLoss {
			if _, ok := n.seen[other]; !ok {
				n.known = append(n.known, other)
			}
			n.seen[other] = n.now
		}
	}
	var members []hello
	for _, other := range n.known {
		if n.now-n.seen[other] < n.patience {
			members = append(members, other.core.self.hello)
		}
		if p := c.peer(other.core.self.Origin); p != nil && p.link == nil && c.self.Origin < p.Origin {
			n.after(0, func() { n.dial(other) })
		}
	}
	c.setMembers(members)
	if news := c.rumour(); news != nil {
		n.rumours.QueueBroadcast(rumour{c.self.Origin, news})
	}
	// As memberlist does: one packet to each of three nodes.
	for range min(3, len(n.known)) {
		to := pick(n.sim, n.known)
		for _, message := range n.rumours.GetBroadcasts(3, 1360) {
			n.gossiped += len(message)
			for copies := 1 + n.rng.IntN(2); copies > 0 && n.reaches(to) && n.rng.Float64() >= n.gossipLoss; copies-- {
				n.after(n.upTo(20*n.delay), func() {
					to.do(func(c *core) {
						if origin := c.hear(message); origin != 0 {
							to.rumours.QueueBroadcast(rumour{origin, message})
						}
					})
				})
			}
		}
	}
}

// simLink is one end of a connection.
type simLink struct {
	node          *simNode
	other         *simLink
	peer          *peer
	closed, woken bool
	// broken has lost something, so that nothing more can arrive.
	broken          bool
	freeAt, lastAt  time.Duration // of writing, and of the last arrival at the other end
	heardAt, openAt time.Duration
}

func (n *simNode) dial(other *simNode) {
	if !n.reaches(other) || n.blocked[[2]*simNode{n, other}] || n.blocked[[2]*simNode{other, n}] {
		return
	}
	a, b := &simLink{node: n, openAt: n.now}, &simLink{node: other, openAt: n.now + n.upTo(n.delay)}
	a.other, b.other = b, a
	a.open()
	n.after(b.openAt-n.now, b.open)
}

func (l *simLink) open() {
	n := l.node
	l.heardAt = n.now
	if n.do(func(c *core) { l.peer = c.linkUp(l.other.node.core.self.hello, l) }); l.peer == nil {
		l.close()
		return
	}
	n.links = append(n.links, l)
	n.every(linkSilence/10, func() bool {
		if n.now-l.heardAt >= linkSilence {
			l.fail()
		}
		return !l.closed && !n.stopped
	})
}

func (l *simLink) fail() {
	l.node.do(func(c *core) {
		if l.peer != nil && l.peer.link == l {
			c.cut(l.peer, "it broke")
		}
	})
}

// send has something arrive at the other end, in order, unless the network has lost it.
func (l *simLink) send(arrive func()) {
	n := l.node
	l.lastAt = max(l.lastAt, l.other.openAt, l.freeAt, n.now+n.upTo(n.delay))
	n.after(l.lastAt-n.now, func() {
		if l.broken = l.broken || n.side != l.other.node.side; !l.broken && !l.other.closed {
			arrive()
		}
	})
}

func (l *simLink) close() {
	l.closed = true
	l.node.links = slices.DeleteFunc(l.node.links, func(other *simLink) bool { return other == l })
	l.send(l.other.fail)
}

func (l *simLink) wake() {
	if n := l.node; !l.woken {
		l.woken = true
		n.after(max(0, l.freeAt-n.now), func() { n.do(l.write) })
	}
}

func (l *simLink) write(c *core) {
	if l.woken = false; l.closed {
		return
	}
	buf := c.fill(l.peer, nil)
	if len(buf) == 0 {
		return
	}
	l.freeAt = l.node.now + l.node.slow + time.Duration(len(buf))*8 // a gigabit a second
	l.wake()
	l.send(func() {
		to := l.other
		to.heardAt = to.node.now
		to.node.do(func(c *core) {
			eachFrame(buf, func(f proto.Frame) {
				if !to.closed {
					c.receive(to.peer, f)
				}
			})
		})
		clear(buf) // nothing may have been kept
	})
}

// stop ends the node at once. Its peers hear of it if its machine lives on.
func (n *simNode) stop(quietly bool) {
	for _, l := range slices.Clone(n.links) {
		l.broken = l.broken || quietly
		l.close()
	}
	n.stopped = true
	n.nodes = slices.DeleteFunc(n.nodes, func(other *simNode) bool { return other == n })
	n.evict()
}

// retire is what SIGTERM does.
func (n *simNode) retire() {
	n.do((*core).drain)
	n.until("the node has drained", func() (ok bool) {
		n.do(func(c *core) { ok = c.drained() })
		return ok
	})
	n.evict()
	n.until("its requests are answered", func() bool { return len(n.core.pending) == 0 })
	n.do((*core).leave)
	n.until("its links have ended", func() bool { return len(n.links) == 0 })
	n.stop(false)
}

func (n *simNode) Backlogged() bool  { return false }
func (n *simNode) ownershipChanged() {}
func (n *simNode) linked(uint64)     {}

func (n *simNode) handle(f *call, respond func(*reply)) { respond(&reply{Data: slices.Clone(f.Data)}) }

func (n *simNode) userChanged(user string, online bool) {
	if user[0] == '!' { // the few that a test follows
		n.reported = append(n.reported, fmt.Sprint(user, " ", online))
	}
}
