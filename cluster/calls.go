package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Call runs the named handler at key's home. If the error is unavailable, the
// handler may or may not have run.
func (n *Node) Call(ctx context.Context, name, key string, req []byte) ([]byte, error) {
	if n.Owns(key) {
		return n.hooks.run(ctx, name, key, req)
	}
	f, err := newCall(ctx, name, key, req)
	if err != nil {
		return nil, err
	}
	return wait(ctx, n, func(c *core, done func([]byte, error)) {
		c.askHome(&request{q: f, size: len(req), done: func(answer *reply) { done(answer.Data, answer.err()) }}, f.Timeout)
	})
}

// Broadcast runs the named handler on every live node, this one included, and
// waits for them all. An error from one does not keep it from the others.
func (n *Node) Broadcast(ctx context.Context, name string, req []byte) error {
	answers, err := n.Gather(ctx, name, req, 0)
	for _, answer := range answers {
		if answer.Err != nil {
			return answer.Err
		}
	}
	return err
}

func newCall(ctx context.Context, name, key string, req []byte) (*call, error) {
	if size := len(key) + len(req); size > maxCallBytes {
		return nil, errCallSize(size)
	}
	f := &call{Name: name, Key: []byte(key), Data: slices.Clone(req), Timeout: callTimeout}
	if deadline, ok := ctx.Deadline(); ok {
		f.Timeout = time.Until(deadline)
	}
	return f, nil
}

func errCallSize(size int) error {
	return proto.Errorf(proto.CodeTooLarge, "%d bytes can't pass between nodes at once; the limit is %d", size, maxCallBytes)
}

// Owns reports whether this node is key's home. Each side of a split cluster has one.
func (n *Node) Owns(key string) bool {
	defer n.unlock()
	return n.lock().self.Serving.has(topic.Partition(key))
}

func (n *Node) handle(f *call, respond func(*reply)) {
	if n.life.Err() != nil || n.handling.Load() >= maxHandlers {
		respond(unavailable("node %s can take no more calls", n.config.Name))
		return
	}
	n.handling.Add(1)
	name, key, req, timeout := f.Name, string(f.Key), slices.Clone(f.Data), f.Timeout
	n.done.Go(func() {
		defer n.handling.Add(-1)
		ctx, cancel := context.WithTimeout(n.life, timeout)
		defer cancel()
		data, err := n.hooks.run(ctx, name, key, req)
		if len(data) > maxCallBytes {
			err = errCallSize(len(data))
		}
		answer := &reply{Data: data}
		if err != nil {
			answer = failure(err)
		}
		n.do(func(*core) { respond(answer) })
	})
}

func (n *Node) userChanged(user string, online bool) { n.hooks.userChanged(user, online) }
func (n *Node) ownershipChanged()                    { n.hooks.ownershipChanged() }

// linked gives a peer what features share.
func (n *Node) linked(origin uint64) {
	for name, export := range n.hooks.shared() {
		n.done.Go(func() {
			for _, req := range export() {
				n.do(func(c *core) {
					if p := c.peer(origin); p != nil {
						// If the link breaks, the next one starts again.
						c.askNode(p, &call{Name: name, Data: req, Timeout: callTimeout}, callTimeout, func(*reply) {})
					}
				})
			}
		})
	}
}
