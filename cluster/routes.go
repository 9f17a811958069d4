package cluster

import (
	"maps"
	"slices"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	// maxRumour keeps a node's latest changes within one gossip packet.
	maxRumour = 1000
	// maxUnreported bounds the comings and goings that wait for a user's home to be taken over.
	maxUnreported = 1 << 20
)

// slot stands for a node in the route table, in two bytes. This node's is 0.
type slot uint16

// spot is a user on a node or, if topic is set, in a topic there.
type spot struct{ user, topic string }

// routes is every node's users. Each node alone writes its own, as numbered
// changes; one that has missed a change fetches them all.
type routes struct {
	// first has a node of every user who is online, and others the rest.
	first  map[string]slot
	others map[string][]slot
	// present has, by topic and user, the nodes on which the user is in the topic.
	present map[string]map[string][]attendance
	seats   []*peer // by slot

	own      map[spot]ownRoute
	ownUsers int
	recent   []*route // the latest changes to own
	// unreported are users who came or went while their home was missing.
	unreported map[string]bool
}

type ownRoute struct {
	sessions int
	info     string
}

func newRoutes() routes {
	return routes{
		first: map[string]slot{}, others: map[string][]slot{}, present: map[string]map[string][]attendance{},
		seats: []*peer{nil}, own: map[spot]ownRoute{}, unreported: map[string]bool{},
	}
}

func (r *routes) seat(p *peer) {
	free := 1 + slices.Index(r.seats[1:], nil)
	if free == 0 {
		free, r.seats = len(r.seats), append(r.seats, nil)
	}
	p.slot, r.seats[free] = slot(free), p
}

func (r *routes) unseat(p *peer) { r.seats[p.slot] = nil }

func (r *routes) online(user string) bool {
	_, ok := r.first[user]
	return ok
}

func (r *routes) slots(user string) []slot {
	if s, ok := r.first[user]; ok {
		return append([]slot{s}, r.others[user]...)
	}
	return nil
}

// set reports whether the user came online or went offline by it.
func (r *routes) set(user string, s slot, here bool) bool {
	if here && !r.online(user) {
		r.first[user] = s
		return true
	}
	all := r.slots(user)
	was := len(all) > 0
	if all = slices.DeleteFunc(all, func(other slot) bool { return other == s }); here {
		all = append(all, s)
	}
	if delete(r.others, user); len(all) == 0 {
		delete(r.first, user)
		return was
	}
	if r.first[user] = all[0]; len(all) > 1 {
		r.others[user] = slices.Clone(all[1:])
	}
	return false
}

// locate names the nodes that hold a user.
func (c *core) locate(user string) (names []string) {
	for _, s := range c.routes.slots(user) {
		if s == c.self.slot {
			names = append(names, c.self.Name)
		} else {
			names = append(names, c.routes.seats[s].Name)
		}
	}
	slices.Sort(names)
	return names
}

// count adds a session to a spot on this node, or takes one away.
func (c *core) count(at spot, info string, delta int) {
	own := c.routes.own[at]
	first := own.sessions == 0
	if first {
		own.info = info
	}
	own.sessions += delta
	if c.routes.own[at] = own; own.sessions == 0 {
		delete(c.routes.own, at)
	} else if !first {
		return
	}
	if c.self.routesVersion++; at.topic == "" {
		c.routes.ownUsers += delta
	}
	f := &route{Version: c.self.routesVersion, spot: at, Info: info, Gone: !first}
	for p := range c.linked() {
		p.out.control = append(p.out.control, f) // it goes with the next frame, or tick
	}
	if r := &c.routes; !c.solo {
		r.recent = append(r.recent[max(0, len(r.recent)-maxRumour/16):], f)
	}
	c.apply(c.self, f)
}

// arrive counts a session of user, and calls done once the user's home knows,
// or can't be reached.
func (c *core) arrive(user string, done func()) {
	c.count(spot{user: user}, "", 1)
	c.askHome(&request{q: &position{Topic: proto.UserTopic(user)}, done: func(*reply) { c.later(done) }}, requestTimeout)
}

// depart undoes a count. A draining node keeps its routes to the end, so that
// users who move to another node are not seen to go offline.
func (c *core) depart(at spot) {
	if !c.self.Draining || len(c.peers) == 0 {
		c.count(at, "", -1)
	}
}

func (c *core) apply(p *peer, f *route) {
	if f.topic != "" {
		c.attend(p.slot, f)
		return
	}
	if !c.routes.set(f.user, p.slot, !f.Gone) {
		return
	}
	switch home, _ := c.home(topic.Partition(proto.UserTopic(f.user))); {
	case home == c.self:
		c.above.userChanged(f.user, !f.Gone)
	case home != nil:
	case c.routes.pending(f.user):
		delete(c.routes.unreported, f.user) // back to what was last reported
	case len(c.routes.unreported) < maxUnreported:
		c.routes.unreported[f.user] = !f.Gone
	}
}

func (r *routes) pending(user string) bool {
	_, ok := r.unreported[user]
	return ok
}

