//go:build linux

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
)

func followAll(p *numbered, nodes []*peerNode, transports ...client.Transport) (all []*follower) {
	for _, n := range nodes {
		for _, transport := range transports {
			all = append(all, p.follow(n, client.Options{Transport: transport})...)
		}
	}
	return all
}

func rollingRestart(t *testing.T, nodes []*peerNode, transports ...client.Transport) {
	p := &numbered{prefix: "roll", topics: 12}
	followers := followAll(p, nodes, transports...)
	p.start(t, nodes...)
	for _, n := range nodes {
		p.advance(t)
		n.stopWith(syscall.SIGTERM)
		p.advance(t)
		n.start()
		awaitCluster(nodes...)
	}
	p.advance(t)
	p.wantWhole(t, followers)
}

func TestClusterRollingRestartLosesNothing(t *testing.T) {
	t.Parallel()
	rollingRestart(t, startCluster(planCluster(t, 3)), client.QUIC, client.WebSocket)
}

func TestClusterRollingRestartBehindUDPBalancer(t *testing.T) {
	t.Parallel()
	nodes, front := planCluster(t, 3), vacantAddr("127.0.0.10")
	var upstreams string
	for _, n := range nodes {
		n.args = append(n.args, "--public-url", "https://"+front)
		upstreams += "server " + n.listen + " fail_timeout=1s;\n"
	}
	startNginx(t, "upstream buzz {\n"+upstreams+"}\nserver { listen "+front+" udp; proxy_pass buzz; }")
	startCluster(nodes)
	if endpoints := nodes[0].credentials("u", false).Endpoints; len(endpoints) != 1 || endpoints[0].URL != "https://"+front {
		t.Fatalf("the endpoints are %+v", endpoints)
	}
	rollingRestart(t, nodes, client.QUIC, client.WebTransport)
}

