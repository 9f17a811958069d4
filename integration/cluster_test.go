//go:build linux

package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(planCluster(t, 3))
	for name, test := range map[string]func(t *testing.T, a, b, c *peerNode){
		"a send right after connecting arrives": sendAfterConnect,
		"subscribed means subscribed":           subscribedOnAnyNode,
		"each device gets an event once":        devicesOnSeveralNodes,
		"history, state and ids are shared":     resumeOnAnyNode,
		"presence":                              presenceAcrossNodes,
		"disconnect":                            disconnectAnywhere,
		"refresh":                               refreshAnywhere,
		"status":                                statusOfCluster,
	} {
		t.Run(name, func(t *testing.T) {
			test(t, nodes[0].in(t), nodes[1].in(t), nodes[2].in(t))
		})
	}
}

func sendAfterConnect(t *testing.T, a, b, _ *peerNode) {
	for i := range scaled(40, 1000) {
		user, got := fmt.Sprint("racer", i), make(chan client.Event, 1)
		c := b.connect(user, client.Options{OnMessage: func(e client.Event) { got <- e }})
		if status := a.publish(object{"user": user, "data": i}).Status; status != "online" {
			t.Errorf("%s was %s", user, status)
		}
		receive(t, got)
		_ = c.Close()
	}
}

func subscribedOnAnyNode(t *testing.T, a, b, _ *peerNode) {
	c := b.connect("subscriber", client.Options{})
	for i := range 60 {
		events := listenTo(t, c, fmt.Sprintf([]string{"fresh.%d.x", "fresh.%d.*"}[i%2], i))
		a.publish(object{"topic": fmt.Sprintf("fresh.%d.x", i), "data": i})
		receive(t, events)
	}
}

func devicesOnSeveralNodes(t *testing.T, a, b, c *peerNode) {
	var devices []chan client.Event
	for _, n := range []*peerNode{a, b, b} {
		got := make(chan client.Event, 16)
		n.connect("roamer", client.Options{OnMessage: func(e client.Event) { got <- e }})
		devices = append(devices, got)
	}
	eventually(t, "the third node knows both", func() bool { return c.locate("roamer") == "a,b" })
	for i, n := range []*peerNode{a, b, c} {
		n.publish(object{"user": "roamer", "data": i})
	}
	for _, got := range devices {
		for i := range 3 {
			if e := receive(t, got); string(e.Data) != fmt.Sprint(i) {
				t.Errorf("event %d is %s", i, e.Data)
			}
		}
	}
}

func resumeOnAnyNode(t *testing.T, a, b, c *peerNode) {
	cursor := a.publish(object{"topic": "kept.start", "data": 0}).Cursor
	for i := range 20 {
		event := object{"topic": fmt.Sprint("kept.", i), "data": i, "id": "once"}
		if first, second := a.publish(event).Status, b.publish(event).Status; first != "published" || second != "duplicate" {
			t.Errorf("the same id was %s and then %s", first, second)
		}
		b.publish(object{"topic": fmt.Sprint("kept.", i), "key": "k", "data": i})
		var state api.TopicState
		if c.call("GET", fmt.Sprint("/v1/topics/kept.", i), nil, &state); len(state.State) != 1 || state.Incomplete {
			t.Errorf("the state is %+v", state)
		}
	}
	got := make(chan client.Event, 64)
	must(c.connect("late", client.Options{}).Subscribe("kept.*", client.SubscribeOptions{
		Cursor: cursor, OnEvent: func(e client.Event) { got <- e }, OnGap: func(g client.Gap) { t.Errorf("a gap: %+v", g) },
	}))
	seen := map[string]bool{}
	for range 40 {
		e := receive(t, got)
		seen[e.Topic+"/"+e.Key] = true
	}
	if len(seen) != 40 || seen["kept.start/"] {
		t.Errorf("the replay had %v", seen)
	}
}

