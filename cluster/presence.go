package cluster

import (
	"maps"
	"slices"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Who is in a topic is part of every node's routes. The home of the topic's
// proto.PresenceTopic keeps that topic's current state equal to them, so joins
// and leaves reach subscribers as ordinary keyed events.

// attendance is a user's being in a topic on one node.
type attendance struct {
	slot slot
	info string
}

func (c *core) attend(s slot, f *route) {
	users := c.routes.present[f.topic]
	if users == nil {
		users = map[string][]attendance{}
		c.routes.present[f.topic] = users
	}
	nodes := users[f.user]
	was := len(nodes) > 0
	if nodes = slices.DeleteFunc(nodes, func(a attendance) bool { return a.slot == s }); !f.Gone {
		nodes = append(nodes, attendance{s, f.Info})
	}
	if users[f.user] = nodes; len(nodes) == 0 {
		if delete(users, f.user); len(users) == 0 {
			delete(c.routes.present, f.topic)
		}
	}
	if was != (len(nodes) > 0) {
		c.publishPresence(f.spot, nodes)
	}
}

func (c *core) publishPresence(at spot, nodes []attendance) {
	p := topic.Publication{Publish: proto.Publish{Topic: proto.PresenceTopic(at.topic), Key: at.user, Flags: proto.Delete}}
	if len(nodes) > 0 {
		p.Data, p.Flags = []byte(nodes[0].info), 0
	}
	if partition := topic.Partition(p.Topic); c.self.Serving.has(partition) {
		_, _ = c.stamp(&p, partition) // only an event with an id can be refused
	}
}

// reconcilePresence publishes the joins and leaves that partitions missed on their way here.
func (c *core) reconcilePresence(gained partitions) {
	names := slices.Collect(maps.Keys(c.routes.present))
	for _, name := range c.store.Names(proto.PresenceTopic(proto.AnyRest)) {
		if of, ok := proto.PresenceOf(name); ok && c.routes.present[of] == nil {
			names = append(names, of)
		}
	}
	for _, name := range names {
		if !gained.has(topic.Partition(proto.PresenceTopic(name))) {
			continue
		}
		missing := maps.Clone(c.routes.present[name])
		for _, m := range c.store.Snapshot(proto.PresenceTopic(name), c.now.Wall).Events {
			if missing[m.Slot.Key] == nil {
				c.publishPresence(spot{m.Slot.Key, name}, nil)
			}
			delete(missing, m.Slot.Key)
		}
		for user, nodes := range missing {
			c.publishPresence(spot{user, name}, nodes)
		}
	}
}
