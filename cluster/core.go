package cluster

import (
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// core is a node's routing and ownership logic. It does no I/O and reads no
// clock: its driver sets now, calls in under one lock, and then runs after.
type core struct {
	now   queue.Now
	after []func() // callers' callbacks, which must not run under the lock
	log   *slog.Logger
	local Local
	above above

	self  *peer
	peers []*peer // in the order of their origins
	// solo is a node that takes no peers. founded is one that is part of a cluster.
	solo, founded bool
	// leaving is a node that has said goodbye, and halted one that will get no more ticks.
	leaving, halted bool
	// past holds, for nodes that have gone, the N up to which their cursors hold.
	past      map[uint64]uint64
	pastOrder []uint64

	store   *topic.Store
	stamped uint64 // the N of the last event
	ownership
	requests
	watches watches
	routes  routes

	// floor is the lowest of the peers' watermarks.
	floor uint64
	// delivered is the N up to which local has been given every watched event.
	delivered atomic.Uint64

	markAt    time.Duration
	published [proto.Lanes]uint64
	counts    counts
	encoder   codec.Encoder
	scratch   []byte
}

// above is the features that sit on the cluster. No method blocks or calls back
// before it returns.
type above interface {
	userChanged(user string, online bool)
	ownershipChanged()
	linked(origin uint64)
	// handle runs a call, and gives respond its outcome under the lock.
	handle(c *call, respond func(*reply))
}

// counts are for metrics.
type counts struct {
	queue                        queue.Stats
	handedOver, takenOver, drops uint64
	sentBytes                    uint64
}

func newCore(id hello, config *Config, now queue.Now) *core {
	c := &core{now: now, log: config.Log, past: map[uint64]uint64{}, floor: math.MaxUint64}
	c.self = &peer{hello: id, alive: true, greeted: true}
	c.self.Version = 1
	c.store = topic.NewStore(id.Origin, now.Wall, config.Topics, config.Memory, c.encode)
	c.delivered.Store(now.Wall)
	c.pending = map[uint64]*request{}
	c.routes = newRoutes()
	return c
}

func (c *core) encode(e *proto.Event) []byte {
	c.scratch = c.encoder.Append(c.scratch[:0], e)
	return slices.Clone(c.scratch)
}

func (c *core) clock() uint64 { return c.store.Last().N }

// cursor is the position n. Clocks travel with every frame that matters, so N
// rises within a topic whichever node stamps it, and one number does for all origins.
func (c *core) cursor(n uint64) proto.Cursor { return proto.Cursor{{Origin: c.self.Origin, N: n}} }

func (c *core) later(f func()) { c.after = append(c.after, f) }

// found starts a cluster of one, unless the node has met others.
func (c *core) found() {
	if !c.founded && len(c.peers) == 0 {
		c.founded = true
		c.acquire(allPartitions, noPartitions)
	}
}

// tick is called every tickEvery, except on a solo node.
func (c *core) tick() {
	c.store.Bump(c.now.Wall)
	if c.now.Mono >= c.markAt {
		c.markAt = c.now.Mono + markEvery
		for p := range c.linked() {
			p.out.markDue = true
		}
		c.expireRequests()
		c.reviewPeers()
		c.reviewSight(noPartitions)
		c.takeOver()
		c.rebalance()
	}
	retries := c.retries
	c.retries = nil
	for _, retry := range retries {
		retry()
	}
	for p := range c.linked() {
		if c.tend(p); p.link != nil && p.out.waiting() {
			p.link.wake()
		}
	}
	c.updateFloor()
}

// updateFloor moves delivered up to the slowest watermark that is still waited for.
// It stays put while a partition is out of reach, so that a client which leaves
// then asks its next node for what it missed.
func (c *core) updateFloor() {
	c.floor = math.MaxUint64
	if c.unseen != noPartitions {
		c.floor = c.delivered.Load()
	}
	for _, p := range c.peers {
		if p.counted {
			c.floor = min(c.floor, p.mark)
		}
	}
	c.delivered.Store(max(c.delivered.Load(), min(c.floor, c.clock())))
}

// receive acts on a frame from a linked peer. Its byte fields are not kept.
func (c *core) receive(p *peer, f proto.Frame) {
	switch f := f.(type) {
	case *event:
		c.receiveEvent(p, f)
	case *reply:
		c.receiveReply(p, f)
	case question:
		c.answer(p, f)
	case *mark:
		c.receiveMark(p, f)
	case *claims:
		c.receiveClaims(p, f)
	case *interest:
		c.receiveInterest(p, f)
	case *synced:
		c.receiveSynced(p, f)
	case *route:
		c.receiveRoute(p, f)
	case *wantRoutes:
		c.sendRoutes(p)
	case *routeList:
		c.receiveRoutes(p, f)
	case *kept:
		if m := c.message(p, (*event)(f)); m != nil {
			p.in.kept = append(p.in.kept, m)
		}
	case *parcel:
		p.in.addParcel(f)
	case *goodbye:
		c.remove(p, p.Held == noPartitions)
	}
}

// message makes a frame safe to keep. It is nil if the link had to be cut.
func (c *core) message(p *peer, f *event) *proto.Message {
	if f.Priority >= proto.Lanes {
		c.cut(p, "it sent an event with an unknown priority")
		return nil
	}
	f.Frame = slices.Clone(f.Frame)
	return (*proto.Message)(f)
}

func (c *core) receiveEvent(p *peer, f *event) {
	switch m := c.message(p, f); {
	case m == nil:
	case m.Lost == proto.NoGap:
		c.store.Bump(m.N)
		c.local.Deliver(m)
	case m.Topic == "":
		c.lose(p.Held, m.Priority, m.Lost)
	default:
		c.local.Deliver(c.notice(m.Topic, m.Priority, m.Lost))
	}
}

func (c *core) receiveMark(p *peer, f *mark) {
	c.store.Bump(f.Clock)
	p.mark, p.heard = max(p.mark, f.N), f.N
	c.updateFloor()
	c.compareRoutes(p, f.Routes)
	if f.Seq != 0 {
		p.in.flushed = p.Held.without(p.Serving)
		c.respond(p, f.Seq, new(reply))
	}
}

// notice says that events after what was delivered may be missing. A session's
// cursor does not pass it until the client has been told.
func (c *core) notice(name string, lane proto.Priority, reason proto.Reason) *proto.Message {
	return &proto.Message{
		Stamp: proto.Stamp{Origin: c.self.Origin, N: c.delivered.Load() + 1},
		Topic: name, Priority: lane, Lost: reason,
	}
}

// lose gives a gap to every subscription that the partitions could have served.
func (c *core) lose(lost partitions, lane proto.Priority, reason proto.Reason) {
	if lost != noPartitions {
		c.local.Lose(c.notice("", lane, reason), func(name string) bool { return lost.has(topic.Partition(name)) })
	}
}

// stamp publishes to a topic whose partition this node serves.
func (c *core) stamp(p *topic.Publication, partition int) (topic.Receipt, error) {
	m, receipt, err := c.store.Publish(p, c.now.Wall)
	if m == nil {
		return receipt, err
	}
	c.local.Deliver(m)
	if n := min(m.N, c.floor); n > c.delivered.Load() {
		c.delivered.Store(n)
	}
	c.stamped = m.N
	c.published[m.Priority]++
	for _, to := range c.peers {
		if to.link != nil && to.in.wants(m.Topic, partition) {
			c.push(to, m)
		}
	}
	if user, ok := proto.TopicUser(m.Topic); ok {
		if receipt.Status = proto.Offline; c.routes.online(user) {
			receipt.Status = proto.Online
		}
	}
	return receipt, nil
}
