package api

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/monitor"
)

// Monitor is what the API needs for an operator's calls.
type Monitor interface {
	// Stats and Trace ask every node.
	Stats(ctx context.Context) (Stats, error)
	Trace(ctx context.Context, user, cursor string) (Trace, error)
	// Qlog records this node's next QUIC connection from an address, or from any, until ctx ends.
	Qlog(ctx context.Context, from netip.Addr) ([]byte, error)
}

// Stats is a reading of the whole cluster.
type Stats struct {
	Nodes   []NodeStats         `json:"nodes"   nullable:"false"`
	Topics  []monitor.TopicRate `json:"topics"  nullable:"false" doc:"The busiest. They are counted only while this call is being repeated."`
	Reviews []heat.Backlog      `json:"reviews" nullable:"false" doc:"The boards that have items under review."`
}

// NodeStats is a node, and a reading of it unless it did not answer.
type NodeStats struct {
	Member
	Reading *Reading `json:"reading,omitempty"`
	Failure string   `json:"failure,omitempty"`
}

// Reading is some of a node's metrics at one time. The counters run from the node's start.
type Reading struct {
	Time         time.Time          `json:"time"`
	Started      time.Time          `json:"started"`
	Sessions     map[string]float64 `json:"sessions"  doc:"By transport."`
	ClusterUsers float64            `json:"cluster_users" doc:"Those with a session on any node, as far as this one knows."`
	Published    float64            `json:"published"`
	Sent         float64            `json:"sent"`
	Dropped      map[string]float64 `json:"dropped"   doc:"By reason."`
	Delivery     []Bucket           `json:"delivery"  doc:"The histogram buzz_delivery_seconds, for all priorities."`
	Writes       float64            `json:"writes"    doc:"The count of that histogram."`
	QueuedBytes  float64            `json:"queued_bytes"`
	LagSeconds   float64            `json:"lag_seconds"`
	MemoryBytes  float64            `json:"memory_bytes" doc:"What the Go runtime holds."`
	MemoryBudget float64            `json:"memory_budget"`
}

// Bucket counts what took no longer than Seconds.
type Bucket struct {
	Seconds float64 `json:"seconds"`
	Count   uint64  `json:"count"`
}

type qlogInput struct {
	From    string `query:"from" doc:"The client's IP address. The default is any."`
	Seconds int    `query:"seconds" default:"30" minimum:"1" maximum:"100" doc:"How long to wait and record for, in all."`
}

type qlogOutput struct {
	Type string `header:"Content-Type"`
	Body []byte
}

func (a *API) registerStats(to huma.API) {
	register(to, huma.Operation{
		OperationID: "stats", Method: http.MethodGet, Path: "/v1/stats", Summary: "Read every node's load, and the busiest topics",
	}, func(ctx context.Context, _ *struct{}) (*answer[Stats], error) {
		return answered(a.cfg.Monitor.Stats(ctx))
	})
	register(to, huma.Operation{
		OperationID: "qlog", Method: http.MethodGet, Path: "/debug/qlog", Summary: "Record this node's next QUIC connection as a qlog",
	}, a.qlog)
}

func (a *API) qlog(ctx context.Context, in *qlogInput) (*qlogOutput, error) {
	from, err := netip.ParseAddr(in.From)
	if err != nil && in.From != "" {
		return nil, invalid("from is %.60q, not an IP address", in.From)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(in.Seconds)*time.Second)
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	log, err := a.cfg.Monitor.Qlog(ctx, from)
	return &qlogOutput{"application/qlog+json-seq", log}, err
}
