package edge

import (
	"runtime"
	"runtime/metrics"
)

// minRunway is the least room for garbage that is worth collecting ahead of.
const minRunway = 32 << 20

// collectAhead runs a garbage collection now if one is about to start anyway,
// and waits for it. Handshakes allocate so fast that during a collection the
// runtime would press every goroutine into helping with it, and established
// sessions would stall. With the crowd held back, it is done in idle time.
func collectAhead() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/goal:bytes"}}
	metrics.Read(samples)
	live, used, goal := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
	// The runtime starts no earlier than 70% of the way to its goal.
	if goal > live+minRunway && used > live+(goal-live)/10*6 {
		runtime.GC()
	}
}
