package cluster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// requests are the questions that this node has asked. A node that is not the
// home refuses and never forwards, so only the asker has to keep them in order.
type requests struct {
	seq          uint64
	pending      map[uint64]*request
	lines        [topic.Partitions]line
	waitingBytes int
	retries      []func() // for the next tick
}

type request struct {
	seq      uint64
	q        question // nil if the request is for a node and not for a home
	line     *line
	to       *peer // nil while it waits for a home
	size     int
	deadline time.Duration
	// ordered keeps it from overtaking, or being overtaken by, others like it.
	ordered bool
	// stubborn is safe to repeat, and waits out a home that is unreachable or behind.
	// It ends an ephemeral key, and nobody would ask again.
	stubborn bool
	done     func(*reply) // called once, under the lock
}

// line is the requests for one partition.
type line struct {
	partition int
	waiting   []*request // in the order of their seq
	// flying is how many ordered requests to has not answered. They were sent on the
	// strength of its claims of that version.
	flying  int
	to      *peer
	version uint64
}

// mine reports whether a publish can be stamped here at once.
func (c *core) mine(partition int) bool {
	l := &c.lines[partition]
	return c.self.Serving.has(partition) && l.flying == 0 && len(l.waiting) == 0
}

// home returns the node that serves a partition. If there is none, cutOff is a
// holder that has no link.
func (c *core) home(partition int) (home, cutOff *peer) {
	if c.self.Serving.has(partition) {
		return c.self, nil
	}
	for _, p := range c.peers {
		if p.greeted && p.Serving.has(partition) {
			home = better(home, p, partition)
		} else if !p.greeted && p.Held.has(partition) {
			cutOff = p
		}
	}
	return home, cutOff
}

func (c *core) track(r *request, timeout time.Duration) *request {
	c.seq++
	r.seq, r.deadline = c.seq, c.now.Mono+timeout
	r.size += requestOverhead
	c.pending[r.seq] = r
	return r
}

// await expects a reply from a linked peer. The caller sends the frame.
func (c *core) await(p *peer, timeout time.Duration, done func(*reply)) *request {
	r := c.track(&request{to: p, done: done}, timeout)
	p.owed += r.size
	return r
}

// askNode asks this node or a linked peer, whatever it holds.
func (c *core) askNode(p *peer, q question, timeout time.Duration, done func(*reply)) {
	switch {
	case p == c.self:
		c.serve(p, q, done)
	case p.link == nil:
		done(unavailable("node %s is unreachable", p.Name))
	default:
		q.head().Seq = c.await(p, timeout, done).seq
		c.sendQuestion(p, q)
	}
}

// askHome asks the home of the question's subject.
func (c *core) askHome(r *request, timeout time.Duration) {
	partition := topic.Partition(r.q.subject())
	if c.mine(partition) {
		c.serve(c.self, r.q, r.done)
		return
	}
	if c.halted {
		r.done(errHalted())
		return
	}
	r.line = &c.lines[partition]
	r.line.partition = partition
	c.enqueue(c.track(r, timeout))
	if c.advance(r.line); r.to == nil && !r.stubborn && c.pending[r.seq] == r && c.waitingBytes > maxWaitingBytes {
		c.finish(r, failure(proto.Errorf(proto.CodeOverloaded, "too much is waiting for topics to find a home").After(retryAfter)))
	}
}

func (c *core) enqueue(r *request) {
	l := r.line
	i, _ := slices.BinarySearchFunc(l.waiting, r.seq, func(r *request, seq uint64) int { return cmp.Compare(r.seq, seq) })
	l.waiting = slices.Insert(l.waiting, i, r)
	c.waitingBytes += r.size
}

// detach takes a request off its peer's account, or out of its line.
func (c *core) detach(r *request) {
	if r.to == nil {
		l := r.line
		if i := slices.Index(l.waiting, r); i > 0 {
			l.waiting = slices.Delete(l.waiting, i, i+1)
		} else if l.waiting[0], l.waiting = nil, l.waiting[1:]; len(l.waiting) == 0 {
			l.waiting = nil
		}
		c.waitingBytes -= r.size
		return
	}
	r.to.owed -= r.size
	if r.to = nil; r.ordered {
		r.line.flying--
	}
}

func (c *core) finish(r *request, answer *reply) {
	c.detach(r)
	delete(c.pending, r.seq)
	r.done(answer)
}

// advance sends what waits in a line, as far as order allows.
func (c *core) advance(l *line) {
	for len(l.waiting) > 0 {
		r := l.waiting[0]
		home, cutOff := c.home(l.partition)
		switch {
		case home == nil && cutOff != nil:
			i := slices.IndexFunc(l.waiting, func(r *request) bool { return !r.stubborn })
			if i < 0 {
				return
			}
			c.finish(l.waiting[i], unavailable("the topic's home, node %s, is unreachable", cutOff.Name))
		case home == nil, l.flying > 0 && (home != l.to || home.Version != l.version):
			return
		case home == c.self:
			c.detach(r)
			delete(c.pending, r.seq)
			c.serve(home, r.q, r.done)
		case home.owed > allowance(r.q) && !r.stubborn:
			c.finish(r, failure(proto.Errorf(proto.CodeOverloaded, "the topic's home, node %s, is behind", home.Name).After(retryAfter)))
		default:
			c.detach(r)
			r.to, l.to, l.version = home, home, home.Version
			if home.owed += r.size; r.ordered {
				l.flying++
			}
			*r.q.head() = header{Seq: r.seq, Tenure: home.Version}
			c.sendQuestion(home, r.q)
		}
	}
}

