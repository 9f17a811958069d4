package webhook

import "github.com/prometheus/client_golang/prometheus"

var (
	heldDesc     = prometheus.NewDesc("buzz_webhooks_waiting", "Webhooks that wait to be sent or retried.", nil, nil)
	outcomesDesc = prometheus.NewDesc("buzz_webhooks_total", "Webhooks by outcome: delivered, failed at every attempt, or dropped from a full queue.", []string{"outcome"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Sender) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, ch) }

// Collect implements prometheus.Collector.
func (s *Sender) Collect(ch chan<- prometheus.Metric) {
	ch <- prometheus.MustNewConstMetric(heldDesc, prometheus.GaugeValue, float64(s.held.Load()))
	for outcome, n := range map[string]uint64{"delivered": s.delivered.Load(), "failed": s.failed.Load(), "dropped": s.dropped.Load()} {
		ch <- prometheus.MustNewConstMetric(outcomesDesc, prometheus.CounterValue, float64(n), outcome)
	}
}
