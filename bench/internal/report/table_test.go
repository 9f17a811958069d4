package report

import (
	"math"
	"strings"
	"testing"
)

func rate(v float64) *Result { return &Result{Values: map[string]float64{"rate": v}} }

func TestVerdicts(t *testing.T) {
	target := Target{For: []string{"us"}, Key: "rate", Is: AtLeast, Limit: Best(math.Max, "a", "b").Times(2)}
	failed := rate(9)
	failed.Failure = "it crashed"
	for name, c := range map[string]struct {
		results Results
		want    Verdict
	}{
		"just enough":       {Results{"us": rate(4), "a": rate(1), "b": rate(2)}, Met},
		"not enough":        {Results{"us": rate(3.9), "a": rate(1), "b": rate(2)}, Missed},
		"a peer is missing": {Results{"us": rate(9), "a": rate(1)}, Unjudged},
		"not measured":      {Results{"us": {}, "a": rate(1), "b": rate(2)}, Missed},
		"failed":            {Results{"us": failed, "a": rate(1), "b": rate(2)}, Missed},
	} {
		text, missed := Table{Targets: []Target{target}}.Markdown([]string{"us"}, c.results)
		if !strings.HasSuffix(text, "| "+string(c.want)+" |\n") || (missed == 1) != (c.want == Missed) {
			t.Errorf("%s: want %s, got %d missed in\n%s", name, c.want, missed, text)
		}
	}
}

func TestRowShowsRatioAndDoubts(t *testing.T) {
	us := rate(1_002_000)
	us.LowerBound, us.Notes = true, []string{"a|b\nc"}
	table := Table{Columns: []Column{{Key: "rate", Against: "peer"}, {Key: "absent"}}}
	want := `| us | 1,002,000 (2.50×) | – | lower bound: the load's core saturated; a\|b c |` + "\n"
	if got := table.systemRow(Results{"us": us, "peer": rate(400_800)}, "us"); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestRoundsMergeIntoTheirMedian(t *testing.T) {
	failed := rate(100)
	failed.Failure = "it crashed"
	if got := Middle([]*Result{rate(9), rate(1), rate(2)}); got.Values["rate"] != 2 || len(got.Notes) != 0 {
		t.Errorf("three rounds gave %+v", got)
	}
	if got := Middle([]*Result{rate(1), failed, rate(2)}); got.Values["rate"] != 1.5 || got.Failure != "" || len(got.Notes) != 1 {
		t.Errorf("one failure in three gave %+v", got)
	}
	if got := Middle([]*Result{rate(1), failed}); got.Failure == "" {
		t.Errorf("one failure in two gave %+v", got)
	}
}
