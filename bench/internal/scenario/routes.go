package scenario

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/stats"
	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/proto"
)

// routes runs the cluster package in the load's process, over loopback, with no
// sessions: their handshakes would leave no core for 2,000 changes a second.
var routes = Scenario{
	Name: "routes", Group: "cluster", Systems: native, Run: runRoutes,
	Table: report.Table{
		Title: "Routes: five nodes, 200,000 users with 20-byte ids, and 2,000 changes a second",
		Columns: []report.Column{
			{Key: "p50", Title: "Visible everywhere, p50, ms"}, {Key: "p99", Title: "p99, ms"}, {Key: "bytes", Title: "Bytes a remote route"},
		},
		Targets: []report.Target{
			{Text: "visible everywhere at p99 ≤ 500 ms", For: native, Key: "p99", Is: report.AtMost, Limit: report.Fixed(500)},
			{Text: "at most 100 bytes a remote route", For: native, Key: "bytes", Is: report.AtMost, Limit: report.Fixed(100)},
		},
	},
}

// nobody is a node's subscribers when it has none.
type nobody struct{}

func (nobody) Deliver(*proto.Message)                 {}
func (nobody) Lose(*proto.Message, func(string) bool) {}
func (nobody) Backlogged() bool                       { return false }

func routedUser(i int) string { return fmt.Sprintf("user-%015d", i) }

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func runRoutes(ctx context.Context, c *cell.Cell) error {
	const size = 5
	users := cmp.Or(c.Sessions, 200_000)
	config := cluster.Config{Secrets: []string{rand.Text()}, Memory: 64 * mib, Log: slog.New(slog.DiscardHandler)}
	config.ClusterListen = "127.0.0.1:0"
	var nodes []*cluster.Node
	var before float64
	for i := range size {
		config.Name = fmt.Sprint(i)
		node := cluster.New(config)
		defer node.Close()
		if err := node.Start(nobody{}); err != nil {
			return err
		}
		if !rig.Await(ctx, 30*time.Second, node.Joined) {
			return errors.New("a node did not join")
		}
		if nodes = append(nodes, node); i == 0 {
			for user := range users {
				node.Arrive(routedUser(user), func() {})
			}
			config.Join, before = []string{node.Members()[0].Addr}, liveHeap()
		}
	}
	c.Values["bytes"] = (liveHeap() - before) / float64((size-1)*users)
	delays, err := churn(ctx, nodes, users, cmp.Or(c.Rate, 2000), cmp.Or(c.Duration, 4*time.Second))
	c.Values["p50"], c.Values["p99"] = delays.Millis(0.5), delays.Millis(0.99)
	return err
}

// churn has, by turns, a new user come to some node and an old one leave the
// first. It times each change from when it was due until every node shows it.
func churn(ctx context.Context, nodes []*cluster.Node, users int, rate float64, d time.Duration) (*stats.Histogram, error) {
	type change struct {
		user   string
		online bool
		due    time.Duration
	}
	var pending []change
	delays, start, total := new(stats.Histogram), rig.Now(), min(int(rate*d.Seconds()), 2*users)
	for made := 0; made < total || len(pending) > 0; {
		for ; made < total && float64(made) <= rate*(rig.Now()-start).Seconds(); made++ {
			next := change{routedUser(made / 2), made%2 == 0, start + time.Duration(float64(made)/rate*float64(time.Second))}
			if next.online {
				next.user = routedUser(users + made)
				nodes[made%len(nodes)].Arrive(next.user, func() {})
			} else {
				nodes[0].Depart(next.user)
			}
			pending = append(pending, next)
		}
		pending = slices.DeleteFunc(pending, func(ch change) bool {
			if slices.ContainsFunc(nodes, func(n *cluster.Node) bool { return len(n.Locate(ch.user)) > 0 != ch.online }) {
				return false
			}
			delays.Add(rig.Now() - ch.due)
			return true
		})
		if rig.Now()-start > d+10*time.Second {
			return delays, fmt.Errorf("%d changes never showed everywhere", len(pending))
		}
		if err := rig.Sleep(ctx, time.Millisecond); err != nil {
			return delays, err
		}
	}
	return delays, nil
}
