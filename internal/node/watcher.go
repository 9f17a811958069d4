package node

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/proto"
)

const (
	statsHandler = "stats"
	traceHandler = "trace"
	// watchPatience is how long one silent node may hold up an operator's view of the others.
	watchPatience = 2 * time.Second
)

// watcher answers an operator's calls, by asking every node's watcher. It keeps
// nothing for a caller, so each call may go to a different node.
type watcher struct {
	n       *Node
	started time.Time
	traces  monitor.Traces
	live    *prometheus.Registry // the metrics that a reading needs
}

// join comes before the homes start.
func (w *watcher) join(n *Node) {
	w.n, w.started, w.live = n, time.Now().UTC(), prometheus.NewRegistry()
	w.live.MustRegister(n.edge, n.homes)
	n.homes.Handle(statsHandler, w.ownStats)
	n.homes.Handle(traceHandler, w.ownTrace)
}

// gather asks every node, and returns the answers and the errors by node.
func gather[T any](ctx context.Context, n *Node, handler string, req any) (map[string]T, map[string]error, error) {
	data, _ := json.Marshal(req) // strings and integers
	answers, err := n.homes.Gather(ctx, handler, data, watchPatience)
	parts, failures := map[string]T{}, map[string]error{}
	for _, answer := range answers {
		var part T
		if err := cmp.Or(answer.Err, json.Unmarshal(answer.Data, &part)); err != nil {
			failures[answer.Node] = err
		} else {
			parts[answer.Node] = part
		}
	}
	return parts, failures, err
}

type statsPart struct {
	Reading *api.Reading
	Topics  []monitor.TopicRate
	Reviews []heat.Backlog
}

func (w *watcher) ownStats(context.Context, string, []byte) ([]byte, error) {
	reading, err := w.read()
	if err != nil {
		return nil, err
	}
	return json.Marshal(statsPart{reading, w.n.edge.Busiest(), w.n.boards.Backlogs()})
}

func (w *watcher) Stats(ctx context.Context) (api.Stats, error) {
	parts, failures, err := gather[statsPart](ctx, w.n, statsHandler, nil)
	stats := api.Stats{Reviews: []heat.Backlog{}}
	for _, member := range w.n.members() {
		part := parts[member.Name]
		node := api.NodeStats{Member: member, Reading: part.Reading}
		if err := failures[member.Name]; err != nil {
			node.Failure = proto.AsError(err).Message
		}
		stats.Nodes = append(stats.Nodes, node)
		stats.Topics, stats.Reviews = append(stats.Topics, part.Topics...), append(stats.Reviews, part.Reviews...)
	}
	stats.Topics = monitor.MergeRates(stats.Topics)
	slices.SortFunc(stats.Reviews, func(a, b heat.Backlog) int { return cmp.Compare(a.Board, b.Board) })
	return stats, err
}

type traceRequest struct {
	User string
	// From is the position in each node's trace. It is what a cursor holds.
	From map[string]uint64
}

type tracePart struct {
	monitor.Page
	Sessions []monitor.Session
}

func (w *watcher) ownTrace(_ context.Context, _ string, data []byte) ([]byte, error) {
	var req traceRequest
	if err := json.Unmarshal(data, &req); err != nil {
		return nil, err
	}
	t, err := w.traces.Renew(req.User, func() { w.n.edge.Retrace(req.User) })
	if err != nil {
		return nil, err
	}
	sessions := w.n.edge.Retrace(req.User)
	return json.Marshal(tracePart{t.Read(req.From[w.n.cfg.Node]), sessions})
}

func (w *watcher) Trace(ctx context.Context, user, cursor string) (api.Trace, error) {
	req := traceRequest{User: user}
	if text, err := base64.RawURLEncoding.DecodeString(cursor); cursor != "" && (err != nil || json.Unmarshal(text, &req.From) != nil) {
		return api.Trace{}, proto.Errorf(proto.CodeInvalid, "the cursor is not the next of a trace")
	}
	parts, failures, err := gather[tracePart](ctx, w.n, traceHandler, req)
	if len(parts) == 0 {
		return api.Trace{}, cmp.Or(err, failures[w.n.cfg.Node])
	}
	trace, next := api.Trace{Steps: []monitor.Step{}, Sessions: []monitor.Session{}}, map[string]uint64{}
	for node, part := range parts {
		for _, step := range part.Steps {
			step.Node = node
			trace.Steps = append(trace.Steps, step)
		}
		trace.Sessions, next[node] = append(trace.Sessions, part.Sessions...), part.Next
		trace.Missed, trace.Interrupted = trace.Missed+part.Missed, trace.Interrupted || part.Interrupted
	}
	for node, err := range failures {
		trace.Failures, next[node] = append(trace.Failures, api.Failure{Node: node, Detail: proto.AsError(err).Message}), req.From[node]
	}
	slices.SortStableFunc(trace.Steps, func(a, b monitor.Step) int { return a.Time.Compare(b.Time) })
	slices.SortFunc(trace.Sessions, func(a, b monitor.Session) int { return cmp.Compare(a.ID, b.ID) })
	text, _ := json.Marshal(next) // strings and integers
	trace.Next = base64.RawURLEncoding.EncodeToString(text)
	return trace, nil
}

func (w *watcher) Qlog(ctx context.Context, from netip.Addr) ([]byte, error) {
	return w.n.edge.Qlog(ctx, from)
}
