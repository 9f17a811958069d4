package scenario

import (
	"testing"
	"time"

	"github.com/buzz/buzz/bench/internal/load"
)

func arrival(seq, dueMillis, atMillis int) load.Arrival {
	stamp := load.Stamp{Seq: seq, Due: time.Duration(dueMillis) * time.Millisecond}
	return load.Arrival{Stamp: stamp, At: time.Duration(atMillis) * time.Millisecond}
}

func TestFreshness(t *testing.T) {
	flow := &load.Flow{Traffic: load.Traffic{Keys: 2}, Start: time.Second}
	arrivals := []load.Arrival{arrival(0, 1000, 1050), arrival(1, 1020, 1150), arrival(4, 1160, 1190)}
	// Key 1 is last updated at 150 ms.
	if got := longestInterval(flow, arrivals, 2*time.Second); got != 850*time.Millisecond {
		t.Errorf("the longest interval is %v, want 850ms", got)
	}
	// At 200 ms the values are 40 and 180 ms old.
	if got := staleness(flow, arrivals, 200*time.Millisecond); len(got) != 2 || got[0].Y != 100 || got[1].Y != 110 {
		t.Errorf("staleness is %v, want 100 and 110 ms", got)
	}
}

func TestKeysBehind(t *testing.T) {
	// Of 6 events on 3 keys, key 0 ends on its last, key 1 on an older one, and key 2 has none.
	arrivals := []load.Arrival{arrival(0, 0, 0), arrival(4, 0, 0), arrival(3, 0, 0), arrival(1, 0, 0)}
	if got := keysBehind(3, 6, arrivals); got != 2 {
		t.Errorf("%d keys are behind, want 2", got)
	}
}