func presenceAcrossNodes(t *testing.T, a, b, c *peerNode) {
	news := make(chan string, 16)
	must(a.connect("ann", client.Options{}).Presence("hall", client.PresenceOptions{
		OnJoin:  func(m client.Member) { news <- "+" + m.User + string(m.Info) },
		OnLeave: func(m client.Member) { news <- "-" + m.User },
	}))
	want := func(text string) {
		t.Helper()
		if got := receive(t, news); got != text {
			t.Fatalf("got %s, not %s", got, text)
		}
	}
	want(`+ann{"name":"ann"}`)
	firstTab, secondTab := b.connect("bob", client.Options{}), c.connect("bob", client.Options{})
	must(firstTab.Presence("hall", client.PresenceOptions{}))
	want(`+bob{"name":"bob"}`)
	second := must(secondTab.Presence("hall", client.PresenceOptions{}))
	eventually(t, "the second tab has the list", func() bool { return memberNames(second) == "ann,bob" })
	_ = firstTab.Close()
	eventually(t, "the first tab is gone", func() bool { return a.locate("bob") == "c" && c.locate("bob") == "c" && b.locate("bob") == "c" })

	lurker := b.connect("cy", client.Options{})
	listenTo(t, lurker, "hall") // which is not being in it
	var listed api.Presence
	if b.call("GET", "/v1/topics/hall/presence", nil, &listed); len(listed.Users) != 2 || string(listed.Users[1].Info) != `{"name":"bob"}` {
		t.Errorf("the API lists %+v", listed)
	}
	must(lurker.Presence("hall", client.PresenceOptions{}))
	want(`+cy{"name":"cy"}`)
	second.Leave()
	want("-bob")

	var narrow proto.Credentials
	a.call("POST", "/v1/credentials", object{"user": "eve", "subscribe": []string{"other"}}, &narrow)
	refusal := make(chan error, 1)
	must(a.connect("eve", client.Options{Credentials: client.Fixed(narrow)}).Presence("hall", client.PresenceOptions{OnError: func(err error) { refusal <- err }}))
	if err := receive(t, refusal); proto.AsError(err).Code != proto.CodeForbidden {
		t.Errorf("presence with no grant: %v", err)
	}
}

func disconnectAnywhere(t *testing.T, a, b, c *peerNode) {
	clients := []*client.Client{b.connect("unwanted", client.Options{}), c.connect("unwanted", client.Options{})}
	a.call("POST", "/v1/users/unwanted/disconnect", nil, nil)
	for _, c := range clients {
		eventually(t, "the client has stopped", func() bool { return c.State().Status == client.Stopped })
		if e, ok := errors.AsType[*proto.Error](c.State().Err); !ok || e.Code != proto.CodeDisconnected {
			t.Errorf("it stopped with %v", c.State().Err)
		}
	}
	eventually(t, "the user is offline", func() bool { return a.locate("unwanted") == "" })
}

// refreshAnywhere narrows the grants of a user who has a session on each of two other nodes.
func refreshAnywhere(t *testing.T, a, b, c *peerNode) {
	old := b.credentials("demoted", true)
	var demoted atomic.Bool
	var connects atomic.Int32
	ended := make(chan error, 2)
	for _, n := range []*peerNode{b, c} {
		session := n.connect("demoted", client.Options{
			Credentials: func(context.Context) (creds proto.Credentials, err error) {
				grants := map[bool][]string{false: {"staff", "public"}, true: {"public"}}[demoted.Load()]
				return creds, n.try("POST", "/v1/credentials", object{"user": "demoted", "subscribe": grants}, &creds)
			},
			OnState: func(s client.State) {
				if s.Status == client.Connected {
					connects.Add(1)
				}
			},
		})
		if err := must(session.Subscribe("staff", client.SubscribeOptions{OnError: func(err error) { ended <- err }})).Ready(patient(t)); err != nil {
			t.Fatal(err)
		}
		public := listenTo(t, session, "public")
		defer receive(t, public)
	}
	demoted.Store(true)
	a.call("POST", "/v1/users/demoted/refresh", nil, nil)
	for _, n := range []*peerNode{a, b, c} {
		n.holdToken(old.Token).wantStopped(proto.CodeTokenStale)
	}
	for range cap(ended) {
		if err := receive(t, ended); proto.AsError(err).Code != proto.CodeForbidden {
			t.Errorf("the subscription that lost its grant ended with %v", err)
		}
	}
	if a.publish(object{"topic": "public", "data": 1}); connects.Load() != 2 {
		t.Errorf("two sessions made %d connections", connects.Load())
	}
}

func statusOfCluster(t *testing.T, a, b, _ *peerNode) {
	out, err := startProcess(t, a.env, "status", "--api", "http://"+a.api).finish("")
	if err != nil || !strings.Contains(out, "Live nodes: 3") || !strings.Contains(out, b.peer) {
		t.Errorf("buzz status: %v\n%s", err, out)
	}
	if out, err = startProcess(t, a.env, "keys").finish(""); err != nil || !strings.Contains(out, "BUZZ_API_KEY="+a.key+"\n") {
		t.Errorf("buzz keys: %v", err)
	}
}

// awaitLog reads the node's log up to a line that has text.
func (n *peerNode) awaitLog(text string) {
	n.t.Helper()
	for line := ""; !strings.Contains(line, text); {
		if line = receive(n.t, n.stderr); line == "" {
			n.t.Fatalf("%s ended without logging %q", n.name, text)
		}
	}
}

