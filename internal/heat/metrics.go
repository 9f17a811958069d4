package heat

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Backlog is the length of a board's review queue.
type Backlog struct {
	Board string `json:"board"`
	Items int    `json:"items"`
}

// Backlogs lists those of this node's boards that have items under review.
func (s *Service) Backlogs() (all []Backlog) {
	for _, h := range s.held() {
		// A board that is not serving will be listed by its next home.
		_ = h.with(func(b *Board, _ time.Time) error {
			if len(b.queue) > 0 {
				all = append(all, Backlog{h.name, len(b.queue)})
			}
			return nil
		})
	}
	return all
}

// Collectors are the boards' metrics.
func (s *Service) Collectors() []prometheus.Collector {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	return []prometheus.Collector{
		gauge("buzz_heat_bytes", "Estimated memory of this node's boards.", func() float64 { return float64(s.bytes.Load()) }),
		gauge("buzz_heat_reviews", "Items of this node's boards that wait for review.", func() (items float64) {
			for _, b := range s.Backlogs() {
				items += float64(b.Items)
			}
			return items
		}),
	}
}
