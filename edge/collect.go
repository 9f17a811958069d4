package edge

import (
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	// minRunway is the least room for garbage that is worth collecting ahead of.
	minRunway = 32 << 20
	// maxCollectWait is well within a client's patience. A heap that takes longer
	// to collect also has more room for garbage meanwhile.
	maxCollectWait = 2 * time.Second
)

// collector collects garbage ahead of a crowd. Handshakes allocate so fast that
// during a collection the runtime would press every goroutine into helping with
// it, and established sessions would stall. With the crowd held back, it is done
// in idle time.
type collector struct{ running atomic.Bool }

// ahead runs a collection now if one is about to start anyway.
func (c *collector) ahead() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/goal:bytes"}}
	metrics.Read(samples)
	live, used, goal := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
	// The runtime starts no earlier than 70% of the way to its goal.
	if goal > live+minRunway && used > live+(goal-live)/10*6 {
		c.await(runtime.GC)
	}
}

// await starts collect, unless it is running already, and waits a while for it.
func (c *collector) await(collect func()) {
	if c.running.Swap(true) {
		return
	}
	done := make(chan struct{})
	go func() {
		collect()
		c.running.Store(false)
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(maxCollectWait):
	}
}
