package link

import (
	"testing"
	"time"
)

func TestPathKeepsOrderAndLosesItsShare(t *testing.T) {
	const delay, jitter, packets = 40 * time.Millisecond, 30 * time.Millisecond, 100_000
	p := newPath(delay, jitter, 0.01, 1)
	lost, least, most, last := 0, time.Hour, time.Duration(0), time.Duration(0)
	for i := range packets {
		now := time.Duration(i) * 20 * time.Millisecond
		at, ok := p.arrival(now)
		if !ok {
			lost++
			continue
		}
		if at < last {
			t.Fatalf("packet %d overtook the one before", i)
		}
		least, most, last = min(least, at-now), max(most, at-now), at
	}
	if lost < 900 || lost > 1100 {
		t.Errorf("lost %d of %d packets, want about 1%%", lost, packets)
	}
	if least.Round(time.Millisecond) != delay-jitter || most.Round(time.Millisecond) != delay+jitter {
		t.Errorf("delays run from %v to %v, want %v ± %v", least, most, delay, jitter)
	}
}
