package edge

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestALongCollectionHoldsTheGateOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c collector
		start := time.Now()
		for range 3 {
			c.await(func() { time.Sleep(time.Minute) })
		}
		if held := time.Since(start); held != maxCollectWait {
			t.Errorf("the gate was held for %v", held)
		}
		time.Sleep(time.Minute)
	})
}
