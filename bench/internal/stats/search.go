package stats

import "math"

// Trial reports whether a system holds a rate.
type Trial func(rate float64) (bool, error)

// Search finds the highest rate that a system holds.
type Search struct {
	// Start is the first rate tried. No rate below Floor is tried.
	Start, Floor float64
	// Precision is how close, as a share of the rate, bisection gets.
	Precision float64
	// Probe is a short trial, and Confirm a long one.
	Probe, Confirm Trial
}

// Run returns the highest rate that passed Confirm, or 0.
func (s Search) Run() (float64, error) {
	low, high, err := s.bracket()
	if err != nil || low == 0 {
		return 0, err
	}
	for high/low > 1+s.Precision {
		mid := math.Sqrt(low * high)
		ok, err := s.probe(mid)
		if err != nil {
			return 0, err
		}
		if ok {
			low = mid
		} else {
			high = mid
		}
	}
	// Each step down is longer than the last, as confirming is slow.
	for step := s.Precision; low >= s.Floor; low, step = low/(1+step), step*1.5 {
		if ok, err := s.Confirm(low); err != nil {
			return 0, err
		} else if ok {
			return low, nil
		}
	}
	return 0, nil
}

// bracket doubles or halves the rate until low passes and high fails.
func (s Search) bracket() (low, high float64, err error) {
	for rate := s.Start; rate >= s.Floor && (low == 0 || high == 0); {
		ok, err := s.probe(rate)
		if err != nil {
			return 0, 0, err
		}
		if ok {
			low, rate = rate, rate*2
		} else {
			high, rate = rate, rate/2
		}
	}
	return low, high, nil
}

// probe gives a rate two chances. One stray pause fails a short trial, and
// nothing later would correct that, whereas Confirm corrects a lucky pass.
func (s Search) probe(rate float64) (bool, error) {
	if ok, err := s.Probe(rate); ok || err != nil {
		return ok, err
	}
	return s.Probe(rate)
}
