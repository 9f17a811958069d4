package stats

import (
	"errors"
	"testing"
)

func TestMedian(t *testing.T) {
	if odd, even := Median([]float64{9, 1, 2}), Median([]float64{9, 1, 2, 4}); odd != 2 || even != 3 {
		t.Errorf("got %v and %v, want 2 and 3", odd, even)
	}
}

func upTo(limit float64) Trial {
	return func(rate float64) (bool, error) { return rate <= limit, nil }
}

func TestSearch(t *testing.T) {
	paused := false
	pausesOnce := func(rate float64) (bool, error) {
		if rate == 200 && !paused {
			paused = true
			return false, nil
		}
		return rate <= 700, nil
	}
	for name, c := range map[string]struct {
		probe, confirm Trial
		least, most    float64
	}{
		"far above the start":    {upTo(5000), upTo(5000), 5000 / 1.05, 5000},
		"below the start":        {upTo(30), upTo(30), 30 / 1.05, 30},
		"below the floor":        {upTo(5), upTo(5), 0, 0},
		"only holds for a while": {upTo(1000), upTo(800), 700, 800},
		"never confirmed":        {upTo(1000), upTo(0), 0, 0},
		"a stray pause":          {pausesOnce, upTo(700), 700 / 1.05, 700},
	} {
		got, err := Search{Start: 100, Floor: 10, Precision: 0.05, Probe: c.probe, Confirm: c.confirm}.Run()
		if err != nil || got < c.least || got > c.most {
			t.Errorf("%s: got %v, %v; want %v to %v", name, got, err, c.least, c.most)
		}
	}
}

func TestSearchStopsAtAnError(t *testing.T) {
	broken := errors.New("the server is gone")
	for failAt, trials := 1, 0; failAt <= 9; failAt, trials = failAt+1, 0 {
		trial := func(rate float64) (bool, error) {
			if trials++; trials == failAt {
				return false, broken
			}
			return rate <= 300, nil
		}
		got, err := Search{Start: 100, Floor: 10, Precision: 0.05, Probe: trial, Confirm: trial}.Run()
		if got != 0 || !errors.Is(err, broken) || trials != failAt {
			t.Errorf("failing trial %d: got %v, %v after %d trials", failAt, got, err, trials)
		}
	}
}
