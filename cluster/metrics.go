package cluster

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/proto"
)

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	publishedDesc  = desc("buzz_published_total", "Events that this node stamped.", "priority")
	topicsDesc     = desc("buzz_topics", "Topics that this node keeps.")
	keptDesc       = desc("buzz_topic_bytes", "Estimated memory of the topics that this node keeps.", "kind")
	usersDesc      = desc("buzz_users", "Users with a session on this node.")
	onlineDesc     = desc("buzz_cluster_users", "Users with a session on any node.")
	peersDesc      = desc("buzz_cluster_peers", "Other live nodes, by the state of the link to them.", "link")
	partitionsDesc = desc("buzz_cluster_partitions", "Partitions that this node is home to.")
	movedDesc      = desc("buzz_cluster_partitions_moved_total", "Partitions handed to another node, or taken over with no handover.", "how")
	dropsDesc      = desc("buzz_cluster_link_drops_total", "Links to peers that have ended.")
	sentDesc       = desc("buzz_cluster_sent_bytes_total", "Bytes written to peer links.")
	queuedDesc     = desc("buzz_cluster_queued_bytes", "Bytes of events that wait for peer links.")
	lostDesc       = desc("buzz_cluster_dropped_total", "Events that a peer link's queue did not send.", "reason")
)

// Describe is part of prometheus.Collector.
func (n *Node) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(n, ch) }

// Collect is part of prometheus.Collector.
func (n *Node) Collect(ch chan<- prometheus.Metric) {
	var all []prometheus.Metric
	gauge := func(d *prometheus.Desc, value int64, labels ...string) {
		all = append(all, prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...))
	}
	counter := func(d *prometheus.Desc, value uint64, labels ...string) {
		all = append(all, prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...))
	}
	n.do(func(c *core) {
		for _, p := range proto.ByUrgency {
			counter(publishedDesc, c.published[p], p.String())
		}
		usage := c.store.Usage()
		for kind, bytes := range map[string]int64{"history": usage.History, "state": usage.State, "ids": usage.IDs, "topics": usage.Topics} {
			gauge(keptDesc, bytes, kind)
		}
		gauge(topicsDesc, int64(c.store.Len()))
		gauge(usersDesc, int64(c.routes.ownUsers))
		gauge(onlineDesc, int64(len(c.routes.first)))
		up, queued := 0, 0
		for p := range c.linked() {
			up, queued = up+1, queued+p.out.events.Bytes()
		}
		gauge(peersDesc, int64(up), "up")
		gauge(peersDesc, int64(len(c.peers)-up), "down")
		gauge(queuedDesc, int64(queued))
		gauge(partitionsDesc, int64(c.self.Held.count()))
		counter(movedDesc, c.counts.handedOver, "handover")
		counter(movedDesc, c.counts.takenOver, "takeover")
		counter(dropsDesc, c.counts.drops)
		counter(sentDesc, c.counts.sentBytes)
		q := &c.counts.queue
		for reason, n := range map[string][proto.Lanes]uint64{"coalesced": q.Coalesced, "shed": q.Shed, "expired": q.Expired, "deferred": q.Deferred} {
			counter(lostDesc, n[0]+n[1]+n[2], reason)
		}
	})
	for _, m := range all {
		ch <- m
	}
}
