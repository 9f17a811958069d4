package cluster

import (
	"context"
	"maps"
	"sync"

	"github.com/buzz/buzz/proto"
)

// Handler answers a Call or a Broadcast, and may block. key is empty for a
// Broadcast. Only an error that is a *proto.Error keeps its text between nodes.
type Handler func(ctx context.Context, key string, req []byte) ([]byte, error)

// hooks are what features have registered.
type hooks struct {
	mu        sync.Mutex
	handlers  map[string]Handler
	shares    map[string]func() [][]byte
	ownership []func()
	users     []func(user string, online bool)

	// pending are the notifications that have yet to run.
	pending []func()
	running bool
}

// Handle names a handler. Every node must register the same ones.
func (n *Node) Handle(name string, h Handler) {
	n.hooks.mu.Lock()
	defer n.hooks.mu.Unlock()
	if n.hooks.handlers == nil {
		n.hooks.handlers = map[string]Handler{}
	}
	n.hooks.handlers[name] = h
}

// Share has what export returns sent to the named handler of each node that this
// one links to, at every new link. So a node that joins, or was cut off, makes
// up for the broadcasts that it missed.
func (n *Node) Share(name string, export func() (requests [][]byte)) {
	n.hooks.mu.Lock()
	defer n.hooks.mu.Unlock()
	if n.hooks.shares == nil {
		n.hooks.shares = map[string]func() [][]byte{}
	}
	n.hooks.shares[name] = export
}

// OnOwnership has f called after the answers of Owns have changed.
// Notifications run one at a time, in order, and should be quick.
func (n *Node) OnOwnership(f func()) {
	n.hooks.mu.Lock()
	defer n.hooks.mu.Unlock()
	n.hooks.ownership = append(n.hooks.ownership, f)
}

// OnUser has f called when a user's first session in the cluster begins, or
// their last ends, on the node that owns proto.UserTopic(user).
func (n *Node) OnUser(f func(user string, online bool)) {
	n.hooks.mu.Lock()
	defer n.hooks.mu.Unlock()
	n.hooks.users = append(n.hooks.users, f)
}

func (h *hooks) run(ctx context.Context, name, key string, req []byte) ([]byte, error) {
	h.mu.Lock()
	handler := h.handlers[name]
	h.mu.Unlock()
	if handler == nil {
		return nil, proto.Errorf(proto.CodeNotFound, "the node has no handler %q", name)
	}
	return handler(ctx, key, req)
}

func (h *hooks) userChanged(user string, online bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.users {
		h.notify(func() { f(user, online) })
	}
}

func (h *hooks) ownershipChanged() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.ownership {
		h.notify(f)
	}
}

func (h *hooks) shared() map[string]func() [][]byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.shares)
}

// notify runs f after the notifications before it. The caller holds mu.
func (h *hooks) notify(f func()) {
	if h.pending = append(h.pending, f); !h.running {
		h.running = true
		go h.drain()
	}
}

func (h *hooks) drain() {
	for {
		h.mu.Lock()
		batch := h.pending
		h.pending, h.running = nil, len(batch) > 0
		h.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, f := range batch {
			f()
		}
	}
}
