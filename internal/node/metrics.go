package node

import (
	"runtime/metrics"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/buzz/buzz/internal/api"
)

// register adds all of the node's metrics to a registry.
func (n *Node) register(r *prometheus.Registry) {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	r.MustRegister(
		n.edge, n.homes, n.inbox.Collector(),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		gauge("buzz_memory_budget_bytes", "The node's memory budget.", func() float64 { return float64(n.cfg.Memory) }),
		gauge("buzz_certificate_expiry_timestamp_seconds", "When the certificate that clients see expires, or 0 if there is none yet.", n.certificateExpiry),
	)
	r.MustRegister(n.collectors...)
	r.MustRegister(n.boards.Collectors()...)
	r.MustRegister(n.api.Collectors()...)
}

func (n *Node) certificateExpiry() float64 {
	cert, err := n.identity.clients.Certificate()
	if err != nil || cert.Leaf == nil {
		return 0
	}
	return float64(cert.Leaf.NotAfter.Unix())
}

// read takes the console's figures from the metrics, so that the two agree.
func (w *watcher) read() (*api.Reading, error) {
	families, err := w.live.Gather()
	r := &api.Reading{
		Time: time.Now().UTC(), Started: w.started, MemoryBytes: heldMemory(), MemoryBudget: float64(w.n.cfg.Memory),
		Sessions: map[string]float64{}, Dropped: map[string]float64{},
	}
	sums := map[string]*float64{
		"buzz_cluster_users": &r.ClusterUsers, "buzz_published_total": &r.Published, "buzz_sent_total": &r.Sent,
		"buzz_queued_bytes": &r.QueuedBytes, "buzz_lag_seconds": &r.LagSeconds,
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			value, labels := series.GetGauge().GetValue()+series.GetCounter().GetValue(), map[string]string{}
			for _, label := range series.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			switch name := family.GetName(); {
			case sums[name] != nil:
				*sums[name] += value
			case name == "buzz_sessions":
				r.Sessions[labels["transport"]] += value
			case name == "buzz_dropped_total":
				r.Dropped[labels["reason"]] += value
			case name == "buzz_delivery_seconds":
				r.Writes += float64(series.GetHistogram().GetSampleCount())
				for i, bucket := range series.GetHistogram().GetBucket() {
					if i == len(r.Delivery) {
						r.Delivery = append(r.Delivery, api.Bucket{Seconds: bucket.GetUpperBound()})
					}
					r.Delivery[i].Count += bucket.GetCumulativeCount()
				}
			}
		}
	}
	return r, err
}

// heldMemory is what the runtime's memory limit applies to.
func heldMemory() float64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return float64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
