package scenario

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/load"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

var hop = Scenario{
	Name: "hop", Group: "cluster", Systems: native, Run: runHop,
	Table: report.Table{
		Title: "A lone event in a cluster of three: the median, by how many links it crosses",
		Columns: []report.Column{
			{Key: "hops0", Title: "None, ms"}, {Key: "hops1", Title: "One, ms"}, {Key: "hops2", Title: "Two, ms"},
		},
		Targets: []report.Target{{
			Text: "crossing nodes adds at most 1 ms", For: native, Key: "hops2", Is: report.AtMost, Limit: report.Own("hops0").Plus(1),
		}},
	},
}

var spread = Scenario{
	Name: "spread", Group: "cluster", Run: runSpread,
	Systems: []string{system.Buzz, system.BuzzWT, system.CentrifugoWT, system.EngineBatched},
	Table: report.Table{
		Title: "Broadcast across two nodes: 200 subscribers on one, the publisher on the other, 100,000 deliveries/s",
		Columns: []report.Column{
			{Key: "cpu", Title: "CPU a delivery of both nodes and Redis, µs", Against: system.CentrifugoWT},
			{Key: "p50", Title: "p50, ms"}, {Key: "p99", Title: "p99, ms"},
		},
		Targets: []report.Target{{
			Text: "half the CPU of Centrifugo's WebTransport with Redis", For: overQUIC,
			Key: "cpu", Is: report.AtMost, Limit: report.Of(system.CentrifugoWT).Times(0.5),
		}},
	},
}

func freeAddr(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// startBuzzCluster starts nodes that share the server's core. It returns a topic
// whose home is the first.
func startBuzzCluster(ctx context.Context, c *cell.Cell, size int) (nodes []*system.Server, topic string, err error) {
	secret, seed := rand.Text()+rand.Text(), ""
	for i := range size {
		addr, err := freeAddr(ctx)
		if err != nil {
			return nil, "", err
		}
		seed = cmp.Or(seed, addr)
		node, err := c.Start(ctx, system.Site{BuzzEnv: []string{
			"BUZZ_CLUSTER_SECRET=" + secret, "BUZZ_CLUSTER_LISTEN=" + addr, "BUZZ_JOIN=" + seed, "BUZZ_NODE=" + strconv.Itoa(i),
		}})
		if err != nil {
			return nil, "", err
		}
		nodes = append(nodes, node)
	}
	if err := rig.Sleep(ctx, time.Second); err != nil { // for the handovers
		return nil, "", err
	}
	topic, err = homedAt(ctx, nodes[0])
	return nodes, topic, err
}

// homedAt finds a topic that node stamps: a topic's cursor names the node that
// answers, and an event's the node that stamped it.
func homedAt(ctx context.Context, node *system.Server) (string, error) {
	for i := range 100 {
		topic := "t" + strconv.Itoa(i)
		var cursors [2]struct{ Cursor string }
		state, errState := node.Get(ctx, "/v1/topics/"+topic)
		receipt, errPublish := node.Post(ctx, "/v1/publish", fmt.Appendf(nil, `{"topic":%q,"data":0}`, topic))
		if err := cmp.Or(errState, errPublish, json.Unmarshal(state, &cursors[0]), json.Unmarshal(receipt, &cursors[1])); err != nil {
			return "", err
		}
		asked, _, _ := strings.Cut(cursors[0].Cursor, "-")
		if strings.HasPrefix(cursors[1].Cursor, asked+"-") {
			return topic, nil
		}
	}
	return "", errors.New("the node is home to no topic")
}

// across is a stage whose audience is on one node and whose publisher is on another.
func across(ctx context.Context, c *cell.Cell, from, to *system.Server, audience load.Audience) (load.Stage, error) {
	stage, err := c.Fill(ctx, to, audience)
	if err == nil {
		stage.Publisher, err = from.System.Publisher(ctx, from.Site, system.Fastest)
	}
	return stage, err
}

func runHop(ctx context.Context, c *cell.Cell) error {
	nodes, topic, err := startBuzzCluster(ctx, c, 3)
	if err != nil {
		return err
	}
	traffic := load.Traffic{Topic: topic, Size: eventSize, Rate: cmp.Or(c.Rate, 47)}
	for hops, ends := range [][2]int{{0, 0}, {0, 1}, {2, 1}} {
		stage, err := across(ctx, c, nodes[ends[0]], nodes[ends[1]], listeners(1, topic))
		if err != nil {
			return err
		}
		key := "hops" + strconv.Itoa(hops)
		outcome, err := c.Measure(ctx, stage, key, traffic, cmp.Or(c.Duration, 2*time.Second))
		if err := cmp.Or(err, stage.Fleet.Disconnect(ctx)); err != nil {
			return err
		}
		c.Values[key] = outcome.Latency.Millis(0.5)
	}
	return nil
}

// startEngineCluster starts Redis and two nodes, all on the server's core.
func startEngineCluster(ctx context.Context, c *cell.Cell) (nodes []*system.Server, redis *rig.Process, err error) {
	addr, err := freeAddr(ctx)
	if err != nil {
		return nil, nil, err
	}
	host, port, _ := net.SplitHostPort(addr)
	cmd := rig.Pinned(ctx, c.ServerCore, "redis-server", "--bind", host, "--port", port, "--save", "", "--dir", c.Dir)
	if redis, err = rig.Start(cmd, nil, filepath.Join(c.Dir, "redis"+port+".log")); err != nil {
		return nil, nil, err
	}
	if !rig.Await(ctx, 10*time.Second, func() bool {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		return err == nil && conn.Close() == nil
	}) {
		return nil, nil, errors.Join(errors.New("redis-server did not start: `task bench` installs it"), redis.Err())
	}
	for range 2 {
		node, err := c.Start(ctx, system.Site{Redis: addr})
		if err != nil {
			return nil, nil, err
		}
		nodes = append(nodes, node)
	}
	return nodes, redis, nil
}

func runSpread(ctx context.Context, c *cell.Cell) (err error) {
	var nodes []*system.Server
	var helpers []rig.PID
	topic := "t"
	if c.System == system.Buzz || c.System == system.BuzzWT {
		nodes, topic, err = startBuzzCluster(ctx, c, 2)
	} else {
		var redis *rig.Process
		if nodes, redis, err = startEngineCluster(ctx, c); err == nil {
			defer redis.Close()
			helpers = append(helpers, redis.PID)
		}
	}
	if err != nil {
		return err
	}
	stage, err := across(ctx, c, nodes[0], nodes[1], listeners(cmp.Or(c.Sessions, 200), topic))
	if err != nil {
		return err
	}
	stage.Others = append([]rig.PID{nodes[0].PID}, helpers...)
	traffic := load.Traffic{Topic: topic, Size: eventSize, Rate: cmp.Or(c.Rate, 100_000) / float64(stage.Fleet.Size())}
	outcome, err := c.Measure(ctx, stage, "steady", traffic, cmp.Or(c.Duration, 4*time.Second))
	if err == nil {
		recordOutcome(c, outcome)
	}
	return err
}
