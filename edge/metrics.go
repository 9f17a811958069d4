package edge

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

// stats are a shard's counters.
type stats struct {
	queue.Stats
	sent  [proto.Lanes]uint64
	gaps  [proto.Unreachable + 1]uint64
	bytes uint64

	delays [proto.Lanes]delays
}

// refusals counts refused operations and closed sessions by code.
type refusals struct {
	mu     sync.Mutex
	counts map[refusal]uint64
}

type refusal struct {
	code   proto.Code
	closed bool
}

func (r *refusals) count(err error) proto.Error      { return r.add(err, false) }
func (r *refusals) countClose(err error) proto.Error { return r.add(err, true) }

func (r *refusals) add(err error, closed bool) proto.Error {
	e := proto.AsError(err)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[refusal]uint64{}
	}
	r.counts[refusal{e.Code, closed}]++
	return *e
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("buzz_"+name, help, labels, nil)
}

var (
	sessionsDesc   = describe("sessions", "Open sessions.", "transport")
	openedDesc     = describe("sessions_opened_total", "Sessions that have begun.")
	maxDesc        = describe("max_sessions", "The most sessions that the node takes.")
	sentDesc       = describe("sent_total", "Events written to sessions.", "priority")
	sentBytesDesc  = describe("sent_bytes_total", "Bytes of frames written to sessions.")
	droppedDesc    = describe("dropped_total", "Events that left a session's queue unsent: coalesced, shed, expired, or deferred to be fetched from current state.", "reason", "priority")
	gapsDesc       = describe("gaps_total", "Gap notices written to sessions.", "reason")
	queuedDesc     = describe("queued_bytes", "Bytes that wait for sessions with a backlog.")
	lagDesc        = describe("lag_seconds", "How long events have lately waited for the CPU.")
	refusedDesc    = describe("refused_total", "Operations of sessions that were refused.", "code")
	closedDesc     = describe("closed_total", "Sessions that the node closed or turned away.", "code")
	handshakesDesc = describe("handshakes", "Handshakes in progress.")
	gateDesc       = describe("admission_total", "Connections refused before their handshake, or asked to prove their address.", "outcome")
)

// Describe is part of prometheus.Collector.
func (*Server) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		sessionsDesc, sentDesc, sentBytesDesc, droppedDesc, gapsDesc, queuedDesc, lagDesc, refusedDesc, closedDesc, handshakesDesc, gateDesc,
		openedDesc, maxDesc, delayDesc,
	} {
		ch <- d
	}
}

// Collect is part of prometheus.Collector.
func (srv *Server) Collect(ch chan<- prometheus.Metric) {
	counter := func(d *prometheus.Desc, v uint64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(v), labels...)
	}
	gauge := func(d *prometheus.Desc, v float64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, v, labels...)
	}
	total, queued := srv.totals()
	for _, p := range proto.ByUrgency {
		counter(sentDesc, total.sent[p], p.String())
		ch <- total.delays[p].metric(p)
		counter(droppedDesc, total.Coalesced[p], "coalesced", p.String())
		counter(droppedDesc, total.Shed[p], "shed", p.String())
		counter(droppedDesc, total.Expired[p], "expired", p.String())
		counter(droppedDesc, total.Deferred[p], "deferred", p.String())
	}
	for reason := proto.Shed; int(reason) < len(total.gaps); reason++ {
		counter(gapsDesc, total.gaps[reason], reason.String())
	}
	for t, name := range transportNames {
		gauge(sessionsDesc, float64(srv.sessions[t].Load()), name)
	}
	counter(openedDesc, srv.dealt.Load())
	gauge(maxDesc, float64(srv.config.MaxSessions))
	counter(sentBytesDesc, total.bytes)
	gauge(queuedDesc, float64(queued))
	gauge(lagDesc, srv.lag().Seconds())
	gauge(handshakesDesc, float64(srv.gate.inProgress.Load()))
	counter(gateDesc, srv.gate.refused.Load(), "refused")
	counter(gateDesc, srv.gate.validated.Load(), "validated")

	srv.refusals.mu.Lock()
	counts := maps.Clone(srv.refusals.counts)
	srv.refusals.mu.Unlock()
	for r, n := range counts {
		if r.closed {
			counter(closedDesc, n, string(r.code))
		} else {
			counter(refusedDesc, n, string(r.code))
		}
	}
}

// totals has each shard in turn add its own counters.
func (srv *Server) totals() (stats, int) {
	var total stats
	queued, done := 0, make(chan struct{}, 1)
	add := func(to, from []uint64) {
		for i, n := range from {
			to[i] += n
		}
	}
	for _, sh := range srv.shards {
		sh.post(func() {
			add(total.Coalesced[:], sh.stats.Coalesced[:])
			add(total.Shed[:], sh.stats.Shed[:])
			add(total.Expired[:], sh.stats.Expired[:])
			add(total.Deferred[:], sh.stats.Deferred[:])
			add(total.sent[:], sh.stats.sent[:])
			add(total.gaps[:], sh.stats.gaps[:])
			for p := range total.delays {
				total.delays[p].add(&sh.stats.delays[p])
			}
			total.bytes += sh.stats.bytes
			queued += sh.load.queuedBytes
			done <- struct{}{}
		})
		select {
		case <-done:
		case <-srv.ctx.Done():
			return stats{}, 0
		}
	}
	return total, queued
}
