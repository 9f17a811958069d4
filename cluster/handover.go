package cluster

import (
	"slices"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// rebalance starts the next handover, if a partition belongs elsewhere.
func (c *core) rebalance() {
	if c.rank(); c.moving || c.settled {
		return
	}
	c.settled = true
	for _, to := range c.ranked {
		var batch partitions
		count := 0
		for partition := range c.self.Held.all() {
			if to != c.self && c.targets[partition] == to && count < handoverBatch {
				batch.add(partition)
				count++
			}
		}
		if count == 0 {
			continue
		}
		if c.settled = false; c.reachesAll(to) || c.now.Mono-c.changedAt >= linkPatience {
			c.handOver(to, batch)
			return
		}
	}
}

// reachesAll reports whether a peer is linked to all the nodes that this one is.
// Handing it a partition before that would cost their subscribers a gap.
func (c *core) reachesAll(to *peer) bool {
	links := map[uint64]bool{to.Origin: true}
	for origin := range pairs(to.Links) {
		links[origin] = true
	}
	return !slices.ContainsFunc(c.reachable(), func(p *peer) bool { return !links[p.Origin] })
}

// handOver pauses a batch, waits until every peer has its events, and transfers it.
// Without that wait the new home's events could overtake this one's.
func (c *core) handOver(to *peer, batch partitions) {
	c.moving = true
	c.self.Version++
	c.self.Serving = c.self.Serving.without(batch)
	c.announce(noPartitions)
	c.above.ownershipChanged()

	left := 0
	for p := range c.linked() {
		left++
		l := p.link
		r := c.await(p, flushPatience, func(answer *reply) {
			if answer.failed() && p.link == l {
				c.cut(p, "it held up a handover")
			}
			if left--; left == 0 {
				c.transfer(to, batch)
			}
		})
		p.out.flush, p.out.flushTo = r.seq, c.stamped
		l.wake()
	}
}

func (c *core) transfer(to *peer, batch partitions) {
	finish := func(answer *reply) {
		if c.moving = false; answer.failed() {
			// If it did adopt them, the two will merge.
			c.acquire(batch, noPartitions)
			return
		}
		c.release(batch)
		c.rebalance()
	}
	if !to.greeted {
		finish(unavailable("the link is down"))
		return
	}
	parcels, forgotten := c.store.Export(batch.has)
	for _, p := range parcels {
		for _, m := range p.Events {
			c.sendBulk(to, (*kept)(m))
		}
		c.sendBulk(to, &parcel{Name: p.Name, Losses: p.Losses})
		for ids := range slices.Chunk(p.IDs, 1024*topic.IDSize) {
			c.sendBulk(to, &parcel{Name: p.Name, IDs: ids})
		}
	}
	// Only the link's end can time this out: a transfer takes as long as its size needs.
	f := &adopt{Clock: c.clock(), Partitions: batch, Forgotten: forgotten, Used: c.self.Used, Unreported: c.unreportedIn(batch)}
	f.Seq = c.await(to, proto.MaxDuration, finish).seq
	c.sendBulk(to, f)
}

func (c *core) release(batch partitions) {
	c.store.Remove(batch.has)
	c.self.Version++
	c.self.Held = c.self.Held.without(batch)
	for p := range c.linked() {
		p.in.forget(batch)
	}
	c.counts.handedOver += uint64(batch.count())
	c.announce(noPartitions)
	c.advanceAll()
}

func (c *core) adopt(from *peer, f *adopt) *reply {
	parcels := from.in.parcels
	from.in.parcels = nil
	if paused := c.self.Held.without(c.self.Serving); c.self.Draining || paused.within(f.Partitions) != noPartitions {
		return unavailable("the node is handing over itself")
	}
	c.store.Bump(f.Clock)
	if err := c.store.Import(f.Partitions.has, parcels, f.Forgotten, c.now.Wall); err != nil {
		c.log.Error("refused a handover", "node", from.Name, "error", err)
		return failure(err)
	}
	var breaks partitions
	if f.Used && c.self.Used {
		breaks = f.Partitions.within(c.self.Held)
	}
	c.self.Used = c.self.Used || f.Used
	eachFrame(f.Unreported, c.routes.inherit)
	c.acquire(f.Partitions, breaks)
	return new(reply)
}

// drain makes the node hand over all that it holds, and take nothing more.
func (c *core) drain() {
	c.self.Draining = true
	c.announce(noPartitions)
	c.rebalance()
}

// drained reports whether nothing is left that another node could take.
func (c *core) drained() bool {
	c.rank()
	return !c.moving && (c.self.Held == noPartitions || len(c.ranked) == 0)
}

// leave says goodbye on every link. The peers then close them.
func (c *core) leave() {
	c.leaving = true
	for p := range c.linked() {
		p.out.leaving = true
		p.link.wake()
	}
}

// halt ends every link, and every request now and to come.
func (c *core) halt() {
	c.leaving, c.halted = true, true
	for p := range c.linked() {
		c.cut(p, "this node is stopping")
	}
	c.end(func(*request) bool { return true }, func(r *request) { c.finish(r, errHalted()) })
}

func errHalted() *reply { return unavailable("the node is stopping") }
