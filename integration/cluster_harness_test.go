//go:build linux

package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

const clusterSecret = "a secret that the test's nodes all share"

// fullScale makes the cluster's scenarios as long as docs/cluster.md reports them.
var fullScale = os.Getenv("CLUSTER_TEST_FULL") != ""

func scaled[T any](short, full T) T {
	if fullScale {
		return full
	}
	return short
}

// peerNode is a `buzz serve` process in a cluster. It keeps its ports across restarts.
type peerNode struct {
	*process
	t                       testing.TB
	name, listen, api, peer string
	env, args               []string
	key                     string
	http                    *http.Client
}

// vacantAddr returns an address on host that is free on both TCP and UDP. Its port is
// below those that the kernel gives out, so no client's socket takes it meanwhile.
func vacantAddr(host string) string {
	for {
		tcp, err := net.Listen("tcp", fmt.Sprint(host, ":", 10_000+rand.IntN(20_000)))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		must(tcp, err)
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		tcp.Close()
		if err == nil {
			udp.Close()
			if _, taken := vacated.LoadOrStore(tcp.Addr().String(), true); !taken {
				return tcp.Addr().String()
			}
		}
	}
}

var vacated sync.Map

// planCluster lays out nodes a, b, … that are all each other's seeds. Each has a
// loopback address of its own, by which a partition can tell them apart.
func planCluster(t testing.TB, size int) []*peerNode {
	var nodes []*peerNode
	var seeds []string
	for i := range size {
		host := fmt.Sprintf("127.0.0.%d", 11+i)
		n := &peerNode{
			t: t, name: string(rune('a' + i)), listen: vacantAddr(host), api: vacantAddr(host), peer: vacantAddr(host),
			env: []string{"BUZZ_CLUSTER_SECRET=" + clusterSecret}, key: must(node.Secrets{ClusterSecret: clusterSecret}.FindAPIKey()),
			http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}, Timeout: patience},
		}
		t.Cleanup(n.http.CloseIdleConnections)
		nodes, seeds = append(nodes, n), append(seeds, n.peer)
	}
	for _, n := range nodes {
		n.args = []string{"--join", strings.Join(seeds, ",")}
	}
	return nodes
}

// startCluster starts the nodes, last first, and waits until each has its share.
func startCluster(nodes []*peerNode) []*peerNode {
	for _, n := range slices.Backward(nodes) {
		n.start()
	}
	awaitCluster(nodes...)
	return nodes
}

func (n *peerNode) start() {
	args := []string{"serve", "--node", n.name, "--listen", n.listen, "--api-listen", n.api, "--cluster-listen", n.peer}
	n.process = startProcess(n.t, n.env, append(args, n.args...)...)
}

// in is the node for a subtest, whose clients then end with it.
func (n *peerNode) in(t testing.TB) *peerNode {
	own := *n
	own.t = t
	return &own
}

func (n *peerNode) kill() {
	_ = n.cmd.Process.Kill()
	n.exitCode()
}

// awaitCluster waits until these nodes, and no others, are one ready cluster in which each has topics.
func awaitCluster(nodes ...*peerNode) {
	nodes[0].t.Helper()
	eventually(nodes[0].t, fmt.Sprintf("%d nodes are one cluster", len(nodes)), func() bool {
		return !slices.ContainsFunc(nodes, func(n *peerNode) bool {
			var c api.Cluster
			if n.try("GET", "/readyz", nil, nil) != nil || n.try("GET", "/v1/cluster", nil, &c) != nil || len(c.Nodes) != len(nodes) {
				return true
			}
			total := 0
			for _, m := range c.Nodes {
				if total += m.Partitions; m.State != "up" || m.Partitions < 800/len(nodes) {
					return true
				}
			}
			return total != 1024
		})
	})
}

// try calls the API. Anything but a 200 is an error.
func (n *peerNode) try(method, path string, body, into any) error {
	var text []byte
	if body != nil {
		text = must(json.Marshal(body))
	}
	req := must(http.NewRequest(method, "http://"+n.api+path, bytes.NewReader(text)))
	req.Header.Set("Authorization", "Bearer "+n.key)
	resp, err := n.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if text, err = io.ReadAll(resp.Body); err != nil || resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%d %s (%w)", resp.StatusCode, text, err)
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(text, into)
}

func (n *peerNode) call(method, path string, body, into any) {
	n.t.Helper()
	if err := n.try(method, path, body, into); err != nil {
		n.t.Fatalf("%s %s on %s: %v", method, path, n.name, err)
	}
}

type object = map[string]any

func (n *peerNode) publish(event object) (r publishResult) {
	n.t.Helper()
	n.call("POST", "/v1/publish", event, &r)
	return r
}

// locate names the nodes that hold user, joined by commas.
func (n *peerNode) locate(user string) string {
	n.t.Helper()
	var status api.UserStatus
	n.call("GET", "/v1/users/"+user, nil, &status)
	return strings.Join(status.Nodes, ",")
}

// credentials grant user everything. With pinned they name this node alone.
func (n *peerNode) credentials(user string, pinned bool) (c proto.Credentials) {
	n.t.Helper()
	n.call("POST", "/v1/credentials", object{"user": user, "subscribe": []string{">"}, "publish": []string{">"}, "info": object{"name": user}}, &c)
	if pinned {
		c.Endpoints = c.Endpoints[:1]
	}
	return c
}

// connect returns a client of this node, which may move to the others.
func (n *peerNode) connect(user string, opts client.Options) *client.Client {
	n.t.Helper()
	if opts.Credentials == nil {
		opts.Credentials = client.Fixed(n.credentials(user, false))
	}
	c := must(client.Connect(opts))
	n.t.Cleanup(func() { _ = c.Close() })
	if err := c.Ready(patient(n.t)); err != nil {
		n.t.Fatal(err)
	}
	return c
}

