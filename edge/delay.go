package edge

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/proto"
)

// delayBounds are the upper bounds of the delay histogram's buckets, in microseconds.
var delayBounds = [...]uint64{100, 250, 500, 1e3, 2500, 5e3, 10e3, 25e3, 50e3, 100e3, 250e3, 500e3, 1e6, 2500e3, 5e6, 10e6}

var delayDesc = describe("delivery_seconds", "Time from an event's stamp until it is written to a session, for the first event of each write. Replay is left out.", "priority")

// delays is a histogram that one shard owns, so it needs no atomics.
type delays struct {
	counts [len(delayBounds) + 1]uint64
	micros uint64
}

// timeWrite records how long ago the first event of a write was stamped.
func (sh *shard) timeWrite(p proto.Priority, stamp uint64) {
	// sh.now is that of the step's start, and one step can write to every session.
	now := sh.now.Wall + uint64((sh.srv.mono() - sh.now.Mono).Microseconds())
	age, bucket := now-min(stamp, now), 0
	for bucket < len(delayBounds) && age > delayBounds[bucket] {
		bucket++
	}
	d := &sh.stats.delays[p]
	d.counts[bucket]++
	d.micros += age
}

func (d *delays) add(other *delays) {
	for i, n := range other.counts {
		d.counts[i] += n
	}
	d.micros += other.micros
}

func (d *delays) metric(p proto.Priority) prometheus.Metric {
	buckets, count := map[float64]uint64{}, uint64(0)
	for i, n := range d.counts {
		if count += n; i < len(delayBounds) {
			buckets[(time.Duration(delayBounds[i]) * time.Microsecond).Seconds()] = count
		}
	}
	return prometheus.MustNewConstHistogram(delayDesc, count, float64(d.micros)/1e6, buckets, p.String())
}
