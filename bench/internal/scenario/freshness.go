package scenario

import (
	"time"

	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/stats"
)

// bytesBy is how much of a flow's payload had arrived by end.
func bytesBy(flow *load.Flow, log *load.Log, end time.Duration) (n int) {
	for _, a := range log.Of(flow) {
		if a.At <= end {
			n += flow.Size
		}
	}
	return n
}

// keysBehind counts the keys whose last arrival is not their last value among the accepted events.
func keysBehind(keys, accepted int, arrivals []load.Arrival) int {
	held := map[int]int{}
	for _, a := range arrivals {
		held[a.Seq%keys] = a.Seq
	}
	behind := min(keys, accepted)
	for _, seq := range held {
		if seq+keys >= accepted {
			behind--
		}
	}
	return behind
}

// longestInterval is the longest that any key went without an update, from the flow's start to end.
func longestInterval(flow *load.Flow, arrivals []load.Arrival, end time.Duration) (longest time.Duration) {
	updated := make([]time.Duration, flow.Keys)
	for _, a := range arrivals {
		at := min(a.At, end) - flow.Start
		longest = max(longest, at-updated[a.Seq%flow.Keys])
		updated[a.Seq%flow.Keys] = at
	}
	for _, at := range updated {
		longest = max(longest, end-flow.Start-at)
	}
	return longest
}

// staleness samples the mean age, in milliseconds, of the values that the client holds.
func staleness(flow *load.Flow, arrivals []load.Arrival, d time.Duration) (points []report.Point) {
	const step = 100 * time.Millisecond
	born := make([]time.Duration, flow.Keys)
	for t := step; t <= d; t += step {
		for ; len(arrivals) > 0 && arrivals[0].At <= flow.Start+t; arrivals = arrivals[1:] {
			born[arrivals[0].Seq%flow.Keys] = arrivals[0].Due - flow.Start
		}
		var total time.Duration
		for _, b := range born {
			total += t - b
		}
		points = append(points, report.Point{X: t.Seconds(), Y: stats.Millis(total) / float64(flow.Keys)})
	}
	return points
}
