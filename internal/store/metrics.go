package store

import "github.com/prometheus/client_golang/prometheus"

var (
	upDesc       = prometheus.NewDesc("buzz_store_up", "Whether the store is answering and has room.", nil, nil)
	callsDesc    = prometheus.NewDesc("buzz_store_calls", "Calls to the store in progress.", nil, nil)
	answeredDesc = prometheus.NewDesc("buzz_store_round_trips_total", "Reads and groups of writes that the store has finished.", nil, nil)
	failedDesc   = prometheus.NewDesc("buzz_store_failures_total", "Calls to the store that failed or were refused.", nil, nil)
)

// Describe implements prometheus.Collector.
func (db *DB) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(db, ch) }

// Collect implements prometheus.Collector.
func (db *DB) Collect(ch chan<- prometheus.Metric) {
	up := 1.0
	if db.down.Load() || db.backend.stalled() != nil || db.backend.room() != nil {
		up = 0
	}
	ch <- prometheus.MustNewConstMetric(upDesc, prometheus.GaugeValue, up)
	ch <- prometheus.MustNewConstMetric(callsDesc, prometheus.GaugeValue, float64(db.calls.Load()))
	ch <- prometheus.MustNewConstMetric(answeredDesc, prometheus.CounterValue, float64(db.answered.Load()))
	ch <- prometheus.MustNewConstMetric(failedDesc, prometheus.CounterValue, float64(db.failed.Load()))
}
