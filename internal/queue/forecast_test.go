package queue

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/buzz/buzz/proto"
)

// shapes give the offered load at a time, as a multiple of the link's rate.
var shapes = []struct {
	name string
	load func(time.Duration) float64
}{
	{"ramp", func(t time.Duration) float64 { return 3 * (t % (10 * time.Second)).Seconds() / 10 }},
	{"bursts", burst(500*time.Millisecond, 3*time.Second, 4)},
	{"blips", burst(50*time.Millisecond, time.Second, 3)},
}

func burst(length, period time.Duration, height float64) func(time.Duration) float64 {
	return func(t time.Duration) float64 {
		if t%period < length {
			return height
		}
		return 0.3
	}
}

// simulate offers keyed events of 200 bytes to a 1 Mbit/s link for a virtual
// minute. It gives the ages of events as they leave, and the share coalesced.
func simulate(fixed bool, keys int, load func(time.Duration) float64) (mean, p99 time.Duration, coalesced float64) {
	const bytesPerMs, eventBytes = 125.0, 200
	limits := defaults()
	limits.FixedThresholds = fixed
	r := newRig(limits)
	var ages []time.Duration
	var owed, room float64
	offered := 0
	for t := time.Duration(0); t < time.Minute; t += time.Millisecond {
		r.wait(time.Millisecond)
		for owed += load(t) * bytesPerMs; owed >= eventBytes; owed -= eventBytes {
			r.push(1, r.message("t", strconv.Itoa(offered%keys), proto.Normal, eventBytes))
			offered++
		}
		if room = min(room+bytesPerMs, 1200); room > 0 {
			for _, o := range r.pop(proto.Normal, int(room)) {
				room -= eventBytes
				ages = append(ages, time.Duration(r.now.Wall-min(o.m.N, r.now.Wall))*time.Microsecond)
				mean += ages[len(ages)-1]
			}
		}
		if t%(50*time.Millisecond) == 0 && !r.Empty() {
			r.tend(Strain{})
		}
	}
	slices.Sort(ages)
	return mean / time.Duration(len(ages)), ages[len(ages)*99/100], float64(r.counts.Coalesced[proto.Normal]) / float64(offered)
}

func BenchmarkForecast(b *testing.B) {
	for _, shape := range shapes {
		for _, keys := range []int{20, 200} {
			for _, mode := range []string{"fixed", "forecast"} {
				b.Run(fmt.Sprintf("%s/keys=%d/%s", shape.name, keys, mode), func(b *testing.B) {
					mean, p99, coalesced := simulate(mode == "fixed", keys, shape.load)
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(float64(mean.Milliseconds()), "mean-ms")
					b.ReportMetric(float64(p99.Milliseconds()), "p99-ms")
					b.ReportMetric(100*coalesced, "%coalesced")
				})
			}
		}
	}
}

func TestForecastKeepsBurstsFresher(t *testing.T) {
	fixed, _, _ := simulate(true, 20, shapes[1].load)
	forecast, _, _ := simulate(false, 20, shapes[1].load)
	if forecast >= fixed {
		t.Errorf("mean age is %v with the forecast and %v without", forecast, fixed)
	}
}

func TestForecastLeavesALinkThatKeepsUpAlone(t *testing.T) {
	if _, _, coalesced := simulate(false, 20, func(time.Duration) float64 { return 0.95 }); coalesced != 0 {
		t.Errorf("coalesced %.1f%%", 100*coalesced)
	}
}
