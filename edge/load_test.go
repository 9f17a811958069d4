package edge

import (
	"testing"
	"time"

	"github.com/buzz/buzz/proto"
)

func TestOnlyASustainedFloodOfKeyedLowEventsIsRationed(t *testing.T) {
	sh := new(shard)
	l := &sh.load
	windows := func(count int, lag time.Duration, lowKeyed int, coalesced uint64, want bool, what string) {
		t.Helper()
		for range count {
			l.longest, l.bytes, l.lowKeyed = lag, 1000, lowKeyed
			sh.stats.Coalesced[proto.Low] += coalesced
			l.ration(sh)
		}
		if l.rationing != want {
			t.Errorf("%s: rationing is %v", what, l.rationing)
		}
	}
	windows(10, time.Second, 100, 0, false, "lag from other events")
	windows(rationAfter-1, rationLag, 1000, 0, false, "a short flood")
	windows(10, 0, 1000, 0, false, "a flood with no lag")
	windows(rationAfter, rationLag, 1000, 0, true, "a long flood")
	windows(10, 0, 1000, 50, true, "the same flood, once rationing has cured the lag")
	windows(rationAfter, 0, 1000, 0, false, "traffic that fits its ration")
}
