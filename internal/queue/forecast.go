package queue

import "time"

// forecastStep is the shortest time over which rates are measured.
const forecastStep = 20 * time.Millisecond

// forecast estimates arrival and drain rates during a backlog, when the drain
// rate is the link's and not merely the traffic's.
type forecast struct {
	arrived, drained int           // bytes since start
	start            time.Duration // of this step, or 0 before the first
	in, out          float64       // bytes a nanosecond, smoothed
	steps            int
}

// wait predicts how long an event that comes after horizon will have to wait,
// behind the bytes that wait now and those that will have come.
func (f *forecast) wait(now time.Duration, bytes int, horizon time.Duration) time.Duration {
	if elapsed := now - f.start; elapsed >= forecastStep || f.start == 0 {
		if f.start != 0 {
			f.steps++
			weight := 1 / float64(min(f.steps, 4))
			f.in += weight * (float64(f.arrived)/float64(elapsed) - f.in)
			f.out += weight * (float64(f.drained)/float64(elapsed) - f.out)
		}
		f.arrived, f.drained, f.start = 0, 0, now
	}
	if f.steps < 2 || f.out == 0 {
		return 0
	}
	return time.Duration(min((float64(bytes)+(f.in-f.out)*float64(horizon))/f.out, float64(horizon)))
}