// allowance is how much a peer may owe before q is refused. What is urgent has
// more, so that a flood can't shut it out.
func allowance(q question) int {
	if onControl(q) {
		return 2 * maxPeerBytes
	}
	return maxPeerBytes
}

func onControl(q question) bool {
	switch q := q.(type) {
	case *publish:
		return q.p.Priority == proto.High
	case *call:
		return false
	}
	return true
}

func (c *core) sendQuestion(p *peer, q question) {
	if onControl(q) {
		c.send(p, q)
	} else {
		c.sendBulk(p, q)
	}
}

func (c *core) advanceAll() {
	for i := 0; i < len(c.lines) && c.waitingBytes > 0; i++ {
		c.advance(&c.lines[i])
	}
}

func (c *core) receiveReply(p *peer, f *reply) {
	c.store.Bump(f.Clock)
	if f.Data = slices.Clone(f.Data); f.Events {
		f.events, p.in.kept = p.in.kept, nil
	}
	r := c.pending[f.Seq]
	if r == nil || r.to != p {
		return
	}
	if f.Moved && r.line != nil {
		c.detach(r)
		c.enqueue(r)
	} else {
		c.finish(r, f)
	}
	if r.line != nil {
		c.advance(r.line)
	}
}

// end gives each of the chosen requests its outcome, oldest first.
func (c *core) end(chosen func(*request) bool, outcome func(*request)) {
	var all []*request
	for _, r := range c.pending {
		if chosen(r) {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b *request) int { return cmp.Compare(a.seq, b.seq) })
	for _, r := range all {
		if c.pending[r.seq] == r && chosen(r) {
			outcome(r)
		}
	}
	c.advanceAll()
}

// failRequests follows the end of a peer's link.
func (c *core) failRequests(p *peer) {
	c.end(func(r *request) bool { return r.to == p }, func(r *request) {
		if r.stubborn {
			c.detach(r)
			c.enqueue(r)
		} else {
			c.finish(r, unavailable("the link to node %s broke before it answered", p.Name))
		}
	})
}

// expireRequests also takes back what a slow link has yet to write, or that would
// pile up behind the bound on what its peer owes.
func (c *core) expireRequests() {
	late := map[*peer]map[uint64]bool{}
	c.end(func(r *request) bool { return c.now.Mono >= r.deadline }, func(r *request) {
		p := r.to
		if p == nil {
			c.finish(r, unavailable("the topic has no home at the moment"))
			return
		}
		if late[p] == nil {
			late[p] = map[uint64]bool{}
		}
		late[p][r.seq] = !r.stubborn
		c.finish(r, unavailable("node %s did not answer in time", p.Name))
	})
	for p, seqs := range late {
		p.out.withdraw(seqs)
	}
}

// answer serves a peer's question, if this node is the one to.
func (c *core) answer(p *peer, q question) {
	h, l := *q.head(), p.link
	if h.Tenure != 0 {
		if partition := topic.Partition(q.subject()); !c.self.Serving.has(partition) || h.Tenure < c.since[partition] {
			c.respond(p, h.Seq, &reply{Moved: true})
			return
		}
	}
	c.serve(p, q, func(answer *reply) {
		if p.link == l {
			c.respond(p, h.Seq, answer)
		}
	})
}

func (c *core) respond(p *peer, seq uint64, f *reply) {
	if p.out.replyBytes > maxPeerBytes && len(f.Data) > requestOverhead {
		f = unavailable("node %s has too many answers waiting for this one", c.self.Name)
	}
	p.out.replyBytes += f.weight()
	f.Seq, f.Clock, f.Events = seq, c.clock(), len(f.events) > 0
	f.Message = strings.ToValidUTF8(f.Message, "?")
	if !f.Events && len(f.Data) <= chunkBytes {
		c.send(p, f)
		return
	}
	for _, m := range f.events {
		c.sendBulk(p, (*kept)(m))
	}
	c.sendBulk(p, f)
}

// serve answers a question from a peer, or from this node.
func (c *core) serve(from *peer, q question, respond func(*reply)) {
	switch q := q.(type) {
	case *publish:
		respond(c.servePublish(from, &q.p))
	case *position:
		c.store.Bump(q.Clock)
		respond(&reply{Stamp: c.store.Last()})
	case *read:
		respond(c.serveRead(q))
	case *state:
		snap := c.store.Snapshot(q.Topic, c.now.Wall)
		respond(&reply{Stamp: c.store.Last(), events: snap.Events, Incomplete: snap.Incomplete})
	case *call:
		c.above.handle(q, respond)
	case *adopt:
		respond(c.adopt(from, q))
	}
}
