//go:build linux

package integration

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

const (
	soakLength    = 20 * time.Minute
	soakTopics    = 9
	soakResidents = 6
	soakRoom      = "room"
)

// soak is three nodes on MongoDB under a steady flow. Residents stay throughout,
// and drop their connections now and then. Visitors come and go, each a new user.
type soak struct {
	*ledger
	t         *testing.T
	rng       *rand.Rand
	nodes     []*peerNode
	residents []*guest
	visitors  []*guest
	gone      []string // since the last audit
	made      int
}

type guest struct {
	*client.Client
	user    string
	readers []*reader
	room    *client.Presence
}

// soakFault does one bad thing for about d, and undoes it.
type soakFault struct {
	name  string
	lossy bool
	run   func(s *soak, d time.Duration)
}

// The first node is never stopped, so that anything that it leaks adds up.
var soakFaults = []soakFault{
	{"kill", true, func(s *soak, d time.Duration) {
		n := s.nodes[1+s.rng.IntN(2)]
		n.kill()
		s.churn(d)
		n.start()
	}},
	{"partition", true, func(s *soak, d time.Duration) {
		nodes := s.shuffled()
		defer split(s.t, nodes[:1], nodes[1:])()
		s.churn(d + 6*time.Second)
	}},
	{"restart", false, func(s *soak, d time.Duration) {
		n := s.nodes[1+s.rng.IntN(2)]
		n.stopWith(syscall.SIGTERM)
		s.churn(d)
		n.start()
	}},
	{"one link cut", true, func(s *soak, d time.Duration) {
		nodes := s.shuffled()
		defer split(s.t, nodes[:1], nodes[1:2])()
		s.churn(d)
	}},
	{"freeze", true, func(s *soak, d time.Duration) {
		process := s.shuffled()[0].cmd.Process
		_ = process.Signal(syscall.SIGSTOP)
		s.churn(d)
		_ = process.Signal(syscall.SIGCONT)
	}},
}

