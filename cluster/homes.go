package cluster

import (
	"context"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Publish has p stamped by its home and delivered. p is not kept.
func (n *Node) Publish(p *topic.Publication, done func(topic.Receipt, error)) {
	at := now()
	n.mu.Lock()
	m, receipt, err := n.store.Publish(p, at)
	if m != nil {
		n.local.Deliver(m)
		n.delivered.Store(m.N)
		n.published[m.Priority]++
		if p.User != "" {
			if receipt.Status = proto.Offline; n.users[p.User] > 0 {
				receipt.Status = proto.Online
			}
		}
	}
	n.mu.Unlock()
	done(receipt, err)
}

// Watch registers interest in pattern. This node's own home delivers everything,
// so it has nothing to record.
func (n *Node) Watch(_ string, from proto.Cursor, done func(topic.Start)) {
	n.mu.Lock()
	start := n.store.Begin(from)
	n.mu.Unlock()
	done(start)
}

// Unwatch undoes one Watch.
func (n *Node) Unwatch(string) {}

// Read fetches a page of history and current state.
func (n *Node) Read(q topic.Query, done func(topic.Page)) {
	n.mu.Lock()
	page := n.store.Read(q, now())
	n.mu.Unlock()
	done(page)
}

// Delivered is the cursor up to which Local has been given all watched events.
func (n *Node) Delivered() proto.Cursor {
	return proto.Cursor{{Origin: n.origin, N: n.delivered.Load()}}
}

// State returns a topic's current state.
func (n *Node) State(_ context.Context, name string) (topic.Snapshot, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.store.Snapshot(name, now()), nil
}
