// Package stats holds the benchmarks' arithmetic. It does no I/O.
package stats

import (
	"slices"
	"time"

	"github.com/buzz/buzz/internal/traffic"
)

// Histogram counts durations.
type Histogram = traffic.Histogram

// Millis is d in milliseconds, with its fraction.
func Millis(d time.Duration) float64 { return traffic.Millis(d) }

// Median is the middle of values, which must not be empty.
func Median(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}
