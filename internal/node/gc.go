package node

import (
	"os"
	"runtime/debug"
)

const (
	gcPercent = 100
	// heapFloor is how far the heap may grow before it is worth collecting.
	heapFloor = 64 << 20
)

// ballast counts as live heap, which gives the floor. It is never touched, so
// it takes no memory, and holds no pointers, so it takes no time to mark.
var ballast []byte

// TuneRuntime fits the garbage collector to the node's budget, except where
// GOGC or GOMEMLIMIT say otherwise. It is for a process that is one node.
func (n *Node) TuneRuntime() {
	budget := int64(n.cfg.Memory)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
		ballast = make([]byte, min(heapFloor, budget/4)*100/(100+gcPercent))
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(budget + int64(len(ballast)))
	}
}
