// Package report turns measurements into Markdown tables and verdicts.
package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/buzz/buzz/bench/internal/stats"
)

// Result is what one scenario measured of one system.
type Result struct {
	Values map[string]float64
	// Series are values over time, for plots.
	Series map[string][]Point
	Notes  []string
	// LowerBound says that the load's core saturated, so the system may do better.
	LowerBound bool
	// Failure is why the measurement could not be finished.
	Failure string
}

// Point is a value Y at X seconds.
type Point struct{ X, Y float64 }

// Note adds a remark, unless the result has it already.
func (r *Result) Note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
}

// Middle merges the rounds of a measurement into the median of each value. A
// round that failed is left out with a note, unless half of them did.
func Middle(rounds []*Result) *Result {
	merged, values, failed := &Result{Values: map[string]float64{}}, map[string][]float64{}, 0
	for _, r := range rounds {
		if r.Failure != "" {
			if failed++; 2*failed >= len(rounds) {
				return r
			}
			merged.Note("a round failed: %s", r.Failure)
			continue
		}
		for key, value := range r.Values {
			values[key] = append(values[key], value)
		}
		for _, note := range r.Notes {
			merged.Note("%s", note)
		}
		merged.Series, merged.LowerBound = r.Series, merged.LowerBound || r.LowerBound
	}
	for key, all := range values {
		merged.Values[key] = stats.Median(all)
	}
	return merged
}

// Results are one scenario's results, by system.
type Results map[string]*Result

// Get is a system's value, or NaN if it was not measured.
func (rs Results) Get(system, key string) float64 {
	if r := rs[system]; r != nil {
		if value, ok := r.Values[key]; ok {
			return value
		}
	}
	return math.NaN()
}