// TestSoak runs for 20 minutes in `task test:soak`. Otherwise it has one kill and one partition.
func TestSoak(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	s := startSoak(t)
	revoked := s.nodes[0].credentials("thief", true).Token
	s.nodes[1].call("POST", "/v1/users/thief/revoke", nil, nil)
	s.settle()

	var heaps, goroutines []float64
	rounds, lost, began := map[string]int{}, 0, time.Now()
	for round := 0; !t.Failed() && (round < 2 || fullScale && time.Since(began) < soakLength); round++ {
		fault, d := soakFaults[round%len(soakFaults)], scaled(2*time.Second, time.Duration(s.rng.Int64N(int64(15*time.Second))))
		s.churn(scaled(time.Second/2, 3*time.Second))
		t.Logf("%s: %s for %v", time.Now().Format(time.StampMilli), fault.name, d.Round(time.Millisecond))
		fault.run(s, d)
		missed := s.settle()
		if missed > 0 && !fault.lossy {
			t.Errorf("a %s lost %d deliveries", fault.name, missed)
		}
		for _, n := range s.nodes {
			h := n.holdToken(revoked)
			h.wantStopped(proto.CodeUnauthorized)
			_ = h.Close()
		}
		heap, count := s.nodes[0].footprint()
		t.Logf("  %d deliveries became gaps; the first node has %.1f MiB live and %.0f goroutines", missed, heap, count)
		heaps, goroutines, lost = append(heaps, heap), append(goroutines, count), lost+missed
		rounds[fault.name]++
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Logf("%v in %v: %d users, %d events accepted, %d deliveries, %d lost under %d gaps",
		rounds, time.Since(began).Round(time.Second), s.made, s.accepted, s.deliveries, lost, s.gaps)
	if lost == 0 {
		t.Error("the faults lost nothing, so they tested no gap")
	}
	if fullScale && !t.Failed() {
		wantFlat(t, "MiB of live heap", heaps)
		wantFlat(t, "goroutines", goroutines)
	}
}

// wantFlat compares the medians of the last two thirds. History fills in the first.
func wantFlat(t *testing.T, what string, samples []float64) {
	third := len(samples) / 3
	median := func(part []float64) float64 { return slices.Sorted(slices.Values(part))[len(part)/2] }
	middle, last := median(samples[third:2*third]), median(samples[2*third:])
	if t.Logf("%s by thirds: %.1f, %.1f, %.1f", what, median(samples[:third]), middle, last); last > 1.1*middle {
		t.Errorf("%s grew by over a tenth", what)
	}
}

func startSoak(t *testing.T) *soak {
	s := &soak{ledger: &ledger{t: t}, t: t, rng: rand.New(rand.NewPCG(9, 9)), nodes: planCluster(t, 3)}
	flags := storeFlags(storetest.Mongo(t))
	for _, n := range s.nodes {
		// With GOGC set there is no ballast to hide a small leak.
		n.args, n.env = append(n.args, flags...), append(n.env, "GOGC=100")
	}
	startCluster(s.nodes)
	for i := range soakTopics {
		s.streams = append(s.streams, &stream{topic: fmt.Sprint("soak.", i), keyed: i%3 == 0})
	}
	for i := range soakResidents {
		user := fmt.Sprint("user", i)
		s.streams = append(s.streams, &stream{user: user}, &stream{user: user, durable: true})
	}
	for range soakResidents {
		s.residents = append(s.residents, s.admit(soakTopics))
	}
	var publishing sync.WaitGroup
	t.Cleanup(publishing.Wait)
	for _, flow := range s.streams {
		publishing.Go(func() {
			for t.Context().Err() == nil {
				s.publish(flow, s.nodes[rand.IntN(len(s.nodes))])
				time.Sleep(rand.N(scaled(400*time.Millisecond, time.Second)))
			}
		})
	}
	return s
}

func (s *soak) shuffled() []*peerNode {
	nodes := slices.Clone(s.nodes)
	s.rng.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

// admit connects a new user, who is in the room and follows the wildcard and some of the topics.
func (s *soak) admit(topics int) *guest {
	g := &guest{user: fmt.Sprint("user", s.made)}
	own := s.reader(g.user, func(flow *stream) bool { return flow.user == g.user })
	g.readers = []*reader{own}
	g.Client = must(client.Connect(client.Options{
		Transport: []client.Transport{client.QUIC, client.WebSocket, client.WebTransport}[s.made%3],
		OnMessage: own.event, OnGap: own.gap,
		OnState: func(state client.State) {
			if state.Status == client.Connected {
				own.confirmed()
			}
		},
		Credentials: func(context.Context) (c proto.Credentials, err error) {
			return c, s.nodes[rand.IntN(len(s.nodes))].try("POST", "/v1/credentials", object{"user": g.user, "subscribe": []string{">"}}, &c)
		},
	}))
	s.made++
	s.t.Cleanup(func() { _ = g.Close() })
	patterns := []string{"soak.*"}
	for _, i := range s.rng.Perm(soakTopics)[:topics] {
		patterns = append(patterns, s.streams[i].topic)
	}
	for _, pattern := range patterns {
		r := s.reader(g.user+" on "+pattern, func(flow *stream) bool { return flow.topic == pattern || flow.user == "" && !proto.Exact(pattern) })
		must(g.Subscribe(pattern, client.SubscribeOptions{OnEvent: r.event, OnGap: r.gap, OnSubscribed: r.confirmed}))
		g.readers = append(g.readers, r)
	}
	g.room = must(g.Presence(soakRoom, client.PresenceOptions{}))
	return g
}

// churn has users come, go and reconnect for d.
func (s *soak) churn(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(min(time.Until(end), 300*time.Millisecond)) {
		switch resident := s.residents[s.rng.IntN(soakResidents)]; s.rng.IntN(6) {
		case 0, 1:
			s.visitors = append(s.visitors, s.admit(1))
		case 2:
			s.dismiss(min(1, len(s.visitors)))
		case 3:
			_ = resident.Suspend()
		default:
			resident.Resume()
		}
	}
}

func (s *soak) dismiss(count int) {
	for _, g := range s.visitors[:count] {
		_ = g.Close()
		s.gone = append(s.gone, g.user)
	}
	s.visitors = s.visitors[count:]
}

// settle waits for the cluster to be whole, and for every promise to have been
// kept. It returns how many deliveries were lost, and reported as gaps.
func (s *soak) settle() (lost int) {
	awaitCluster(s.nodes...)
	for _, g := range s.residents {
		g.Resume()
	}
	whole := time.Now()
	for _, g := range slices.Concat(s.residents, s.visitors) {
		for _, r := range g.readers {
			s.await(func() string {
				more, owed := r.audit(whole)
				if lost += more; owed != "" {
					return fmt.Sprintf("%s; its client is %+v", owed, g.State())
				}
				return ""
			})
		}
	}
	s.dismiss(len(s.visitors))
	s.await(s.ghosts)
	s.gone = nil
	return lost
}

// await waits until there is no complaint. A session whose client left without
// a word lasts until its heartbeats are missed, which is longer than patience.
func (s *soak) await(complaint func() string) {
	for deadline := time.Now().Add(3 * patience); ; time.Sleep(50 * time.Millisecond) {
		text := complaint()
		if text == "" {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatal(text)
		}
	}
}

// ghosts complains unless every node and resident sees the residents, and nobody else.
func (s *soak) ghosts() string {
	want := map[string]bool{}
	for _, g := range s.residents {
		want[g.user] = true
	}
	names := strings.Join(slices.Sorted(maps.Keys(want)), ",")
	for _, g := range s.residents {
		if got := memberNames(g.room); got != names {
			return g.user + " sees " + got + " in the room"
		}
	}
	for _, n := range s.nodes {
		for _, user := range slices.AppendSeq(slices.Clone(s.gone), maps.Keys(want)) {
			if at := n.locate(user); (at != "") != want[user] {
				return fmt.Sprintf("%s says that %s is on %q", n.name, user, at)
			}
		}
		var room api.Presence
		if err := n.try("GET", "/v1/topics/"+soakRoom+"/presence", nil, &room); err != nil || len(room.Users) != len(want) {
			return fmt.Sprintf("%s lists %v in the room (%v)", n.name, room.Users, err)
		}
	}
	return ""
}

// footprint is the node's live heap in MiB, and its goroutines.
func (n *peerNode) footprint() (heap, goroutines float64) {
	read := func(profile, label string) (value float64) {
		req := must(http.NewRequest(http.MethodGet, "http://"+n.api+"/debug/pprof/"+profile+"?debug=1&gc=1", nil))
		req.Header.Set("Authorization", "Bearer "+n.key)
		resp, err := n.http.Do(req)
		if err != nil {
			n.t.Fatal(err)
		}
		defer resp.Body.Close()
		_, rest, _ := strings.Cut(string(must(io.ReadAll(resp.Body))), label)
		must(fmt.Sscan(rest, &value))
		return value
	}
	const live = "# HeapAlloc ="
	read("heap", live) // pools empty in two collections
	return read("heap", live) / (1 << 20), read("goroutine", "goroutine profile: total")
}
