package cluster

import (
	"cmp"
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// link is a connection to a peer, which keeps frames in order until it breaks.
type link interface {
	// wake has the driver call core.fill until that gives nothing.
	wake()
	close()
}

// peer is one run of a node, as this one knows it. A peer is gone when gossip
// has given up on it and its link is down: either alone can be wrong.
type peer struct {
	hello
	claims      // the latest
	alive  bool // says gossip
	slot   slot

	link link // nil while down
	// greeted says that claims have come on this link.
	greeted bool
	// downAt is when the link went down, or the peer was first heard of.
	downAt time.Duration
	// counted says that cursors wait for its watermark.
	counted bool
	// heard is its last watermark. mark is the same, but never below what had been
	// delivered when the link came up.
	heard, mark uint64
	owed        int // bytes of requests that it has not answered

	routesVersion, rumourVersion uint64
	in                           inbound
	out                          outbound
}

// inbound is what a peer has said on the present link.
type inbound struct {
	wanted
	kept    []*proto.Message
	parcels []topic.Parcel
	// flushed are the partitions that it has paused, and whose events have all come.
	flushed partitions
	// routes is not nil while all of them are awaited. current says that they have been caught up with.
	routes  map[spot]string
	current bool
}

func (in *inbound) addParcel(f *parcel) {
	if last := len(in.parcels) - 1; last >= 0 && in.parcels[last].Name == f.Name {
		in.parcels[last].IDs = append(in.parcels[last].IDs, f.IDs...)
		return
	}
	in.parcels = append(in.parcels, topic.Parcel{Name: f.Name, Events: in.kept, Losses: slices.Clone(f.Losses), IDs: slices.Clone(f.IDs)})
	in.kept = nil
}

func (c *core) linked() iter.Seq[*peer] {
	return func(yield func(*peer) bool) {
		for _, p := range c.peers {
			if p.link != nil && !yield(p) {
				return
			}
		}
	}
}

// reachable is this node, and the peers whose claims are current.
func (c *core) reachable() []*peer {
	all := append(make([]*peer, 0, 1+len(c.peers)), c.self)
	for _, p := range c.peers {
		if p.greeted {
			all = append(all, p)
		}
	}
	return all
}

func (c *core) place(origin uint64) (int, bool) {
	return slices.BinarySearchFunc(c.peers, origin, func(p *peer, origin uint64) int { return cmp.Compare(p.Origin, origin) })
}

func (c *core) peer(origin uint64) *peer {
	if i, ok := c.place(origin); ok {
		return c.peers[i]
	}
	return nil
}

// meet finds or adds a peer. It is nil for this node, and for one that has retired.
func (c *core) meet(id hello) *peer {
	i, ok := c.place(id.Origin)
	if ok {
		return c.peers[i]
	}
	if id.Origin == c.self.Origin || c.past[id.Origin] == retired {
		return nil
	}
	p := &peer{hello: id, downAt: c.now.Mono}
	c.routes.seat(p)
	c.peers = slices.Insert(c.peers, i, p)
	c.founded = true
	return p
}

// setMembers takes the nodes that gossip holds to be alive.
func (c *core) setMembers(members []hello) {
	for _, p := range c.peers {
		p.alive = false
	}
	for _, id := range members {
		if _, gone := c.past[id.Origin]; gone && c.peer(id.Origin) == nil && c.replaced(id) {
			continue
		}
		if p := c.meet(id); p != nil {
			p.alive = true
		}
	}
}

// replaced reports whether another run now answers at a node's address.
func (c *core) replaced(id hello) bool {
	return id.Addr == c.self.Addr ||
		slices.ContainsFunc(c.peers, func(p *peer) bool { return p.link != nil && p.Origin != id.Origin && p.Addr == id.Addr })
}

// linkUp starts a link, in place of any that the peer had. It returns nil if the link is not wanted.
func (c *core) linkUp(id hello, l link) *peer {
	p := c.meet(id)
	if p == nil || c.leaving {
		return nil
	}
	c.cut(p, "it dialled again")
	p.hello, p.link = id, l
	p.in, p.out = inbound{}, outbound{events: queue.New(&linkQueue, &c.counts.queue), markDue: true}
	if !p.counted {
		p.counted, p.mark = true, c.delivered.Load()
	}
	c.updateFloor()
	c.send(p, c.claims(allPartitions, c.past))
	for _, pattern := range slices.Sorted(maps.Keys(c.watches.wild)) {
		c.send(p, &interest{Pattern: pattern})
	}
	c.log.Info("linked to a node", "node", p.Name, "address", p.Addr)
	if p.Name == c.self.Name {
		c.log.Warn("another node has this one's name, so status and traces will confuse them: give each its own --node", "address", p.Addr)
	}
	c.above.linked(p.Origin)
	return p
}

// cut closes a peer's link, if it has one, and drops all that waited on it.
func (c *core) cut(p *peer, why string) {
	if p.link == nil {
		return
	}
	c.log.Info("the link to a node is down", "node", p.Name, "why", why)
	p.link.close()
	p.link, p.greeted, p.downAt = nil, false, c.now.Mono
	p.in, p.out = inbound{}, outbound{}
	c.counts.drops++
	c.failRequests(p)
	c.announce(noPartitions)
}

func (c *core) reviewPeers() {
	for _, p := range slices.Clone(c.peers) {
		switch {
		case p.out.replyBytes > maxReplyBytes:
			c.cut(p, "it does not take its answers")
		case p.link != nil:
		case c.replaced(p.hello):
			c.remove(p, false)
		case c.now.Mono-p.downAt < lossAfter:
		case !p.alive:
			c.remove(p, false)
		default:
			c.giveUp(p)
		}
	}
}

// giveUp reports what a peer could have sent as lost, so that cursors can go on without it.
func (c *core) giveUp(p *peer) {
	if p.counted {
		// It may have taken partitions that this node never heard of.
		c.unseen = c.held(c.reachable()).inverse()
		c.lose(p.Held.with(c.unseen).without(c.dark), proto.High, proto.Unreachable)
		p.counted, c.dark = false, c.unseen
	}
}

// retired is the entry in core.past of a node that left nothing behind.
const retired = proto.MaxInt

// remove forgets a peer. cleanly says that it had handed everything over.
func (c *core) remove(p *peer, cleanly bool) {
	if cleanly {
		c.remember(p.Origin, retired) // before its requests fail
		c.log.Info("a node has left", "node", p.Name)
		c.cut(p, "it left")
		// A node that has just joined may never have met it, and gets its clients' cursors.
		c.tellAll(c.claims(noPartitions, map[uint64]uint64{p.Origin: retired}))
	} else {
		c.log.Warn("a node is gone without a handover", "node", p.Name, "address", p.Addr, "partitions", p.Held.count())
		c.cut(p, "it stopped")
		c.giveUp(p)
		c.remember(p.Origin, p.heard+uint64(vouchFor.Microseconds()))
	}
	c.peers = slices.DeleteFunc(c.peers, func(other *peer) bool { return other == p })
	c.replaceRoutes(p, nil)
	c.routes.unseat(p)
	c.endLeases()
	c.updateFloor()
	c.advanceAll()
}

func (c *core) remember(origin, until uint64) {
	if _, known := c.past[origin]; !known {
		if c.pastOrder = append(c.pastOrder, origin); len(c.pastOrder) > maxPast {
			delete(c.past, c.pastOrder[0])
			c.pastOrder = c.pastOrder[1:]
		}
	}
	c.past[origin] = max(c.past[origin], until)
}

// ready reports whether the node is in a cluster and knows where everything is.
func (c *core) ready() bool {
	for _, p := range c.peers {
		if !p.in.current && (p.link != nil || c.now.Mono-p.downAt < linkPatience) {
			return false
		}
	}
	return c.held(c.peers).with(c.self.Held) == allPartitions
}

func appendPair(b []byte, key, value uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, key), value)
}

func pairs(b []byte) iter.Seq2[uint64, uint64] {
	return func(yield func(key, value uint64) bool) {
		for b := b; len(b) >= 16 && yield(binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])); {
			b = b[16:]
		}
	}
}
