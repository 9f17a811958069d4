// Package cluster knows where things are: each topic's home, and the nodes that
// hold each user. A single node is a cluster of one.
package cluster

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Every topic is swept once in sweepParts × sweepEvery.
const (
	sweepEvery = 250 * time.Millisecond
	sweepParts = 120
)

// Config is all that a Node needs.
type Config struct {
	Name   string
	Topics topic.Limits
	// Memory is the budget for history, current state and ids, in bytes.
	Memory int64
	Log    *slog.Logger
}

// Local is this node's subscribers.
type Local interface {
	// Deliver gets each event in the order of its stamp, under the home's lock.
	// It must not block or call back.
	Deliver(*proto.Message)
}

// Member is a live node.
type Member struct {
	Name string
}

// Node is this node's part in the cluster.
type Node struct {
	name   string
	origin uint64
	local  Local
	stop   context.CancelFunc
	done   sync.WaitGroup
	hooks  hooks

	delivered atomic.Uint64 // the N of the last event that local has been given

	mu        sync.Mutex
	store     *topic.Store
	users     map[string]int // sessions on this node
	published [proto.Lanes]uint64
	encoder   codec.Encoder
	scratch   []byte
}

// New makes a node. Start must be called before anything else.
func New(config Config) *Node {
	var random [8]byte
	_, _ = rand.Read(random[:])
	n := &Node{name: config.Name, origin: binary.BigEndian.Uint64(random[:])>>16 | 1, users: map[string]int{}}
	n.store = topic.NewStore(n.origin, now(), config.Topics, config.Memory, n.encode)
	n.delivered.Store(n.store.Last().N)
	return n
}

func now() uint64 { return uint64(time.Now().UnixMicro()) }

func (n *Node) encode(e *proto.Event) []byte {
	n.scratch = n.encoder.Append(n.scratch[:0], e)
	return slices.Clone(n.scratch)
}

// Start begins to deliver events to local.
func (n *Node) Start(local Local) {
	ctx, stop := context.WithCancel(context.Background())
	n.local, n.stop = local, stop
	n.done.Go(func() { n.sweep(ctx) })
}

// Close stops the node.
func (n *Node) Close() {
	if n.stop != nil {
		n.stop()
	}
	n.done.Wait()
}

func (n *Node) sweep(ctx context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			n.mu.Lock()
			n.store.Sweep(now(), sweepParts)
			n.mu.Unlock()
		}
	}
}

// Members lists the live nodes.
func (n *Node) Members() []Member { return []Member{{Name: n.name}} }
