package load

import (
	"sync"
	"time"
)

// Arrival is one delivery.
type Arrival struct {
	Stamp
	At time.Duration
}

// Latency counts from the scheduled send time.
func (a Arrival) Latency() time.Duration { return a.At - a.Due }

// Log keeps every delivery, for scenarios with few.
type Log struct {
	mu     sync.Mutex
	byFlow map[uint16][]Arrival
}

// Record starts a log of a fleet's deliveries.
func Record(fleet *Fleet) *Log {
	l := &Log{byFlow: map[uint16][]Arrival{}}
	fleet.Observe(func(_ int, s Stamp, at time.Duration) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.byFlow[s.Flow] = append(l.byFlow[s.Flow], Arrival{s, at})
	})
	return l
}

// Of is a flow's deliveries so far, in the order that they came. It must not be changed.
func (l *Log) Of(flow *Flow) []Arrival {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byFlow[flow.ID]
}
