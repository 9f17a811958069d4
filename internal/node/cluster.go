package node

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/buzz/buzz/certs"
	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/proto"
)

const (
	// maxEndpoints keeps credentials small in a large cluster.
	maxEndpoints = 5
	// resettle is how long moved clients get to reconnect before their old routes go.
	resettle = time.Second

	disconnectHandler = "disconnect"
)

// Draining is how a node stops. The tags give each flag's default and help.
type Draining struct {
	DrainDelay   time.Duration `default:"0"   help:"How long a stopping node goes on as usual while /readyz fails, for a balancer to notice."`
	DrainTimeout time.Duration `default:"20s" help:"How long it may then take to hand over its topics and move its clients."`
}

func (c *Config) checkCluster() error {
	errs := []error{c.Cluster.Check()}
	if c.ClusterSecret == "" && (c.Cluster.ClusterListen != "" || c.ClusterSecretAlso != "") {
		errs = append(errs, errors.New("a cluster needs BUZZ_CLUSTER_SECRET, the same on every node"))
	}
	return errors.Join(append(errs, c.checkClusterSecrets())...)
}

func (n *Node) newHomes() *cluster.Node {
	c := &n.cfg
	info, _ := json.Marshal(n.contact()) // strings and booleans
	homes := cluster.New(cluster.Config{
		Settings: c.Cluster, Name: c.Node, Secrets: c.clusterSecrets(), Info: info,
		Topics: c.Topics, Memory: c.Memory.share(topicsShare), Log: c.Log,
	})
	homes.Handle(disconnectHandler, func(_ context.Context, _ string, user []byte) ([]byte, error) {
		n.edge.Disconnect(string(user))
		return nil, nil
	})
	return homes
}

func (n *Node) disconnect(ctx context.Context, user string) error {
	return n.homes.Broadcast(ctx, disconnectHandler, []byte(user))
}

// Drain hands the node's topics and clients to the rest of its cluster. Call Close next.
func (n *Node) Drain() {
	n.draining.Store(true)
	time.Sleep(n.cfg.DrainDelay)
	if !slices.ContainsFunc(n.homes.Members(), func(m cluster.Member) bool { return m.Linked && !m.Self }) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), n.cfg.DrainTimeout)
	defer cancel()
	if !n.homes.Drain(ctx) {
		n.cfg.Log.Warn("--drain-timeout ran out before all topics were handed over: their subscribers will get gaps")
	}
	if n.edge.Drain(ctx) {
		select {
		case <-ctx.Done():
		case <-time.After(resettle):
		}
	}
}

// ready says why the node should get no traffic.
func (n *Node) ready() error {
	switch {
	case n.draining.Load():
		return proto.Errorf(proto.CodeShutdown, "the node is draining")
	case !n.homes.Joined():
		return proto.Errorf(proto.CodeUnavailable, "the node has not joined its cluster yet").After(time.Second)
	}
	return nil
}

// ClusterAddr is where other nodes reach this one, or "" outside a cluster.
func (n *Node) ClusterAddr() string {
	members := n.homes.Members()
	return members[slices.IndexFunc(members, func(m cluster.Member) bool { return m.Self })].Addr
}

func (n *Node) members() (members []api.Member) {
	for _, m := range n.homes.Members() {
		state := "up"
		if !m.Linked {
			state = "unreachable"
		} else if m.Draining {
			state = "draining"
		}
		members = append(members, api.Member{Name: m.Name, Address: m.Addr, State: state, Self: m.Self, Partitions: m.Partitions})
	}
	return members
}

// peerEndpoints are other nodes that a client could use, in a random order.
func (n *Node) peerEndpoints(selfSigned []string) (endpoints []proto.Endpoint) {
	for _, m := range n.homes.Members() {
		var theirs contact
		if !m.Self && m.Linked && !m.Draining && json.Unmarshal(m.Info, &theirs) == nil {
			host, _, _ := net.SplitHostPort(m.Addr)
			endpoints = append(endpoints, theirs.endpoint(host, selfSigned))
		}
	}
	rand.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	return endpoints
}

// clusterCertificates are the self-signed ones that nodes of this cluster may present.
func (c *Config) clusterCertificates() (sources []certs.Source) {
	for _, secret := range c.clusterSecrets() {
		sources = append(sources, certs.SelfSigned(derive(secret, nodeSecretName)))
	}
	return sources
}
