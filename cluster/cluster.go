// Package cluster knows where things are: each topic's home, and the nodes that
// hold each user. A single node is a cluster of one.
//
// The logic is in core, which does no I/O. Node drives it, with memberlist for
// membership and a TLS link to each peer.
package cluster

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	// Every topic is swept once in sweepParts × sweepEvery.
	sweepEvery = 250 * time.Millisecond
	sweepParts = 120
	// goodbyeTimeout is how long a closing node waits for answers, and then for its links to end.
	goodbyeTimeout = time.Second
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	ClusterListen    string   `help:"Where other nodes reach this one, on TCP and UDP. Unset, the node is not in a cluster." placeholder:"HOST:PORT"`
	ClusterAdvertise string   `help:"The address by which other nodes reach --cluster-listen, behind NAT or in a container." placeholder:"HOST:PORT"`
	Join             []string `help:"Seeds: addresses or DNS names of nodes, tried for ever. Give every node the same list." placeholder:"HOST:PORT"`
}

// Config is all that a Node needs.
type Config struct {
	Settings
	Name string
	// Secrets authenticate peers. The node proves the first, and accepts any.
	Secrets []string
	// Info is what other nodes see as Member.Info.
	Info   []byte
	Topics topic.Limits
	// Memory is the budget for history, current state and ids, in bytes.
	Memory int64
	Log    *slog.Logger
}

// Local is this node's subscribers. No method may block or call back.
type Local interface {
	// Deliver gets a topic's events of one priority in the order of their stamps.
	Deliver(*proto.Message)
	// Lose gives a notice to every wildcard, and to the topics that affected picks.
	Lose(notice *proto.Message, affected func(topic string) bool)
	// Backlogged says that Deliver has been outrun, so that peers should wait.
	Backlogged() bool
}

// Member is a live node.
type Member struct {
	Name string
	// Addr is where its peers reach it. It is empty outside a cluster.
	Addr string
	Info []byte
	Self bool
	// Linked says that this node has a link to it, or is it.
	Linked, Draining bool
	// Partitions is how many of topic.Partitions it is home to.
	Partitions int
}

// Node is this node's part in the cluster.
type Node struct {
	config Config
	born   time.Time
	hooks  hooks
	net    *network // nil outside a cluster
	ready  atomic.Bool
	// handling counts the calls from peers that are running.
	handling atomic.Int64

	life context.Context
	stop context.CancelFunc
	done sync.WaitGroup

	mu   sync.Mutex
	core *core
}

// New makes a node. Register its handlers, then call Start.
func New(config Config) *Node {
	var random [8]byte
	_, _ = rand.Read(random[:])
	n := &Node{config: config, born: time.Now().Add(-time.Hour)}
	n.life, n.stop = context.WithCancel(context.Background())
	n.core = newCore(hello{
		Origin: binary.BigEndian.Uint64(random[:])>>16 | 1,
		Oldest: oldestVersion, Newest: newestVersion, Name: config.Name, Info: config.Info,
	}, &config, n.now())
	n.core.above, n.core.solo = n, config.ClusterListen == ""
	return n
}

func (n *Node) now() queue.Now {
	now := time.Now()
	return queue.Now{Mono: now.Sub(n.born), Wall: uint64(now.UnixMicro())}
}

// lock returns the core, with its time set.
func (n *Node) lock() *core {
	now := n.now()
	n.mu.Lock()
	now.Mono = max(now.Mono, n.core.now.Mono)
	n.core.now = now
	return n.core
}

// unlock also runs the callbacks that have come due.
func (n *Node) unlock() {
	after := n.core.after
	n.core.after = nil
	n.mu.Unlock()
	for _, f := range after {
		f()
	}
}

func (n *Node) do(f func(*core)) {
	c := n.lock()
	defer n.unlock()
	f(c)
}

// Start begins to deliver events to local, and to look for the cluster.
func (n *Node) Start(local Local) (err error) {
	n.do(func(c *core) {
		if c.local = local; c.solo || len(n.config.Join) == 0 {
			c.found()
			n.ready.Store(true)
		}
	})
	n.every(sweepEvery, func() { n.do(func(c *core) { c.store.Sweep(c.now.Wall, sweepParts) }) })
	if n.core.solo {
		return nil
	}
	if n.net, err = startNetwork(n); err != nil {
		return err
	}
	n.every(tickEvery, func() {
		n.do(func(c *core) {
			if c.tick(); !n.ready.Load() && c.ready() {
				n.ready.Store(true)
				c.log.Info("joined the cluster", "nodes", 1+len(c.peers))
			}
		})
	})
	return nil
}

func (n *Node) every(period time.Duration, f func()) {
	n.done.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-n.life.Done():
				return
			case <-ticker.C:
				f()
			}
		}
	})
}

// until polls the core until it is in some state, and reports whether it got there.
func (n *Node) until(ctx context.Context, reached func(*core) bool) (ok bool) {
	for {
		if n.do(func(c *core) { ok = reached(c) }); ok || ctx.Err() != nil {
			return ok
		}
		time.Sleep(tickEvery / 4)
	}
}

// Joined reports whether the node has been part of a whole cluster since it started.
func (n *Node) Joined() bool { return n.ready.Load() }

// Drain hands this node's topics to others, and reports whether that was done
// before ctx ended. The node still serves its sessions.
func (n *Node) Drain(ctx context.Context) bool {
	n.do((*core).drain)
	return n.until(ctx, (*core).drained)
}

// Close leaves the cluster. Topics that Drain did not hand over are lost.
func (n *Node) Close() {
	if n.net != nil {
		wait := func(reached func(*core) bool) {
			ctx, cancel := context.WithTimeout(n.life, goodbyeTimeout)
			defer cancel()
			n.until(ctx, reached)
		}
		wait(func(c *core) bool { return len(c.pending) == 0 })
		n.do((*core).leave)
		wait(func(c *core) bool { return len(c.reachable()) == 1 })
		n.net.leave()
	}
	n.do((*core).halt)
	n.stop()
	n.done.Wait()
}

// Members lists the live nodes by name.
func (n *Node) Members() (members []Member) {
	c := n.lock()
	defer n.unlock()
	for _, p := range append([]*peer{c.self}, c.peers...) {
		members = append(members, Member{
			Name: p.Name, Addr: p.Addr, Info: p.Info, Self: p == c.self,
			Linked: p.greeted, Draining: p.Draining, Partitions: p.Held.count(),
		})
	}
	slices.SortStableFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}
