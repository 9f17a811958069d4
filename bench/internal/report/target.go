package report

import "math"

// Relation is how a value must stand to its limit.
type Relation string

// The relations.
const (
	AtMost  Relation = "≤"
	Below   Relation = "<"
	AtLeast Relation = "≥"
	Above   Relation = ">"
)

func (r Relation) holds(value, limit float64) bool {
	switch r {
	case AtMost:
		return value <= limit
	case Below:
		return value < limit
	case AtLeast:
		return value >= limit
	default:
		return value > limit
	}
}

// Limit works out a system's limit for a key. It is NaN if a result that it needs is missing.
type Limit func(rs Results, system, key string) float64

// Fixed is a limit that depends on nothing.
func Fixed(limit float64) Limit { return func(Results, string, string) float64 { return limit } }

// Own is the same system's value for another key.
func Own(key string) Limit {
	return func(rs Results, system, _ string) float64 { return rs.Get(system, key) }
}

// Of is another system's value.
func Of(other string) Limit {
	return func(rs Results, _, key string) float64 { return rs.Get(other, key) }
}

// Best is the value that pick, math.Min or math.Max, prefers among other
// systems. It is NaN if one of them was not run or failed.
func Best(pick func(a, b float64) float64, others ...string) Limit {
	return func(rs Results, _, key string) float64 {
		best := rs.Get(others[0], key)
		for _, other := range others[1:] {
			best = pick(best, rs.Get(other, key))
		}
		return best
	}
}

// Times scales a limit.
func (l Limit) Times(factor float64) Limit {
	return func(rs Results, system, key string) float64 { return factor * l(rs, system, key) }
}

// Plus raises a limit.
func (l Limit) Plus(margin float64) Limit {
	return func(rs Results, system, key string) float64 { return margin + l(rs, system, key) }
}

// Or is the higher of two limits.
func (l Limit) Or(other Limit) Limit {
	return func(rs Results, system, key string) float64 { return max(l(rs, system, key), other(rs, system, key)) }
}

// Target is something that some systems must reach, or aim to.
type Target struct {
	Text  string
	Aim   bool
	For   []string
	Key   string
	Is    Relation
	Limit Limit
}

// Verdict says how a system did against a target.
type Verdict string

// The verdicts.
const (
	Met    Verdict = "met"
	Missed Verdict = "**missed**"
	// Unjudged means that the result to compare with is missing.
	Unjudged Verdict = "not judged"
)

// Judge gives the verdict for a system that was run. No measurement is a miss.
func (t Target) Judge(rs Results, system string) Verdict {
	value, limit := rs.Get(system, t.Key), t.Limit(rs, system, t.Key)
	switch {
	case math.IsNaN(value) || rs[system].Failure != "":
		return Missed
	case math.IsNaN(limit):
		return Unjudged
	case t.Is.holds(value, limit):
		return Met
	default:
		return Missed
	}
}
