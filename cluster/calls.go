package cluster

import "context"

// Call runs the named handler at key's home. If the error is unavailable, the
// handler may or may not have run.
func (n *Node) Call(ctx context.Context, name, key string, req []byte) ([]byte, error) {
	return n.hooks.run(ctx, name, key, req)
}

// Broadcast runs the named handler on every live node, this one included, and
// waits for them all.
func (n *Node) Broadcast(ctx context.Context, name string, req []byte) error {
	_, err := n.hooks.run(ctx, name, "", req)
	return err
}

// Owns reports whether this node is key's home. Each side of a split cluster has one.
func (n *Node) Owns(string) bool { return true }