// holdToken presents a token to this node alone.
func (n *peerNode) holdToken(token string) *held {
	creds := n.credentials("nobody", true)
	creds.Token = token
	return hold(n.t, creds)
}

// numbered publishes 1, 2, 3, … to each of some topics and users, through
// whichever nodes answer, and repeats a batch until all of it is accepted.
type numbered struct {
	prefix string
	topics int
	users  []string
	cancel context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	accepted int
	refusals int
	slowest  time.Duration // of the calls
}

func (p *numbered) topic(i int) string { return fmt.Sprintf("%s.%d", p.prefix, i) }

func (p *numbered) start(t testing.TB, through ...*peerNode) {
	ctx, cancel := context.WithCancel(t.Context())
	p.cancel, p.done = cancel, make(chan struct{})
	t.Cleanup(func() { <-p.done })
	go func() {
		defer close(p.done)
		for turn, failed := 0, false; t.Context().Err() == nil && (failed || ctx.Err() == nil); turn++ {
			began := time.Now()
			failed = through[turn%len(through)].try("POST", "/v1/publish", p.batch(p.count()+1), nil) != nil
			p.mu.Lock()
			if p.slowest = max(p.slowest, time.Since(began)); failed {
				p.refusals++
			} else {
				p.accepted += numberedRun
			}
			p.mu.Unlock()
			time.Sleep(scaled(40*time.Millisecond, 10*time.Millisecond))
		}
	}()
}

// numberedRun is how many events of one topic are under way together.
const numberedRun = 2

func (p *numbered) batch(first int) (events []object) {
	for n := first; n < first+numberedRun; n++ {
		for i := range p.topics {
			events = append(events, object{"topic": p.topic(i), "data": n, "id": fmt.Sprint(n)})
		}
		for _, user := range p.users {
			events = append(events, object{"user": user, "data": n, "id": fmt.Sprint(n)})
		}
	}
	return events
}

func (p *numbered) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// advance waits until some more has been accepted for every topic.
func (p *numbered) advance(t testing.TB) {
	t.Helper()
	goal := p.count() + 5*numberedRun
	eventually(t, "more events are accepted", func() bool { return p.count() >= goal })
}

func (p *numbered) stop() int {
	p.cancel()
	<-p.done
	return p.count()
}

// follower checks what one subscription gets of a numbered flow.
type follower struct {
	t      testing.TB
	name   string
	topics int

	mu   sync.Mutex
	last map[string]int
	gaps int
	// gapsAt is how many gaps had come by each topic's last event, and owed how
	// many by the event before its last hole.
	gapsAt, owed map[string]int
}

func newFollower(t testing.TB, name string, topics int) *follower {
	return &follower{t: t, name: name, topics: topics, last: map[string]int{}, owed: map[string]int{}, gapsAt: map[string]int{}}
}

func (f *follower) event(e client.Event) {
	var n int
	_ = e.JSON(&n)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch last := f.last[e.Topic]; {
	case n > last+1:
		f.owed[e.Topic] = f.gapsAt[e.Topic]
	case n <= last && f.gaps == 0:
		// After a gap, a home that has lost its ids may accept a repeat.
		f.t.Errorf("%s got %d of %q after %d", f.name, n, e.Topic, last)
	}
	f.last[e.Topic], f.gapsAt[e.Topic] = n, f.gaps
}

func (f *follower) gap(client.Gap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gaps++
}

// finish waits for the last event of every topic, and for a gap after each hole began.
func (f *follower) finish(total int) (gaps int) {
	f.t.Helper()
	eventually(f.t, f.name+" has the last events, and a gap for every hole", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		for topic, last := range f.last {
			if before, holed := f.owed[topic]; last != total || holed && f.gaps == before {
				return false
			}
		}
		gaps = f.gaps
		return len(f.last) == f.topics
	})
	return gaps
}

// follow connects a user to n who follows their own events, each of p's topics, and all of them at once.
func (p *numbered) follow(n *peerNode, opts client.Options) (all []*follower) {
	user := fmt.Sprintf("%s-%s-%d", p.prefix, n.name, len(p.users))
	p.users = append(p.users, user)
	own := newFollower(n.t, user, 1)
	opts.OnMessage, opts.OnGap = own.event, own.gap
	c := n.connect(user, opts)
	for i := range p.topics + 1 {
		pattern, topics := p.topic(i), 1
		if i == p.topics {
			pattern, topics = p.prefix+".*", p.topics
		}
		f := newFollower(n.t, user+" on "+pattern, topics)
		if err := must(c.Subscribe(pattern, client.SubscribeOptions{OnEvent: f.event, OnGap: f.gap})).Ready(patient(n.t)); err != nil {
			n.t.Fatal(err)
		}
		all = append(all, f)
	}
	return append(all, own)
}

// wantWhole stops p, and fails unless every follower had every event once, in order, with no gap.
func (p *numbered) wantWhole(t testing.TB, followers []*follower) {
	t.Helper()
	total := p.stop()
	for _, f := range followers {
		if gaps := f.finish(total); gaps > 0 {
			t.Errorf("%s had %d gaps", f.name, gaps)
		}
	}
	t.Logf("%d events accepted, %d subscriptions; %d calls failed and were repeated; the slowest took %v",
		total*(p.topics+len(p.users)), len(followers), p.refusals, p.slowest)
}

func (f *follower) reached(n int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, last := range f.last {
		if last < n {
			return false
		}
	}
	return len(f.last) == f.topics
}

func memberNames(p *client.Presence) string {
	var names []string
	for _, m := range p.Members() {
		names = append(names, m.User)
	}
	return strings.Join(names, ",")
}
