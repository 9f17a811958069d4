package cluster

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/proto"
)

var (
	publishedDesc = prometheus.NewDesc("buzz_published_total", "Events that this node stamped.", []string{"priority"}, nil)
	topicsDesc    = prometheus.NewDesc("buzz_topics", "Topics that this node keeps.", nil, nil)
	keptDesc      = prometheus.NewDesc("buzz_topic_bytes", "Estimated memory of the topics that this node keeps.", []string{"kind"}, nil)
	usersDesc     = prometheus.NewDesc("buzz_users", "Users with a session on this node.", nil, nil)
)

// Describe is part of prometheus.Collector.
func (n *Node) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(n, ch) }

// Collect is part of prometheus.Collector.
func (n *Node) Collect(ch chan<- prometheus.Metric) {
	n.mu.Lock()
	published, topics, usage, users := n.published, n.store.Len(), n.store.Usage(), len(n.users)
	n.mu.Unlock()

	for _, p := range proto.ByUrgency {
		ch <- prometheus.MustNewConstMetric(publishedDesc, prometheus.CounterValue, float64(published[p]), p.String())
	}
	ch <- prometheus.MustNewConstMetric(topicsDesc, prometheus.GaugeValue, float64(topics))
	ch <- prometheus.MustNewConstMetric(usersDesc, prometheus.GaugeValue, float64(users))
	for kind, bytes := range map[string]int64{"history": usage.History, "state": usage.State, "ids": usage.IDs, "topics": usage.Topics} {
		ch <- prometheus.MustNewConstMetric(keptDesc, prometheus.GaugeValue, float64(bytes), kind)
	}
}
