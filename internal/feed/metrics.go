package feed

import "github.com/prometheus/client_golang/prometheus"

// Collectors are the feed's metrics.
func (f *Feed) Collectors() []prometheus.Collector {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	return []prometheus.Collector{
		gauge("buzz_feed_listeners", "Subscriptions to home timelines on this node.", func() float64 {
			return float64(f.live.count.Load())
		}),
		gauge("buzz_feed_backlog_records", "Journal records that have yet to be pushed to timelines.", func() float64 {
			fanned := f.known.progress().seq
			return float64(f.known.position().seq - fanned)
		}),
	}
}
