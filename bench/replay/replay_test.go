package main

import (
	"math"
	"testing"
	"time"
)

func TestSpearman(t *testing.T) {
	for want, scores := range map[float64][]float64{1: {9, 5, 1}, -1: {1, 5, 9}, 0.5: {9, 1, 5}, 0: {2, 2, 2}, math.Sqrt(0.75): {9, 1, 1}} {
		if got := spearman(scores); math.Abs(got-want) > 1e-12 {
			t.Errorf("%v: %v, want %v", scores, got, want)
		}
	}
}

func TestReplayReportsAgreementAndSteps(t *testing.T) {
	start := time.Unix(1_800_000_000, 0)
	r, err := replay([]page{
		{start, []story{{"old", 10, 0}}},
		{start.Add(warmUp - time.Minute), []story{{"old", 20, 0}}},
		{start.Add(warmUp), []story{{"new", 30, 0}, {"old", 20, 0}, {"step", 900, 0}}},
	}, votes, 0)
	if want := (result{correlation: 1, stories: 2, held: 1, unknown: 1}); err != nil || r != want {
		t.Errorf("%+v, %v", r, err)
	}
}
