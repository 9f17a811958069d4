package monitor

import (
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/proto"
)

func TestATraceLastsWhileItIsAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			traces Traces
			ends   atomic.Int32
		)
		renew := func(user string) (*Trace, error) { return traces.Renew(user, func() { ends.Add(1) }) }
		first, _ := renew("0")
		for i := 1; i < MaxTraces; i++ {
			if _, err := renew(strconv.Itoa(i)); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := renew("one more"); err == nil || proto.AsError(err).Code != proto.CodeLimit {
			t.Errorf("one trace too many: %v", err)
		}
		time.Sleep(Lease - time.Second)
		_, _ = renew("0")
		time.Sleep(Lease - time.Second)
		if traces.Of("0") != first || traces.Of("1") != nil || ends.Load() != MaxTraces-1 {
			t.Errorf("%d traces ended, and only the renewed one should be left", ends.Load())
		}
		time.Sleep(2 * time.Second)
		if traces.byUser.Load() != nil || ends.Load() != MaxTraces {
			t.Error("something is left of the traces")
		}
		if second, _ := renew("0"); !second.Read(first.Read(0).Next).Interrupted {
			t.Error("a reader is not told that its trace had ended")
		}
	})
}

func TestASlowReaderIsToldWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trace, _ := new(Traces).Renew("ann", func() {})
		from, added := trace.Read(0).Next, 0
		for _, burst := range []int{0, 3, keptSteps, keptSteps + 7, 1} {
			for range burst {
				trace.Add(Step{Key: strconv.Itoa(added)})
				added++
			}
			page := trace.Read(from)
			if from = page.Next; len(page.Steps) != min(burst, keptSteps) || len(page.Steps)+int(page.Missed) != burst || page.Interrupted {
				t.Fatalf("of %d steps, %d were read and %d missed", burst, len(page.Steps), page.Missed)
			}
			for i, step := range page.Steps {
				if step.Key != strconv.Itoa(added-len(page.Steps)+i) {
					t.Fatalf("after %d steps, number %d of the page is %s", added, i, step.Key)
				}
			}
		}
	})
}

func TestACensusFindsBusyTopicsAmongMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var census Census
		census.Read()
		for i := range 5 * maxCounted {
			census.Count(strconv.Itoa(i), 1, 10, 1)
			if i%1024 == 0 {
				census.Count("busy", 1, 10, 50)
			}
		}
		if len(census.counts) > maxCounted {
			t.Errorf("it holds %d topics", len(census.counts))
		}
		time.Sleep(4 * time.Second)
		if got := census.Read(); len(got) != Busiest || got[0] != (TopicRate{"busy", 5, 50, 250}) {
			t.Errorf("the busiest are %v", got)
		}
		if time.Sleep(Lease + time.Second); census.Running() {
			t.Error("it runs with nobody reading")
		}
	})
}

func TestMergedRatesCountAnEventOnce(t *testing.T) {
	got := MergeRates([]TopicRate{{"a", 5, 50, 0}, {"b", 9, 90, 1}, {"a", 5, 50, 20}, {"a", 4, 40, 10}})
	if want := []TopicRate{{"a", 5, 50, 30}, {"b", 9, 90, 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