func TestClusterIsClosedWithoutItsSecret(t *testing.T) {
	t.Parallel()
	nodes := planCluster(t, 2)
	a, stranger := nodes[0], nodes[1]
	if _, err := startProcess(t, nil, "serve", "--cluster-listen", a.peer).finish(""); err == nil || !strings.Contains(err.Error(), "BUZZ_CLUSTER_SECRET") {
		t.Errorf("with no secret: %v", err)
	}
	startCluster(nodes[:1])
	stranger.env = []string{"BUZZ_CLUSTER_SECRET=another secret, just as long as the first"}
	stranger.start()
	stranger.awaitLog("wrong cluster secret")
	a.awaitLog("wrong cluster secret")
	if err := stranger.try("GET", "/readyz", nil, nil); err == nil || !strings.Contains(err.Error(), "not joined") {
		t.Errorf("the stranger's readiness: %v", err)
	}
	awaitCluster(a)
}

func TestClusterNodeIsReadyBetweenJoiningAndDraining(t *testing.T) {
	t.Parallel()
	nodes := planCluster(t, 2)
	a, b := nodes[0], nodes[1]
	_, port, _ := strings.Cut(vacantAddr("127.0.0.1"), ":")
	a.peer, a.args, b.args = "0.0.0.0:"+port, []string{"--cluster-advertise", "127.0.0.11:" + port}, []string{"--join", "localhost:" + port, "--drain-delay", "1h"}
	b.start()
	b.awaitLog("no seed has answered")
	notReady := func() bool {
		err := b.try("GET", "/readyz", nil, nil)
		return err != nil && strings.HasPrefix(err.Error(), "503")
	}
	eventually(t, "it says that it is not ready", notReady)
	a.start()
	awaitCluster(a, b)

	_ = b.cmd.Process.Signal(syscall.SIGTERM)
	eventually(t, "it says that it is not ready", notReady)
	events := listenTo(t, b.connect("late", client.Options{Credentials: client.Fixed(b.credentials("late", true))}), "news")
	b.publish(object{"topic": "news", "data": 1})
	receive(t, events)
}

func TestClusterSecretRotatesWithNoDowntime(t *testing.T) {
	t.Parallel()
	const next = "the secret that takes the first one's place"
	nodes := planCluster(t, 2)
	set := func(n *peerNode, secret, also string) {
		n.env = []string{"BUZZ_CLUSTER_SECRET=" + secret, "BUZZ_CLUSTER_SECRET_ALSO=" + also}
	}
	for _, n := range nodes {
		set(n, clusterSecret, next)
	}
	startCluster(nodes)
	// The clients' tokens and pins, and the publisher's key, are of the old secret throughout.
	p := &numbered{prefix: "rotate", topics: 6}
	followers := followAll(p, nodes, client.QUIC)
	p.start(t, nodes...)
	for _, n := range nodes {
		n.stopWith(syscall.SIGTERM)
		set(n, next, clusterSecret)
		n.start()
		awaitCluster(nodes...)
		p.advance(t)
	}
	p.wantWhole(t, followers)

	nodes[0].stopWith(syscall.SIGTERM)
	set(nodes[0], next, "")
	nodes[0].start()
	eventually(t, "the old key is refused", func() bool {
		err := nodes[0].try("GET", "/v1/cluster", nil, nil)
		return err != nil && strings.HasPrefix(err.Error(), "401")
	})
	for _, n := range nodes {
		n.key = must(node.Secrets{ClusterSecret: next}.FindAPIKey())
	}
	awaitCluster(nodes...)
}

func TestClusterClientResumesElsewhereInZeroRTT(t *testing.T) {
	t.Parallel()
	nodes := startCluster(planCluster(t, 2))
	a, b := nodes[0], nodes[1]
	connected, news := make(chan client.State, 16), make(chan string, 16)
	mover := a.connect("mover", client.Options{Transport: client.QUIC, OnState: func(s client.State) {
		if s.Status == client.Connected {
			connected <- s
		}
	}})
	receive(t, connected)
	events := listenTo(t, mover, "news")
	must(mover.Presence("hall", client.PresenceOptions{}))
	hall := must(b.connect("watcher", client.Options{}).Presence("hall", client.PresenceOptions{OnLeave: func(m client.Member) { news <- m.User }}))
	eventually(t, "both are in the hall", func() bool { return memberNames(hall) == "mover,watcher" })

	a.stopWith(syscall.SIGTERM)
	if !receive(t, connected).ZeroRTT {
		t.Error("the other node did not take the ticket")
	}
	b.publish(object{"topic": "news", "data": 1})
	receive(t, events)
	if fullScale && len(news) > 0 { // a busy machine may take longer than the node waits
		t.Errorf("%s was seen to leave", <-news)
	}
}
