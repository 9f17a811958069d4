package cluster

import (
	"maps"
	"slices"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// ownership is a node's view of where partitions live. Nobody decides that for
// the cluster. Each node says what it holds, hands to a better-ranked node what
// belongs there, and takes what belongs to it and has no holder. Two holders of
// one partition, as after a split, merge by that same handover.
type ownership struct {
	// The versions of this node's claims at which it last began to serve, and to hold, each partition.
	since, heldSince [topic.Partitions]uint64
	// broken is when each partition last lost its topics, or was merged. An older cursor gets a gap.
	broken [topic.Partitions]uint64
	// orphaned have had no holder since orphanedAt.
	orphaned   partitions
	orphanedAt time.Duration
	// unseen have had no holder that this node has a link to since unseenAt. The
	// subscribers of those in dark have been told so.
	unseen, dark partitions
	unseenAt     time.Duration
	// inUse says that some node of the cluster has been Used.
	inUse bool

	moving bool // a handover is under way
	// settled says that nothing was left to hand over, and no node has come or gone since.
	settled bool
	// changedAt is when a node last came, went or began to drain.
	changedAt time.Duration
	ranked    []*peer // the nodes that targets was computed from
	targets   [topic.Partitions]*peer
}

func (c *core) held(by []*peer) (all partitions) {
	for _, p := range by {
		all = all.with(p.Held)
	}
	return all
}

// use notes that the node has a subscriber or an event.
func (c *core) use() {
	if !c.self.Used {
		c.self.Used, c.inUse = true, true
		c.announce(noPartitions)
	}
}

func (c *core) claims(breaks partitions, past map[uint64]uint64) *claims {
	f := c.self.claims
	f.Clock, f.Stamped = c.clock(), c.stamped
	for _, p := range c.reachable()[1:] {
		f.Links = appendPair(f.Links, p.Origin, 0)
	}
	for partition := range breaks.all() {
		if n := c.broken[partition]; n != 0 {
			f.Breaks = appendPair(f.Breaks, uint64(partition), n)
		}
	}
	for _, origin := range slices.Sorted(maps.Keys(past)) {
		f.Past = appendPair(f.Past, origin, past[origin])
	}
	return &f
}

// announce tells every peer this node's claims, and which partitions have just broken.
func (c *core) announce(breaks partitions) { c.tellAll(c.claims(breaks, nil)) }

func (c *core) tellAll(f *claims) {
	for p := range c.linked() {
		c.send(p, f)
	}
}

func (c *core) receiveClaims(p *peer, f *claims) {
	c.store.Bump(f.Clock)
	first, old := !p.greeted, p.claims
	p.claims, p.greeted = *f, true
	p.Links, p.Breaks, p.Past = slices.Clone(f.Links), nil, nil
	c.inUse = c.inUse || f.Used
	c.settled = false
	for origin, until := range pairs(f.Past) {
		c.remember(origin, until)
	}
	if first {
		if f.Stamped > p.heard {
			// It stamped events while there was no link.
			missed := f.Held
			if f.Version != old.Version {
				missed = allPartitions
			}
			c.lose(missed, proto.High, proto.Unreachable)
		}
		old.Held, p.in.flushed = noPartitions, f.Held
		c.announce(noPartitions)
	}
	p.in.flushed = p.in.flushed.without(f.Serving)
	var broke partitions
	for partition, n := range pairs(f.Breaks) {
		if partition < topic.Partitions && n > c.broken[partition] {
			c.broken[partition] = n
			broke.add(int(partition))
		}
	}
	c.lose(broke, proto.High, proto.Reset)
	gained := f.Held.without(old.Held)
	c.loseUnflushed(p, gained.without(broke), first)
	c.reviewSight(broke)
	c.sendInterest(p, gained)
	c.dropUnreported(f.Serving)
	c.advanceAll()
}

// loseUnflushed gives a gap for partitions that have reached a new holder before all
// of the old one's events reached this node. It can't wait until the old one is given
// up: a client that had newer events and then moved would drop the replay as repeats.
// A holder that is just met has gained nothing from a peer that still has its link.
func (c *core) loseUnflushed(holder *peer, gained partitions, justMet bool) {
	if gained == noPartitions {
		return
	}
	var unflushed partitions
	for _, p := range c.peers {
		if p != holder && p.counted && (!justMet || !p.greeted) {
			unflushed = unflushed.with(p.Held.without(p.in.flushed))
		}
	}
	c.lose(gained.within(unflushed), proto.High, proto.Unreachable)
}

// reviewSight gives a gap when partitions have been out of reach for long, and
// another when they are back, except for those that have just been told.
func (c *core) reviewSight(told partitions) {
	unseen := c.held(c.reachable()).inverse()
	if unseen.within(c.unseen) == noPartitions {
		c.unseenAt = c.now.Mono
	}
	c.lose(c.dark.without(unseen).without(told), proto.High, proto.Unreachable)
	if c.unseen, c.dark = unseen, c.dark.within(unseen); c.now.Mono-c.unseenAt >= lossAfter {
		c.lose(unseen.without(c.dark), proto.High, proto.Unreachable)
		c.dark = unseen
	}
	c.updateFloor()
}

// acquire begins to serve partitions, of which breaks have lost their continuity.
func (c *core) acquire(gained, breaks partitions) {
	c.loseUnflushed(c.self, gained.without(c.self.Held).without(breaks), false)
	c.self.Version++
	for partition := range gained.without(c.self.Serving).all() {
		c.since[partition] = c.self.Version
	}
	for partition := range gained.without(c.self.Held).all() {
		c.heldSince[partition] = c.self.Version
	}
	c.self.Held, c.self.Serving = c.self.Held.with(gained), c.self.Serving.with(gained)
	if breaks != noPartitions {
		c.store.Bump(max(c.clock()+1, c.now.Wall))
		for partition := range breaks.all() {
			c.broken[partition] = c.clock()
		}
		c.lose(breaks, proto.High, proto.Reset)
	}
	c.settled = false
	c.reviewSight(breaks)
	c.announce(breaks)
	c.above.ownershipChanged()
	c.reconcilePresence(gained)
	c.reportUsers(gained)
	c.endLeases()
	c.advanceAll()
}

// rank brings targets up to date. A target is nil if every node is draining.
func (c *core) rank() {
	nodes := slices.DeleteFunc(c.reachable(), func(p *peer) bool { return p.Draining })
	if slices.Equal(nodes, c.ranked) {
		return
	}
	c.ranked, c.changedAt, c.settled = nodes, c.now.Mono, false
	clear(c.targets[:])
	for _, p := range nodes {
		for partition, best := range &c.targets {
			c.targets[partition] = better(best, p, partition)
		}
	}
}

// takeOver claims, empty, this node's share of the partitions whose holder is gone.
func (c *core) takeOver() {
	orphans := c.held(c.peers).with(c.self.Held).inverse()
	unheard := slices.ContainsFunc(c.peers, func(p *peer) bool { return p.Version == 0 && c.now.Mono-p.downAt < linkPatience })
	if !c.founded || unheard {
		orphans = noPartitions
	}
	if orphans.without(c.orphaned) != noPartitions {
		c.orphanedAt = c.now.Mono
	}
	if c.orphaned = orphans; orphans == noPartitions || c.now.Mono-c.orphanedAt < orphanGrace {
		return
	}
	if c.othersSeeMore() && c.now.Mono-c.orphanedAt < linkPatience {
		return
	}
	c.rank()
	var mine, breaks partitions
	for partition := range orphans.all() {
		if c.targets[partition] == c.self {
			mine.add(partition)
		}
	}
	if mine == noPartitions {
		return
	}
	if c.inUse {
		breaks = mine
		c.log.Warn("taking over partitions that have no home; their topics start empty", "partitions", mine.count())
	}
	c.counts.takenOver += uint64(mine.count())
	c.acquire(mine, breaks)
}

// othersSeeMore reports whether a peer has a link to a node that this one has none to.
func (c *core) othersSeeMore() bool {
	for _, p := range c.reachable() {
		for origin := range pairs(p.Links) {
			if other := c.peer(origin); origin != c.self.Origin && (other == nil || !other.greeted) {
				return true
			}
		}
	}
	return false
}

// endLeases deletes the ephemeral keys of nodes that are gone.
func (c *core) endLeases() {
	for _, m := range c.store.Leased() {
		_, gone := c.past[m.Holder]
		if partition := topic.Partition(m.Topic); gone && m.Holder != c.self.Origin && c.peer(m.Holder) == nil && c.self.Serving.has(partition) {
			_, _ = c.stamp(&topic.Publication{ // only an event with an id can be refused
				Publish: proto.Publish{Topic: m.Topic, Key: m.Slot.Key, Priority: m.Priority, Flags: proto.Delete},
				Sender:  m.Slot.Owner, Own: m.Slot.Owner != "",
			}, partition)
		}
	}
}
