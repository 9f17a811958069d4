package node

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	gcPercent = 100
	// heapFloor is how far the heap may grow before it is worth collecting.
	heapFloor = 64 << 20
	// A largeHeap takes seconds of a core to collect, and slows every session
	// meanwhile. Go would do that every two minutes, garbage or not, unless only
	// a memory limit is set. It is done after longestRest instead.
	largeHeap   = 1 << 30
	longestRest = time.Hour
)

// ballast counts as live heap, which gives the floor. It is never touched, so
// it takes no memory, and holds no pointers, so it takes no time to mark.
var ballast []byte

// TuneRuntime fits the garbage collector to the node's budget, except where
// GOGC or GOMEMLIMIT say otherwise. It is for a process that is one node.
func (n *Node) TuneRuntime() {
	budget := int64(n.cfg.Memory)
	ourPercent, ourLimit := os.Getenv("GOGC") == "", os.Getenv("GOMEMLIMIT") == ""
	if ourPercent {
		debug.SetGCPercent(gcPercent)
		ballast = make([]byte, min(heapFloor, budget/4)*100/(100+gcPercent))
	}
	if budget += int64(len(ballast)); ourLimit {
		debug.SetMemoryLimit(budget)
	}
	if ourPercent && ourLimit {
		afterCollections((&pacer{budget: budget, large: largeHeap}).retune)
	}
}

// afterCollections calls f after each collection, for as long as the process lasts.
func afterCollections(f func()) {
	runtime.AddCleanup(new(*byte), func(f func()) {
		f()
		afterCollections(f)
	}, f)
}

// pacer gives a large heap the same room to grow as a small one, but by the memory limit alone.
type pacer struct {
	budget, large int64
	rest          *time.Timer // set while the heap is large
}

func (p *pacer) retune() {
	live := readBytes("/gc/heap/live:bytes")
	if p.rest != nil {
		p.rest.Stop()
	}
	if live >= p.large {
		other := readBytes("/memory/classes/total:bytes") - readBytes("/memory/classes/heap/released:bytes") -
			readBytes("/memory/classes/heap/free:bytes") - readBytes("/memory/classes/heap/objects:bytes")
		debug.SetMemoryLimit(min(max(other, 0)+live+live*gcPercent/100, p.budget))
		debug.SetGCPercent(-1)
		p.rest = time.AfterFunc(longestRest, runtime.GC)
	} else if p.rest != nil {
		debug.SetGCPercent(gcPercent)
		debug.SetMemoryLimit(p.budget)
		p.rest = nil
	}
}

func readBytes(metric string) int64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
