package cluster

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

var (
	largeNodes = flag.Int("nodes", 0, "how many nodes the large simulation has, in place of its own number")
	largeUsers = flag.Int("users", 0, "how many users it has")
)

// TestSimulatedLargeCluster logs the figures of docs/cluster.md. At full scale it needs 4 GiB.
func TestSimulatedLargeCluster(t *testing.T) {
	size, users := 8, 4000
	if os.Getenv("CLUSTER_TEST_FULL") != "" {
		size, users = 50, 1_000_000
		defer debug.SetGCPercent(debug.SetGCPercent(25))
	}
	size, users = cmp.Or(*largeNodes, size), cmp.Or(*largeUsers, users)
	s := newSim(t, 1)
	s.delay, s.gossipLoss = time.Millisecond, 0.01
	for range size - 1 {
		s.start()
	}
	t.Logf("%d nodes formed a cluster in %v", size-1, s.until("the cluster has formed", s.settled))
	name := func(i int) string { return fmt.Sprintf("user-%d", i) }
	for i := range users {
		s.nodes[i%len(s.nodes)].do(func(c *core) { c.count(spot{user: name(i)}, "", 1) })
		if i%20_000 == 0 {
			s.run(tickEvery)
		}
	}
	allKnow := func(users int) func() bool {
		return func() bool {
			return !slices.ContainsFunc(s.nodes, func(n *simNode) bool { return len(n.core.routes.first) != users })
		}
	}
	s.until("all know every user", allKnow(users))

	sent := func() (links, gossip float64) {
		for _, n := range s.nodes {
			links, gossip = links+float64(n.core.counts.sentBytes), gossip+float64(n.gossiped)
		}
		return links, gossip
	}
	before, _ := sent()
	began, joiner := time.Now(), s.start()
	took := s.until("the new node is ready", func() bool { return joiner.joined && allKnow(users)() })
	after, _ := sent()
	t.Logf("a new node had all %d routes after %v, for %.1f MB and %v of work", users, took, (after-before)/1e6, time.Since(began))
	t.Logf("it had its share of the partitions %v later", s.until("the cluster is whole", s.settled))

	traffic := func(what string, during func()) {
		start := s.now
		links, gossip := sent()
		during()
		moreLinks, moreGossip := sent()
		each := 1000 * float64(size) * (s.now - start).Seconds()
		t.Logf("%s, a node sent %.1f kB/s on links and %.1f kB/s of rumours", what, (moreLinks-links)/each, (moreGossip-gossip)/each)
	}
	s.run(10 * time.Second)
	traffic("10 s after the last change", func() { s.run(2 * time.Second) })
	var delays []time.Duration
	traffic("at 2,000 changes a second", func() {
		for i := range 4000 {
			user, at := name(users+i), s.now
			pick(s, s.nodes).do(func(c *core) { c.count(spot{user: user}, "", 1) })
			s.every(time.Millisecond, func() bool {
				if slices.ContainsFunc(s.nodes, func(n *simNode) bool { return !n.core.routes.online(user) }) {
					return true
				}
				delays = append(delays, s.now-at)
				return false
			})
			s.run(time.Second / 2000)
		}
	})
	s.until("all have every change", func() bool { return len(delays) == 4000 })
	slices.Sort(delays)
	t.Logf("a change was everywhere after %v at p50 and %v at p99", delays[len(delays)/2], delays[len(delays)*99/100])

	left := users + len(delays) - s.nodes[0].core.routes.ownUsers
	began = time.Now()
	s.nodes[0].stop(false)
	took = s.until("its routes are gone", allKnow(left))
	t.Logf("a dead node's routes were gone everywhere after %v, for %v of work a node", took, time.Since(began)/time.Duration(size))
}
