package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/buzz/buzz/internal/traffic"
)

const barWidth = 40

// benchResult is what `buzz bench` prints. Latencies count from when an event was due.
type benchResult struct {
	Scheduled    int     `json:"scheduled"`
	Published    int     `json:"published"`
	Delivered    int     `json:"delivered"`
	Missing      int     `json:"missing"`
	OutOfTurn    int64   `json:"out_of_turn"`
	Gaps         int64   `json:"gaps"`
	Disconnected int64   `json:"disconnected"`
	Seconds      float64 `json:"seconds"`
	// Latency and Histogram are empty if nothing was delivered.
	Latency   map[string]float64 `json:"latency_ms,omitempty"`
	Histogram []bar              `json:"histogram,omitempty"`

	fault error
}

// bar counts the deliveries that took longer than the previous bar's.
type bar struct {
	UpTo  float64 `json:"up_to_ms"`
	Count int64   `json:"count"`
}

func newBenchResult(flow *traffic.Flow, tally *traffic.Tally, fleet *traffic.Fleet, took time.Duration) benchResult {
	r := benchResult{
		Scheduled: flow.Count, Published: flow.Accepted(), Delivered: tally.Delivered(), Missing: max(tally.Missing(), 0),
		OutOfTurn: tally.OutOfTurn.Load(), Gaps: fleet.Gaps.Load(), Disconnected: fleet.Dropped.Load(), Seconds: took.Seconds(),
	}
	if h := &tally.Latency; h.Count() > 0 {
		r.Latency = map[string]float64{"p50": h.Millis(0.5), "p90": h.Millis(0.9), "p99": h.Millis(0.99), "p99.9": h.Millis(0.999), "max": h.Millis(1)}
		r.Histogram = bars(h)
	}
	return r
}

// bars go 1, 2, 5, 10…, from the first that has a delivery to the last.
func bars(h *traffic.Histogram) (all []bar) {
	total, before := h.Count(), int64(0)
	for decade := 100 * time.Microsecond; before < total; decade *= 10 {
		for _, limit := range []time.Duration{decade, 2 * decade, 5 * decade} {
			if within := h.Within(limit); within > 0 && before < total {
				all, before = append(all, bar{traffic.Millis(limit), within - before}), within
			}
		}
	}
	return all
}

func millis(ms float64) string {
	if math.IsNaN(ms) {
		return "unknown"
	}
	return fmt.Sprintf("%.2f ms", ms)
}

func (r benchResult) print(to io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(to).Encode(r)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "Published  %d of %d events\n", r.Published, r.Scheduled)
	fmt.Fprintf(&out, "Delivered  %d in %.1f s, %.0f a second\n", r.Delivered, r.Seconds, float64(r.Delivered)/r.Seconds)
	fmt.Fprintf(&out, "Faults     %d missing, %d out of turn, %d gap notices, %d clients disconnected\n", r.Missing, r.OutOfTurn, r.Gaps, r.Disconnected)
	if r.Latency != nil {
		var parts []string
		for _, name := range []string{"p50", "p90", "p99", "p99.9", "max"} {
			parts = append(parts, name+" "+millis(r.Latency[name]))
		}
		fmt.Fprintf(&out, "Latency    %s\n\n", strings.Join(parts, ", "))
	}
	for _, b := range r.Histogram {
		share := float64(b.Count) / float64(r.Delivered)
		line := fmt.Sprintf("  up to %6g ms %10d %5.1f%% %s", b.UpTo, b.Count, 100*share, strings.Repeat("#", int(math.Ceil(share*barWidth))))
		fmt.Fprintln(&out, strings.TrimRight(line, " "))
	}
	_, err := io.WriteString(to, out.String())
	return err
}
