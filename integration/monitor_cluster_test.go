//go:build linux

package integration

import (
	"slices"
	"syscall"
	"testing"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/monitor"
)

func TestAnyNodeTracesAndReadsTheWholeCluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(planCluster(t, 3))
	a, b, c := nodes[0], nodes[1], nodes[2]
	through, turn := nodes, 0 // as behind a balancer
	tr := startTrace(t, "ann", func(path string, into *api.Trace) {
		turn++
		through[turn%len(through)].call("GET", path, nil, into)
	})
	eventually(t, "every node traces", func() bool { tr.poll(); return len(tr.Failures) == 0 })
	b.publish(object{"user": "ann", "data": 1})
	if step := tr.await(monitor.Offline, ""); step.Node != "b" {
		t.Errorf("the send was noted as %+v", step)
	}
	listenTo(t, c.connect("ann", client.Options{Transport: client.QUIC, Credentials: client.Fixed(c.credentials("ann", true))}), "news")
	cursor := a.publish(object{"topic": "news", "data": 2}).Cursor
	if step := tr.await(monitor.Sent, ""); step.Node != "c" || step.Cursor != cursor || len(tr.Sessions) != 1 {
		t.Errorf("the delivery of %s was noted as %+v, with sessions %+v", cursor, step, tr.Sessions)
	}

	var stats api.Stats
	eventually(t, "a sees c's deliveries", func() bool {
		b.publish(object{"topic": "news", "data": 3})
		stats = api.Stats{}
		a.call("GET", "/v1/stats", nil, &stats)
		return slices.ContainsFunc(stats.Topics, func(r monitor.TopicRate) bool { return r.Topic == "news" && r.Events > 0 && r.Deliveries > 0 }) &&
			!slices.ContainsFunc(stats.Nodes, func(n api.NodeStats) bool { return n.Reading == nil })
	})
	for _, n := range stats.Nodes {
		if r, serves := n.Reading, n.Name == "c"; (r.Sessions["quic"] == 1) != serves || (r.Sent > 0) != serves || (r.Writes > 0) != serves {
			t.Errorf("node %s reads %+v", n.Name, r)
		}
	}

	must(0, b.cmd.Process.Signal(syscall.SIGSTOP))
	through = nodes[:1]
	eventually(t, "the trace names the frozen node", func() bool {
		tr.poll()
		return slices.ContainsFunc(tr.Failures, func(f api.Failure) bool { return f.Node == "b" })
	})
	for len(tr.Sessions) == 0 && len(tr.Failures) > 1 { // c was slow too
		tr.poll()
	}
	if len(tr.Sessions) != 1 {
		t.Errorf("without b, the trace is %+v", tr.Trace)
	}
}