// unreportedIn is for the new home of some partitions, which may have seen these
// changes while it still took this node to be serving.
func (c *core) unreportedIn(batch partitions) (routes []byte) {
	for user, online := range c.routes.unreported {
		if len(routes) < maxCallBytes && batch.has(topic.Partition(proto.UserTopic(user))) {
			routes = c.encoder.Append(routes, &route{spot: spot{user: user}, Gone: !online})
		}
	}
	return routes
}

// inherit takes one of those. A change that has yet to come here is reported when it does.
func (r *routes) inherit(f *route) {
	if r.online(f.user) != f.Gone {
		r.unreported[f.user] = !f.Gone
	}
}

// reportUsers tells of those who came or went before this node became their home.
func (c *core) reportUsers(gained partitions) {
	for user, online := range c.routes.unreported {
		if gained.has(topic.Partition(proto.UserTopic(user))) {
			c.above.userChanged(user, online)
		}
	}
	c.dropUnreported(gained)
}

func (c *core) dropUnreported(served partitions) {
	maps.DeleteFunc(c.routes.unreported, func(user string, _ bool) bool { return served.has(topic.Partition(proto.UserTopic(user))) })
}

func (c *core) receiveRoute(p *peer, f *route) {
	if f.Version == p.routesVersion+1 {
		p.routesVersion++
		c.apply(p, f)
	}
}

// compareRoutes is the anti-entropy: every watermark says what version its node's routes are at.
func (c *core) compareRoutes(p *peer, version uint64) {
	if version <= p.routesVersion {
		p.in.current = true
	} else if p.in.routes == nil {
		p.in.routes = map[spot]string{}
		c.send(p, new(wantRoutes))
	}
}

func (c *core) sendRoutes(p *peer) {
	var routes []byte
	for at, own := range c.routes.own {
		if routes = c.encoder.Append(routes, &route{spot: at, Info: own.info}); len(routes) >= chunkBytes {
			c.send(p, &routeList{Routes: routes, More: true})
			routes = nil
		}
	}
	c.send(p, &routeList{Version: c.self.routesVersion, Routes: routes})
}

func (c *core) receiveRoutes(p *peer, f *routeList) {
	if p.in.routes == nil {
		return
	}
	eachFrame(f.Routes, func(r *route) { p.in.routes[r.spot] = r.Info })
	if !f.More {
		all := p.in.routes
		c.replaceRoutes(p, all)
		p.in.routes, p.in.current, p.routesVersion = nil, true, f.Version
	}
}

// replaceRoutes makes a peer's routes these, changing only what differs.
func (c *core) replaceRoutes(p *peer, all map[spot]string) {
	if p.routesVersion > 0 { // or it has none, which saves a scan
		for _, at := range c.routes.of(p.slot) {
			if _, stays := all[at]; !stays {
				c.apply(p, &route{spot: at, Gone: true})
			}
		}
	}
	for at, info := range all {
		c.apply(p, &route{spot: at, Info: info})
	}
}

func (r *routes) of(node slot) (all []spot) {
	for user, s := range r.first {
		if s == node {
			all = append(all, spot{user: user})
		}
	}
	for user, others := range r.others {
		if slices.Contains(others, node) {
			all = append(all, spot{user: user})
		}
	}
	for name, users := range r.present {
		for user, nodes := range users {
			if slices.ContainsFunc(nodes, func(a attendance) bool { return a.slot == node }) {
				all = append(all, spot{user, name})
			}
		}
	}
	return all
}

// rumour is this node's latest changes, for gossip, which carries them to nodes
// that it has no link to. It is nil if there is nothing new.
func (c *core) rumour() []byte {
	if c.self.rumourVersion == c.self.routesVersion {
		return nil
	}
	c.self.rumourVersion = c.self.routesVersion
	var routes []byte
	for _, f := range slices.Backward(c.routes.recent) {
		longer := append(c.encoder.Append(nil, f), routes...)
		if len(longer) > maxRumour {
			break
		}
		routes = longer
	}
	return c.encoder.Append(nil, &routeList{Origin: c.self.Origin, Version: c.self.routesVersion, Routes: routes})
}

// hear takes a rumour, which may come twice or out of order. If it is news, it
// returns the origin that it is about.
func (c *core) hear(rumour []byte) (origin uint64) {
	eachFrame(rumour, func(f *routeList) {
		if p := c.peer(f.Origin); p != nil && f.Version > p.rumourVersion {
			p.rumourVersion, origin = f.Version, f.Origin
			eachFrame(f.Routes, func(r *route) { c.receiveRoute(p, r) })
		}
	})
	return origin
}

// eachFrame visits the frames of one type in buf, up to any that is malformed.
func eachFrame[F proto.Frame](buf []byte, visit func(F)) {
	decoder := codec.Decoder{New: newFrame}
	for {
		body, size, err := codec.Split(buf, len(buf))
		if err != nil || body == nil {
			return
		}
		f, err := decoder.Decode(body)
		if err != nil {
			return
		}
		if f, ok := f.(F); ok {
			visit(f)
		}
		buf = buf[size:]
	}
}
