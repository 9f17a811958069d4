package cluster

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	gossipEvery = 200 * time.Millisecond
	// Nodes that gossip has given up on are tried as seeds for this long.
	rememberLost = time.Hour
)

// network connects a node to others: it runs memberlist, joins the seeds and dials the links.
type network struct {
	*transport
	list    *memberlist.Memberlist
	rumours memberlist.TransmitLimitedQueue

	mu      sync.Mutex
	members map[string]hello     // by memberlist's name, which is the origin
	lost    map[string]time.Time // by address
	dialing map[uint64]bool
}

func startNetwork(n *Node) (*network, error) {
	t, err := newTransport(n)
	if err != nil {
		return nil, err
	}
	w := &network{transport: t, members: map[string]hello{}, lost: map[string]time.Time{}, dialing: map[uint64]bool{}}
	t.onLink = w.acceptLink
	n.do(func(c *core) { c.self.Addr = t.advertised.String() })

	config := memberlist.DefaultLANConfig()
	// A node that comes back is a new member, so nothing of its last run is in the way.
	config.Name = strconv.FormatUint(n.core.self.Origin, 36)
	config.Transport, config.Delegate, config.Events = t, w, w
	config.Logger = slog.NewLogLogger(n.config.Log.Handler(), slog.LevelDebug)
	// This is hasty, and may be: a node whose link is up is never taken for dead.
	config.ProbeInterval, config.ProbeTimeout = 500*time.Millisecond, 250*time.Millisecond
	config.SuspicionMaxTimeoutMult, config.AwarenessMaxMultiplier = 2, 2
	config.GossipInterval, config.PushPullInterval, config.TCPTimeout = gossipEvery, 5*time.Second, dialTimeout
	config.DisableTcpPings, config.EnableCompression = true, false
	w.rumours.RetransmitMult, w.rumours.NumNodes = config.RetransmitMult, func() int { return len(w.alive()) }
	if config.Keyring, err = gossipKeys(n.config.Secrets); err == nil {
		w.list, err = memberlist.Create(config)
	}
	if err != nil {
		_ = t.Shutdown()
		return nil, err
	}
	t.serve()
	n.config.Log.Info("listening for nodes", "address", t.bound().String(), "advertised", t.advertised.String())
	n.every(markEvery, w.review)
	n.done.Go(w.join)
	return w, nil
}

func (w *network) leave() {
	_ = w.list.Leave(gossipEvery) // the links have said goodbye, so this is only a courtesy
	_ = w.list.Shutdown()
}

func (w *network) alive() []hello {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.members))
}

// review gives the core gossip's view, dials the links that are missing, and
// spreads the latest routes.
func (w *network) review() {
	var unlinked []hello
	var news []byte
	w.node.do(func(c *core) {
		c.setMembers(w.alive())
		for _, p := range c.peers {
			if p.link == nil && c.self.Origin < p.Origin && !c.leaving {
				unlinked = append(unlinked, p.hello)
			}
		}
		news = c.rumour()
	})
	for _, id := range unlinked {
		w.dialLink(id)
	}
	if news != nil {
		w.rumours.QueueBroadcast(rumour{w.node.core.self.Origin, news})
	}
}

// NotifyJoin, like the other notifications, runs under memberlist's lock.
func (w *network) NotifyJoin(node *memberlist.Node) {
	origin, err := strconv.ParseUint(node.Name, 36, 53)
	if err != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.members[node.Name] = hello{Origin: origin, Name: string(node.Meta), Addr: node.Address()}
	delete(w.lost, node.Address())
}

func (w *network) NotifyUpdate(node *memberlist.Node) { w.NotifyJoin(node) }

func (w *network) NotifyLeave(node *memberlist.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.members, node.Name)
	w.lost[node.Address()] = time.Now()
}

func (w *network) NodeMeta(int) []byte           { return []byte(w.node.config.Name) }
func (w *network) LocalState(bool) []byte        { return nil }
func (w *network) MergeRemoteState([]byte, bool) {}

func (w *network) GetBroadcasts(overhead, limit int) [][]byte {
	return w.rumours.GetBroadcasts(overhead, limit)
}

func (w *network) NotifyMsg(message []byte) {
	var origin uint64
	if w.node.do(func(c *core) { origin = c.hear(message) }); origin != 0 {
		w.rumours.QueueBroadcast(rumour{origin, slices.Clone(message)})
	}
}

// rumour is a memberlist.NamedBroadcast: the latest about a node replaces the one before.
type rumour struct {
	origin  uint64
	message []byte
}

func (r rumour) Name() string    { return strconv.FormatUint(r.origin, 36) }
func (r rumour) Message() []byte { return r.message }
func (r rumour) Finished()       {}

func (r rumour) Invalidates(other memberlist.Broadcast) bool {
	old, ok := other.(rumour)
	return ok && old.origin == r.origin
}
