package traffic

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// subBits sets the precision: a bucket is at most 1/128 of its values wide.
const subBits = 7

// Histogram counts durations. The zero value is ready, and safe for concurrent use.
type Histogram struct {
	buckets [(64 - subBits) << subBits]atomic.Int64
}

// Add counts d, or zero if d is negative.
func (h *Histogram) Add(d time.Duration) {
	v := uint64(max(d, 0))
	shift := max(bits.Len64(v)-subBits-1, 0)
	h.buckets[shift<<subBits+int(v>>shift)].Add(1)
}

// top is the largest duration in bucket i.
func top(i int) time.Duration {
	shift := max(i>>subBits-1, 0)
	return time.Duration(i-shift<<subBits)<<shift | (1<<shift - 1)
}

// Count is the number of durations added.
func (h *Histogram) Count() int64 {
	var n int64
	for i := range h.buckets {
		n += h.buckets[i].Load()
	}
	return n
}

// Within counts the durations in the buckets that end at or below limit.
func (h *Histogram) Within(limit time.Duration) (n int64) {
	for i := 0; i < len(h.buckets) && top(i) <= limit; i++ {
		n += h.buckets[i].Load()
	}
	return n
}

// Millis is the q-quantile in milliseconds, rounded up to the top of its
// bucket, or NaN if nothing was added.
func (h *Histogram) Millis(q float64) float64 {
	rank := max(int64(math.Ceil(q*float64(h.Count()))), 1)
	for i := range h.buckets {
		if rank -= h.buckets[i].Load(); rank <= 0 {
			return Millis(top(i))
		}
	}
	return math.NaN()
}

// Millis is d in milliseconds, with its fraction.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
