package cluster

import (
	"cmp"
	"slices"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// forward has a publication stamped by a home that is elsewhere, or not ready.
func (c *core) forward(p *topic.Publication, done func(topic.Receipt, error)) {
	f := &publish{p: *p}
	f.p.Topic, f.p.User, f.p.Data = p.Target(), "", slices.Clone(p.Data)
	r := &request{q: f, size: len(p.Data), ordered: true, stubborn: p.IfN != 0, done: func(answer *reply) {
		c.later(func() { done(topic.Receipt{Status: answer.Status, Stamp: answer.Stamp}, answer.err()) })
	}}
	if r.stubborn {
		c.askHome(r, leaseTimeout)
	} else {
		c.askHome(r, requestTimeout)
	}
}

func (c *core) servePublish(from *peer, p *topic.Publication) *reply {
	if p.Priority >= proto.Lanes {
		return failure(proto.Errorf(proto.CodeInvalid, "the topic's home does not know priority %d", p.Priority))
	}
	c.use()
	p.Via = from.Origin
	receipt, err := c.stamp(p, topic.Partition(p.Target()))
	if err != nil {
		return failure(err)
	}
	return &reply{Status: receipt.Status, Stamp: receipt.Stamp}
}

// askAll asks every reachable node, this one included, with a question of its own.
func (c *core) askAll(q func() question, done func([]*reply)) {
	nodes := c.reachable()
	answers, left := make([]*reply, 0, len(nodes)), len(nodes)
	for _, p := range nodes {
		c.askNode(p, q(), requestTimeout, func(answer *reply) {
			// A node that has handed everything over may leave without answering.
			if !answer.failed() || p.Held != noPartitions {
				answers = append(answers, answer)
			}
			if left--; left == 0 {
				done(answers)
			}
		})
	}
}

// cutOff reports whether a node that has no link may hold topics.
func (c *core) cutOff() bool {
	return slices.ContainsFunc(c.peers, func(p *peer) bool { return !p.greeted && p.Held != noPartitions })
}

// watch registers interest, and finds the position from which it holds.
func (c *core) watch(pattern string, from proto.Cursor, done func(topic.Start)) {
	c.use()
	c.addWatch(pattern)
	asked := c.clock()
	begin := func(now uint64, missed bool) {
		if missed {
			now = c.delivered.Load() // the missing home's clock may be behind
		}
		start := c.begin(pattern, from, now)
		if missed {
			start.Gap = proto.Unreachable
		}
		c.later(func() { done(start) })
	}
	if !proto.Exact(pattern) {
		c.askAll(func() question { return &position{Clock: asked} }, func(answers []*reply) {
			begin(asked, c.cutOff() || slices.ContainsFunc(answers, (*reply).failed))
		})
		return
	}
	c.askHome(&request{q: &position{Topic: pattern, Clock: asked}, done: func(answer *reply) {
		begin(max(asked, answer.N), answer.failed())
	}}, requestTimeout)
}

// begin says where a subscription starts that asks to resume from a cursor.
func (c *core) begin(pattern string, from proto.Cursor, now uint64) topic.Start {
	if c.solo {
		return c.store.Begin(from)
	}
	start := topic.Start{Now: c.cursor(now), From: c.cursor(from.Lowest())}
	known, vouched := false, true
	for _, s := range from {
		until, former := c.past[s.Origin]
		p := c.peer(s.Origin)
		if p != nil {
			until = max(until, p.heard+uint64(vouchFor.Microseconds()))
		}
		current := s.Origin == c.self.Origin || p != nil && p.greeted
		known = known || current || former || p != nil
		// Past until, a node that is cut off may have been following other homes.
		vouched = vouched && (current || s.N <= until)
	}
	switch n := from.Lowest(); {
	case len(from) == 0:
		start.From = start.Now
	case !known && n > c.clock():
		// Only stamps from ahead of this clock could hide new events. Forgetting
		// any others would repeat all of history to the client of a node that died.
		start.From, start.Gap, start.Forget = c.cursor(0), proto.Reset, true
	case n > c.clock()+uint64(maxSkew.Microseconds()):
		start.From, start.Gap = start.Now, proto.Reset
	case !known, !vouched, n < c.brokenAt(pattern):
		start.Gap = proto.Reset
	}
	return start
}

func (c *core) brokenAt(pattern string) uint64 {
	if proto.Exact(pattern) {
		return c.broken[topic.Partition(pattern)]
	}
	return slices.Max(c.broken[:])
}

// read fetches a page from the topic's home or, for a wildcard, from every node.
func (c *core) read(q topic.Query, done func(topic.Page)) {
	finish := func(answers []*reply, missed bool) {
		page := c.merge(q, answers, missed)
		c.later(func() { done(page) })
	}
	ask := func() question { return &read{q: q, Room: uint64(q.Room), Clock: c.clock()} }
	if proto.Exact(q.Pattern) {
		c.askHome(&request{q: ask(), done: func(answer *reply) { finish([]*reply{answer}, false) }}, requestTimeout)
		return
	}
	deadline := c.now.Mono + requestTimeout
	var try func()
	try = func() {
		c.askAll(ask, func(answers []*reply) {
			// A partition that moved between two answers is in both, or in neither.
			switch whole := coverOnce(answers); {
			case whole, c.halted, c.cutOff(), c.now.Mono >= deadline, slices.ContainsFunc(answers, (*reply).failed):
				finish(answers, !whole)
			default:
				c.retries = append(c.retries, try)
			}
		})
	}
	try()
}

func coverOnce(answers []*reply) bool {
	var covered partitions
	for _, answer := range answers {
		var these partitions
		copy(these[:], answer.Data)
		if answer.Moved || covered.within(these) != noPartitions {
			return false
		}
		covered = covered.with(these)
	}
	return covered == allPartitions
}

func (c *core) serveRead(f *read) *reply {
	if f.q.Lane >= proto.Lanes {
		return failure(proto.Errorf(proto.CodeInvalid, "the topic's home does not know lane %d", f.q.Lane))
	}
	c.store.Bump(f.Clock)
	q := f.q
	q.Room = int(min(f.Room, proto.MaxServerFrame))
	page := c.store.Read(q, c.now.Wall)
	answer := &reply{Stamp: page.Upto[0], events: page.Events, More: page.More, Incomplete: page.Incomplete}
	if !proto.Exact(q.Pattern) {
		answer.Data, answer.Moved = slices.Clone(c.self.Held[:]), c.self.Held != c.self.Serving
	}
	return answer
}

// merge makes one page of the homes' pages. It ends where the shortest does:
// what the others have beyond that is in the next page, or comes live.
func (c *core) merge(q topic.Query, answers []*reply, missed bool) topic.Page {
	var page topic.Page
	var upto uint64
	for _, answer := range answers {
		if answer.failed() {
			missed = true
			continue
		}
		if upto == 0 || answer.N < upto {
			upto = answer.N
		}
		page.Events = append(page.Events, answer.events...)
		page.More, page.Incomplete = page.More || answer.More, page.Incomplete || answer.Incomplete
	}
	if len(answers) > 1 {
		page.Events = slices.DeleteFunc(page.Events, func(m *proto.Message) bool { return m.N > upto })
		slices.SortStableFunc(page.Events, func(a, b *proto.Message) int { return cmp.Compare(a.N, b.N) })
	}
	if missed {
		notice := c.notice("", q.Lane, proto.Unreachable)
		for _, from := range []proto.Cursor{q.History, q.State} {
			if len(from) > 0 {
				notice.N = min(notice.N, from.Lowest()+1)
			}
		}
		if page.Events = slices.Insert(page.Events, 0, notice); !page.More {
			upto = 0 // or it would hide live events of a missing home whose clock is behind
		}
	}
	page.Upto = c.cursor(upto)
	page.Incomplete = page.Incomplete || len(q.State) > 0 && (missed || q.State.Lowest() < c.brokenAt(q.Pattern))
	return page
}

// state fetches a topic's current state.
func (c *core) state(name string, done func(topic.Snapshot, error)) {
	c.askHome(&request{q: &state{Topic: name}, done: func(answer *reply) {
		snap := topic.Snapshot{Cursor: c.cursor(answer.N), Events: answer.events, Incomplete: answer.Incomplete || c.brokenAt(name) != 0}
		c.later(func() { done(snap, answer.err()) })
	}}, requestTimeout)
}
