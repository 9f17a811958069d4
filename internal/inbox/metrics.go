package inbox

import "github.com/prometheus/client_golang/prometheus"

// Collector is the inbox's metric.
func (s *Service) Collector() prometheus.Collector {
	opts := prometheus.GaugeOpts{Name: "buzz_inbox_waiting", Help: "Durable sends and other inbox calls that wait for the store."}
	return prometheus.NewGaugeFunc(opts, func() float64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return float64(s.backlog.jobs)
	})
}
