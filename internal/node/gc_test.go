package node

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

func TestOnlyALargeHeapIsPacedByTheMemoryLimit(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	const large = 256 << 20
	p := &pacer{budget: 16 * large, large: large}
	check := func(wantPercent int, least, most int64) {
		t.Helper()
		runtime.GC()
		p.retune()
		percent, limit := int(readBytes("/gc/gogc:percent")), debug.SetMemoryLimit(-1)
		if percent != wantPercent || limit < least || limit > most {
			t.Errorf("GOGC is %d and the limit %d; want %d, and %d to %d", percent, limit, wantPercent, least, most)
		}
	}
	held := make([]byte, large)
	check(-1, 2*large, 4*large)
	p.budget = 3 * large / 2
	check(-1, p.budget, p.budget)
	runtime.KeepAlive(held)
	p.budget = 16 * large
	check(gcPercent, p.budget, p.budget)
}

func TestEachCollectionIsFollowedUp(t *testing.T) {
	followed := make(chan struct{}, 1)
	afterCollections(func() {
		select {
		case followed <- struct{}{}:
		default:
		}
	})
	for count, deadline := 0, time.Now().Add(time.Minute); count < 3; {
		runtime.GC()
		select {
		case <-followed:
			count++
		case <-time.After(10 * time.Millisecond):
			if time.Now().After(deadline) {
				t.Fatalf("only %d collections were", count)
			}
		}
	}
}