// startNginx runs the nginx that `task install:cluster` unpacks.
func startNginx(t *testing.T, stream string) {
	root, dir := must(filepath.Abs("../.tools/nginx")), t.TempDir()
	config := fmt.Sprintf("load_module %s/usr/lib/nginx/modules/ngx_stream_module.so;\n"+
		"daemon off; master_process off; pid nginx.pid; events {}\nstream {\n%s\n}\n", root, stream)
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(root+"/usr/sbin/nginx", "-p", dir, "-c", "nginx.conf", "-e", "error.log")
	cmd.Stderr = t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatalf("run `task install:cluster`: %v", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func TestClusterJoinUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	nodes := planCluster(t, 4)
	startCluster(nodes[:2])
	p := &numbered{prefix: "join", topics: 12}
	followers := followAll(p, nodes[:2], client.QUIC)
	p.start(t, nodes[:2]...)
	p.advance(t)
	nodes[2].start()
	nodes[3].start()
	awaitCluster(nodes...)
	p.advance(t)
	p.wantWhole(t, followers)
}

// within fails a full-scale run that misses a time limit. A short run shares its machine, and only logs.
func within(t *testing.T, what string, since time.Time, limit time.Duration) {
	t.Helper()
	took := time.Since(since).Round(time.Millisecond)
	if t.Logf("%s after %v", what, took); fullScale && took > limit {
		t.Errorf("that is over %v", limit)
	}
}

func TestClusterKilledNodeLeavesGapsAndNoGhosts(t *testing.T) {
	t.Parallel()
	nodes := startCluster(planCluster(t, 3))
	a, b, c := nodes[0], nodes[1], nodes[2]
	p := &numbered{prefix: "kill", topics: 12}
	followers := followAll(p, nodes, client.QUIC)

	// The ghost can go nowhere else. Some of its rooms and keys have their home on its own node.
	ghost, witness := c.connect("ghost", client.Options{Credentials: client.Fixed(c.credentials("ghost", true))}), a.connect("witness", client.Options{})
	var rooms []*client.Presence
	for i := range 12 {
		room := fmt.Sprint("room.", i)
		must(ghost.Presence(room, client.PresenceOptions{}))
		must(ghost.Publish(patient(t), room, []byte("1"), client.PublishOptions{Key: "cursor", Ephemeral: true}))
		rooms = append(rooms, must(witness.Presence(room, client.PresenceOptions{})))
	}
	allRooms := func(want string) func() bool {
		return func() bool {
			return !slices.ContainsFunc(rooms, func(r *client.Presence) bool { return memberNames(r) != want })
		}
	}
	eventually(t, "the ghost is seen", allRooms("ghost,witness"))
	p.start(t, a, b)
	for range 4 { // enough of a flow for clients to miss it
		p.advance(t)
	}

	c.kill()
	killed := time.Now()
	eventually(t, "its routes are gone", func() bool { return a.locate("ghost") == "" && b.locate("ghost") == "" })
	within(t, "its routes were gone", killed, 10*time.Second)
	before := p.count()
	eventually(t, "all topics work", func() bool { return p.count() > before+numberedRun })
	within(t, "all topics worked", killed, 10*time.Second)
	eventually(t, "its client is on another node", func() bool { at := a.locate(p.users[2]); return at == "a" || at == "b" })
	within(t, "its client was on another node", killed, 10*time.Second)

	p.advance(t)
	total, gaps := p.stop(), 0
	for _, f := range followers {
		gaps += min(1, f.finish(total))
	}
	t.Logf("%d of %d subscriptions had gaps; the slowest publish call took %v", gaps, len(followers), p.slowest)
	if gaps == 0 {
		t.Error("a third of the topics lost their home, and nobody had a gap")
	}
	eventually(t, "the ghost has left every room", allRooms("witness"))
	for i := range rooms {
		var state api.TopicState
		if b.call("GET", fmt.Sprint("/v1/topics/room.", i), nil, &state); len(state.State) > 0 {
			t.Errorf("room %d still has the ghost's ephemeral key", i)
		}
	}
}

// A paused process keeps its sockets open, so its peers learn nothing from them.
func TestClusterStalledNodeStallsNoOtherTraffic(t *testing.T) {
	t.Parallel()
	nodes := startCluster(planCluster(t, 3))
	a, b, c := nodes[0], nodes[1], nodes[2]
	events := listenToAll(t, b.connect("reader", client.Options{}), "stall.*")
	if err := c.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	paused := time.Now()
	type outcome struct {
		topic string
		err   error
		took  time.Duration
	}
	outcomes := make(chan outcome, 30)
	for i := range cap(outcomes) {
		go func() {
			topic := fmt.Sprint("stall.", i)
			err := a.try("POST", "/v1/publish", object{"topic": topic, "data": 1}, nil)
			outcomes <- outcome{topic, err, time.Since(paused)}
		}()
	}
	var accepted []string
	var refused []outcome
	for range cap(outcomes) {
		if o := receive(t, outcomes); o.err != nil {
			refused = append(refused, o)
		} else if accepted = append(accepted, o.topic); len(refused) > 0 {
			t.Errorf("%s waited %v, as long as those for the paused node", o.topic, o.took)
		}
	}
	if len(accepted) == 0 || len(refused) == 0 {
		t.Fatalf("%d were accepted and %d refused", len(accepted), len(refused))
	}
	for _, o := range refused {
		if !strings.HasPrefix(o.err.Error(), "503") || !strings.Contains(o.err.Error(), "unavailable") {
			t.Errorf("%s: %v", o.topic, o.err)
		}
	}
	within(t, "the last refusal came", paused, 5*time.Second)
	for range accepted {
		if e := receive(t, events); !slices.Contains(accepted, e.Topic) {
			t.Errorf("%s arrived, and was not accepted", e.Topic)
		}
	}
	awaitCluster(a, b)
	within(t, "the others had all topics", paused, 10*time.Second)
	if err := c.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	awaitCluster(nodes...)
}

// listenToAll is listenTo for a test in which gaps are in order.
func listenToAll(t testing.TB, c *client.Client, pattern string) <-chan client.Event {
	events := make(chan client.Event, 1<<10)
	if err := must(c.Subscribe(pattern, client.SubscribeOptions{OnEvent: func(e client.Event) { events <- e }})).Ready(patient(t)); err != nil {
		t.Fatal(err)
	}
	return events
}

// inOwnNetwork runs the test again in a network namespace of its own, where it may
// filter packets, and reports whether this is that run.
func inOwnNetwork(t *testing.T) bool {
	const marker = "CLUSTER_TEST_BINARY"
	if binary := os.Getenv(marker); binary != "" {
		buzzBinary = func() string { return binary }
		system(t, "", "ip", "link", "set", "lo", "up")
		return true
	}
	cmd := exec.Command(must(os.Executable()), "-test.v", "-test.timeout="+flag.Lookup("test.timeout").Value.String(), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"="+buzzBinary(), "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if !fullScale {
		t.Parallel() // only now, because the run mostly waits and need not hold a turn for that
	}
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	return false
}

func system(t *testing.T, stdin string, argv ...string) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v: %s", argv, err, out)
	}
}

