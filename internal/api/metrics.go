package api

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// otherCall labels the requests that reach no call. Their paths and methods are anybody's choice.
const otherCall = "other"

// meters count the API's calls by their route's pattern, which holds no id.
type meters struct {
	calls   *prometheus.CounterVec
	seconds *prometheus.HistogramVec
}

func newMeters() meters {
	return meters{
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "buzz_api_calls_total", Help: "Calls of the HTTP API that have ended.",
		}, []string{"call", "status"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "buzz_api_seconds", Help: "Time that calls of the HTTP API took. Streams and profiles are left out.",
			Buckets: []float64{.00025, .001, .0025, .01, .025, .1, .25, 1, 5},
		}, []string{"call"}),
	}
}

// Collectors are the API's metrics.
func (a *API) Collectors() []prometheus.Collector {
	return []prometheus.Collector{a.meters.calls, a.meters.seconds}
}

func (m meters) record(pattern string, status int, took time.Duration) {
	// For some redirects, ServeMux gives the request's own path as the pattern.
	if len(pattern) <= len("/") || status/100 == 3 {
		pattern = otherCall
	}
	m.calls.WithLabelValues(pattern, statusLabel(cmp.Or(status, http.StatusOK))).Inc()
	if status != http.StatusSwitchingProtocols && !strings.HasPrefix(pattern, "GET /debug/") {
		m.seconds.WithLabelValues(pattern).Observe(took.Seconds())
	}
}

func statusLabel(status int) string {
	if status == http.StatusOK {
		return "200" // with no allocation
	}
	return strconv.Itoa(status)
}

// statusWriter remembers an answer's status, which stays 0 for a plain 200.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap lets handlers hijack the connection, and set its deadlines.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
