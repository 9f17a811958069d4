package traffic

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestHistogramAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var h Histogram
		values := make([]time.Duration, 1+random.IntN(2000))
		for i := range values {
			values[i] = time.Duration(random.Int64() >> random.IntN(63))
			h.Add(values[i])
		}
		slices.Sort(values)
		if got := h.Count(); got != int64(len(values)) {
			t.Fatalf("counted %d of %d", got, len(values))
		}
		for _, q := range []float64{0.01, 0.5, 0.99, 1} {
			want := Millis(values[int(math.Ceil(q*float64(len(values))))-1])
			if got := h.Millis(q); got < want || got > want*1.008 {
				t.Fatalf("quantile %v is %v, want %v or up to 0.8%% more", q, got, want)
			}
		}
		limit := values[len(values)/2]
		least, _ := slices.BinarySearch(values, limit-limit/100)
		most, _ := slices.BinarySearch(values, limit+1)
		if got := int(h.Within(limit)); got < least || got > most {
			t.Fatalf("%d are within %v, want %d to %d", got, limit, least, most)
		}
	}
}

func TestHistogramExtremes(t *testing.T) {
	var h Histogram
	if got := h.Millis(0.99); !math.IsNaN(got) {
		t.Errorf("an empty histogram has a p99 of %v", got)
	}
	h.Add(-time.Second)
	h.Add(math.MaxInt64)
	if low, high := h.Millis(0), h.Millis(1); low != 0 || high != Millis(math.MaxInt64) {
		t.Errorf("the range is %v to %v", low, high)
	}
}