// split drops every packet between two groups of nodes, until heal is called.
func split(t *testing.T, one, other []*peerNode) (heal func()) {
	hosts := func(nodes []*peerNode) string {
		var all []string
		for _, n := range nodes {
			host, _, _ := strings.Cut(n.peer, ":")
			all = append(all, host)
		}
		return "{" + strings.Join(all, ",") + "}"
	}
	system(t, fmt.Sprintf("table ip split {\nchain in {\ntype filter hook input priority 0\n"+
		"ip saddr %[1]s ip daddr %[2]s drop\nip saddr %[2]s ip daddr %[1]s drop\n}\n}\n", hosts(one), hosts(other)), "nft", "-f", "-")
	return func() { system(t, "", "nft", "delete", "table", "ip", "split") }
}

func TestClusterPartitionHealsUnaided(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	nodes := startCluster(planCluster(t, 4))
	sides := [][]*peerNode{nodes[:2], nodes[2:]}
	var flows []*numbered
	var followers [][]*follower // by flow: its own side's, and then the other's
	for i, side := range sides {
		p := &numbered{prefix: fmt.Sprint("side", i), topics: 8}
		flows, followers = append(flows, p), append(followers, followAll(p, []*peerNode{side[1], sides[1-i][0]}, client.QUIC))
		p.start(t, side...)
		p.advance(t)
	}
	online, where := map[string]*client.Client{}, map[string]string{}
	rng := rand.New(rand.NewPCG(1, 1))
	churn := func() {
		user, n := fmt.Sprint("user", rng.IntN(40)), nodes[rng.IntN(len(nodes))]
		if c := online[user]; c != nil {
			_ = c.Close()
			online[user], where[user] = nil, ""
		} else {
			online[user], where[user] = n.connect(user, client.Options{Credentials: client.Fixed(n.credentials(user, true))}), n.name
		}
	}
	for range 20 {
		churn()
	}

	heal, began := split(t, sides[0], sides[1]), time.Now()
	awaitCluster(sides[0]...)
	awaitCluster(sides[1]...)
	within(t, "each side was a cluster", began, 15*time.Second)
	for turn := 0; turn < 20 || time.Since(began) < scaled(0, 45*time.Second); turn++ {
		churn()
		time.Sleep(50 * time.Millisecond)
	}
	for i, p := range flows {
		p.advance(t)
		reached := p.count()
		for _, f := range followers[i][:len(followers[i])/2] {
			eventually(t, f.name+" gets its own side's events", func() bool { return f.reached(reached) })
		}
	}

	heal()
	healed := time.Now()
	awaitCluster(nodes...)
	within(t, "they were one cluster", healed, 15*time.Second)
	for user, want := range where {
		for _, n := range nodes {
			eventually(t, n.name+" knows where "+user+" is", func() bool { return n.locate(user) == want })
		}
	}
	within(t, "all agreed on who is online", healed, 15*time.Second)
	for i, p := range flows {
		p.advance(t)
		total := p.stop()
		for j, f := range followers[i] {
			if gaps := f.finish(total); gaps == 0 && j >= len(followers[i])/2 {
				t.Errorf("%s was cut off from its publisher, and had no gap", f.name)
			}
		}
	}
}

func TestClusterOfTwoGroupsRoutesToAllUsers(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	nodes := planCluster(t, 4)
	groups := [][]*peerNode{nodes[:2], nodes[2:]}
	heal := split(t, groups[0], groups[1])
	for _, group := range groups {
		startCluster(group)
	}
	users := 2 * scaled(100, 5000)
	got := make(chan int, users)
	for i := range users {
		n := nodes[i%len(nodes)]
		n.connect(fmt.Sprint("user", i), client.Options{Transport: client.QUIC, OnMessage: func(client.Event) { got <- i }})
	}
	heal()
	healed := time.Now()
	awaitCluster(nodes...)
	within(t, "they were one cluster", healed, 15*time.Second)

	for _, n := range nodes {
		seen := map[int]bool{}
		for first := 0; first < users; first += 200 {
			var names []string
			for i := first; i < first+200; i++ {
				names = append(names, fmt.Sprint("user", i))
			}
			var result api.Result
			n.call("POST", "/v1/publish", object{"users": names, "data": n.name}, &result)
			for i, name := range names {
				if at, status := n.locate(name), result.Users[name].Status; status != "online" || at != nodes[(first+i)%len(nodes)].name {
					t.Fatalf("%s says that %s is %s, on %q", n.name, name, status, at)
				}
				seen[receive(t, got)] = true
			}
		}
		if len(seen) != users {
			t.Errorf("%s reached %d of %d users", n.name, len(seen), users)
		}
	}
}
