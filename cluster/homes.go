package cluster

import (
	"context"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Publish has p stamped by its home and delivered. p is not kept. If the error is
// unavailable, p may have been published all the same.
func (n *Node) Publish(p *topic.Publication, done func(topic.Receipt, error)) {
	partition := 0
	if !n.core.solo {
		partition = topic.Partition(p.Target())
	}
	c := n.lock()
	if c.use(); !c.mine(partition) {
		c.forward(p, done)
		n.unlock()
		return
	}
	receipt, err := c.stamp(p, partition)
	n.unlock()
	done(receipt, err)
}

// Watch registers interest in pattern with its home or, for a wildcard, with every node.
func (n *Node) Watch(pattern string, from proto.Cursor, done func(topic.Start)) {
	n.do(func(c *core) { c.watch(pattern, from, done) })
}

// Unwatch undoes one Watch.
func (n *Node) Unwatch(pattern string) { n.do(func(c *core) { c.removeWatch(pattern) }) }

// Read fetches a page of history and current state.
func (n *Node) Read(q topic.Query, done func(topic.Page)) { n.do(func(c *core) { c.read(q, done) }) }

// Delivered is the cursor up to which Local has been given all watched events.
func (n *Node) Delivered() proto.Cursor { return n.core.cursor(n.core.delivered.Load()) }

// State returns a topic's current state.
func (n *Node) State(ctx context.Context, name string) (topic.Snapshot, error) {
	return wait(ctx, n, func(c *core, done func(topic.Snapshot, error)) { c.state(name, done) })
}

// wait starts an operation in the core, and returns its outcome.
func wait[T any](ctx context.Context, n *Node, start func(c *core, done func(T, error))) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	result := make(chan outcome, 1)
	n.do(func(c *core) { start(c, func(value T, err error) { result <- outcome{value, err} }) })
	select {
	case o := <-result:
		return o.value, o.err
	case <-ctx.Done():
		return *new(T), unavailable("the caller stopped waiting for another node").err()
	}
}
