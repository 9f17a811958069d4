package monitor

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Busiest is how many topics a census reports.
	Busiest = 20
	// maxCounted bounds a census. When it is full, its quieter half is forgotten.
	maxCounted = 4096
	// minWindow is the least time over which rates are taken.
	minWindow = 2 * time.Second
)

// TopicRate is a topic's traffic, by the second.
type TopicRate struct {
	Topic      string  `json:"topic"`
	Events     float64 `json:"events"`
	Bytes      float64 `json:"bytes"      doc:"Of the events, each counted once."`
	Deliveries float64 `json:"deliveries" doc:"Events times their subscriptions, before any are coalesced or shed."`
}

func busierFirst(a, b TopicRate) int {
	return cmp.Or(cmp.Compare(b.Events+b.Deliveries, a.Events+a.Deliveries), cmp.Compare(a.Topic, b.Topic))
}

func ranked(topics map[string]TopicRate) []TopicRate {
	return slices.SortedFunc(maps.Values(topics), busierFirst)
}

// Census finds a node's busiest topics. The zero value is not running.
type Census struct {
	running atomic.Bool

	mu           sync.Mutex
	counts       map[string]TopicRate
	since, until time.Time
	last         []TopicRate
}

// Running reports whether Count is wanted.
func (c *Census) Running() bool { return c.running.Load() }

// Count adds to a topic's traffic.
func (c *Census) Count(topic string, events, bytes, deliveries int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		return
	}
	n, known := c.counts[topic]
	if !known && len(c.counts) == maxCounted {
		for _, quiet := range ranked(c.counts)[maxCounted/2:] {
			delete(c.counts, quiet.Topic)
		}
	}
	c.counts[topic] = TopicRate{topic, n.Events + float64(events), n.Bytes + float64(bytes), n.Deliveries + float64(deliveries)}
}

// Read keeps the census going for another Lease, and returns the busiest topics
// of its last window. A census that has only just started has none.
func (c *Census) Read() []TopicRate {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.until = now.Add(Lease)
	if c.counts == nil {
		c.counts, c.since = map[string]TopicRate{}, now
		c.running.Store(true)
		time.AfterFunc(Lease, c.expire)
	}
	if window := now.Sub(c.since); window >= minWindow {
		all, seconds := ranked(c.counts), window.Seconds()
		c.last, c.since = nil, now
		for _, n := range all[:min(len(all), Busiest)] {
			c.last = append(c.last, TopicRate{n.Topic, n.Events / seconds, n.Bytes / seconds, n.Deliveries / seconds})
		}
		clear(c.counts)
	}
	return c.last
}

func (c *Census) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if left := time.Until(c.until); left > 0 {
		time.AfterFunc(left, c.expire)
		return
	}
	c.running.Store(false)
	c.counts, c.last = nil, nil
}

// MergeRates gives a cluster's busiest topics from those of its nodes. A topic's
// home sees all of its events, and each node makes its own deliveries.
func MergeRates(rates []TopicRate) []TopicRate {
	merged := map[string]TopicRate{}
	for _, r := range rates {
		n := merged[r.Topic]
		merged[r.Topic] = TopicRate{r.Topic, max(n.Events, r.Events), max(n.Bytes, r.Bytes), n.Deliveries + r.Deliveries}
	}
	return append([]TopicRate{}, ranked(merged)[:min(len(merged), Busiest)]...)
}
