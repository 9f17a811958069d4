//go:build linux

package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sys/unix"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
)

// storageRounds is full if STORAGE_TEST_FULL is set, as `task test:storage` does.
func storageRounds(short, full int) int {
	if os.Getenv("STORAGE_TEST_FULL") != "" {
		return full
	}
	return short
}

func storeFlags(c store.Config) []string {
	return []string{"--store", c.Store, "--store-timeout", c.StoreTimeout.String(), "--store-pool", fmt.Sprint(c.StorePool)}
}

// loneNode is a `buzz serve` process that is in no cluster.
type loneNode struct{ *peerNode }

func startLoneNode(t testing.TB, c store.Config) loneNode {
	n := loneNode{planCluster(t, 1)[0]}
	n.args = append([]string{"serve", "--listen", n.listen, "--api-listen", n.api, "--data", t.TempDir()}, storeFlags(c)...)
	n.start()
	return n
}

func (n loneNode) start() {
	n.process = startProcess(n.t, n.env, n.args...)
	eventually(n.t, "the node is ready", func() bool { return n.try(http.MethodGet, "/readyz", nil, nil) == nil })
}

// store sends a durable message whose id is its data, and returns its status.
func (n *peerNode) store(user, data string) (string, error) {
	var r publishResult
	err := n.try(http.MethodPost, "/v1/publish", object{"user": user, "durable": true, "id": data[:min(len(data), 32)], "data": data}, &r)
	return r.Status, err
}

// messages connects to this node alone, and gives the user's events as the strings that they hold.
func (n *peerNode) messages(user string) (*client.Client, <-chan string) {
	got := make(chan string, 1<<16)
	return n.connect(user, client.Options{
		Credentials: client.Fixed(n.credentials(user, true)),
		OnMessage:   func(e client.Event) { got <- strings.Trim(string(e.Data), `"`) },
	}), got
}

// Each sender numbers its messages, and repeats the one that got no answer. So
// each inbox must hold each of its senders' numbers once, in order.
func TestPromise7DurableSendsSurviveKill9(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, c store.Config) {
		const senders, users = 16, 4
		n := startLoneNode(t, c)
		var answered [senders]int
		var total, repeats atomic.Int64
		send := func(s int) bool {
			status, err := n.store(fmt.Sprint("user", s%users), fmt.Sprint(s, " ", answered[s]))
			if err != nil {
				return false
			}
			if answered[s]++; status == "duplicate" {
				repeats.Add(1)
			}
			total.Add(1)
			return true
		}
		random := rand.New(rand.NewPCG(7, 7))
		for range storageRounds(4, 50) {
			var sending sync.WaitGroup
			enough := total.Load() + 50 + random.Int64N(200)
			for s := range senders {
				sending.Go(func() {
					for send(s) {
					}
				})
			}
			for deadline := time.Now().Add(patience); total.Load() < enough && time.Now().Before(deadline); {
				time.Sleep(100 * time.Microsecond)
			}
			n.kill()
			if sending.Wait(); total.Load() < enough {
				t.Fatal("the sends stopped before the kill")
			}
			n.start()
		}
		for s := range senders {
			eventually(t, "the last send is answered", func() bool { return send(s) })
		}
		for user := range users {
			_, got := n.messages(fmt.Sprint("user", user))
			var next [senders]int
			left := 0
			for s := user; s < senders; s += users {
				left += answered[s]
			}
			for ; left > 0; left-- {
				var s, i int
				if _, err := fmt.Sscan(receive(t, got), &s, &i); err != nil || i != next[s] {
					t.Fatalf("sender %d: got message %d, want %d (%v)", s, i, next[s], err)
				}
				next[s]++
			}
		}
		t.Logf("%d sends were answered and delivered; %d had been stored by a try that got no answer", total.Load(), repeats.Load())
	})
}

// wantLivePush checks that an event for a user gets through.
func (n *peerNode) wantLivePush(user string, got <-chan string) {
	n.t.Helper()
	n.publish(object{"user": user, "data": "live"})
	wantNext(n.t, got, "live")
}

func TestAFullDiskRefusesSendsAndDamagesNothing(t *testing.T) {
	t.Parallel()
	c := storetest.Pebble(t)
	c.StoreTimeout = 2 * time.Second
	n := startLoneNode(t, c)
	_, live := n.messages("bob")
	limitFiles := func(bytes uint64) {
		if err := unix.Prlimit(n.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Fatal(err)
		}
	}
	sent := 0
	message := func(i int) string { return fmt.Sprintf("%-4000d", i) }
	send := func() error {
		_, err := n.store("ann", message(sent))
		if err == nil {
			sent++
		}
		return err
	}
	fill := func() {
		limitFiles(100 << 10)
		eventually(t, "the disk is full", func() bool { err := send(); return err != nil && strings.Contains(err.Error(), "disk is full") })
		// The write that is stuck must not count as a first try that succeeded.
		if err := send(); err == nil || !strings.HasPrefix(err.Error(), "503") || !strings.Contains(err.Error(), "disk is full") {
			t.Fatalf("got %v", err)
		}
	}
	fill()
	n.wantLivePush("bob", live)
	limitFiles(unix.RLIM_INFINITY)
	eventually(t, "sends work again", func() bool { return send() == nil })

	fill()
	n.kill()
	n.start()
	eventually(t, "sends work again", func() bool { return send() == nil })
	_, got := n.messages("ann")
	for i := range sent {
		wantNext(t, got, message(i))
	}
}

// TestPausedMongoDB checks all but the latency of live push, which bench/ measures.
func TestPausedMongoDB(t *testing.T) {
	t.Parallel()
	server := must(storetest.StartMongod())
	t.Cleanup(server.Stop)
	c := server.Config()
	c.StoreTimeout = 2 * time.Second
	n := startLoneNode(t, c)
	_, live := n.messages("bob")
	admin := must(mongo.Connect(options.Client().ApplyURI(c.Store)))
	defer func() { _ = admin.Disconnect(context.Background()) }()
	connections := func() int64 {
		status := must(admin.Database("admin").RunCommand(patient(t), bson.M{"serverStatus": 1}).Raw())
		return status.Lookup("connections", "totalCreated").AsInt64()
	}

	var stored, refused, quick atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	defer sending.Wait()
	defer stop()
	for s := range 32 {
		sending.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				began := time.Now()
				if _, err := n.store(fmt.Sprint(s, " ", i), "1"); err == nil {
					stored.Add(1)
				} else if !strings.HasPrefix(err.Error(), "503") {
					t.Error(err)
				} else if refused.Add(1); time.Since(began) < c.StoreTimeout/2 {
					quick.Add(1)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	eventually(t, "sends are stored", func() bool { return stored.Load() > 100 })
	before, paused := connections(), time.Now()
	_ = server.Process.Signal(syscall.SIGSTOP)
	eventually(t, "sends fail without waiting", func() bool {
		n.wantLivePush("bob", live)
		return quick.Load() > 200 && time.Since(paused) > time.Duration(storageRounds(0, 10))*time.Second
	})
	_ = server.Process.Signal(syscall.SIGCONT)
	enough := stored.Load() + 100
	eventually(t, "sends are stored again", func() bool { return stored.Load() > enough })
	opened := connections() - before
	if opened > int64(4*c.StorePool) {
		t.Errorf("a pool of %d opened %d connections", c.StorePool, opened)
	}
	t.Logf("%d of %d refusals were quick; a pool of %d opened %d connections", quick.Load(), refused.Load(), c.StorePool, opened)
}

func TestClusterWithAStore(t *testing.T) {
	t.Parallel()
	url, heard := receiveWebhooks(t)
	nodes, flags := planCluster(t, 3), storeFlags(storetest.Mongo(t))
	for _, n := range nodes {
		n.args = append(n.args, flags...)
	}
	a, b, c := startCluster(nodes)[0], nodes[1], nodes[2]

	t.Run("a send races a connect", func(t *testing.T) { sendRacesConnect(t, nodes) })
	t.Run("a pipeline keeps its order", func(t *testing.T) {
		backend := must(client.NewBackend("http://"+a.api, a.key, client.BackendOptions{}))
		defer backend.Close()
		for i := range 2000 {
			_ = backend.PublishAsync(patient(t), client.Message{User: fmt.Sprint("piped", i%10), Durable: true, Data: padded(i, 100)}, nil)
		}
		if err := backend.Flush(patient(t)); err != nil {
			t.Fatal(err)
		}
		for user := range 10 {
			_, got := b.messages(fmt.Sprint("piped", user))
			for i := user; i < 2000; i += 10 {
				wantNext(t, got, string(padded(i, 100)))
			}
		}
	})
	t.Run("a preference holds at once on every node", func(t *testing.T) {
		for i := range 30 {
			user := fmt.Sprint("picky", i%5)
			method, want := []string{http.MethodPut, http.MethodDelete}[i%2], []string{"muted", "offline"}[i%2]
			nodes[i%3].call(method, "/v1/users/"+user+"/muted/offers", nil, nil)
			if got := c.publish(object{"user": user, "category": "offers", "data": 1}).Status; got != want {
				t.Fatalf("after a %s the send was %s", method, got)
			}
		}
	})
	t.Run("a revocation closes sessions on every node", func(t *testing.T) {
		one, other := hold(t, b.credentials("thief", true)).wantConnected(), hold(t, c.credentials("thief", true)).wantConnected()
		a.call(http.MethodPost, "/v1/tokens/"+one.tokenID()+"/revoke", nil, nil)
		one.wantStopped("unauthorized")
		a.call(http.MethodPost, "/v1/users/thief/revoke", nil, nil)
		other.wantStopped("unauthorized")
	})
	t.Run("a node dies", func(t *testing.T) {
		for _, n := range nodes {
			n.kill()
			n.env = append(n.env, "BUZZ_WEBHOOK_URL="+url, "BUZZ_WEBHOOK_SECRET="+webhookSecret,
				"BUZZ_WEBHOOK_OFFLINE_AFTER=100ms", "BUZZ_WEBHOOK_EVENTS=user.online,user.offline")
		}
		nodeDies(t, startCluster(nodes), heard)
	})
}

func sendRacesConnect(t *testing.T, nodes []*peerNode) {
	online, rounds := 0, storageRounds(150, 1000)
	random := rand.New(rand.NewPCG(3, 4))
	var took time.Duration // to connect, lately
	for i := range rounds {
		user, sender := fmt.Sprint("racer", i%50), nodes[(i+1)%3]
		creds, got := nodes[i%3].credentials(user, true), make(chan string, 8)
		var states atomic.Int32
		var outcome api.Outcome
		sent := make(chan error)
		// Either may start first, by up to the time that a connect takes.
		lead := time.Duration((2*random.Float64() - 1) * float64(took))
		time.AfterFunc(lead, func() {
			sent <- sender.try(http.MethodPost, "/v1/publish", object{"user": user, "durable": true, "data": i}, &outcome)
		})
		time.Sleep(-lead)
		began := time.Now()
		c := must(client.Connect(client.Options{
			Credentials: client.Fixed(creds),
			OnState:     func(client.State) { states.Add(1) },
			OnMessage:   func(e client.Event) { got <- string(e.Data) },
		}))
		_ = c.Ready(patient(t))
		took = min(time.Since(began), 50*time.Millisecond)
		if err := receive(t, sent); err != nil {
			t.Fatal(err)
		}
		// On a busy machine, the round before may have closed before its acknowledgement was taken.
		for receive(t, got) != fmt.Sprint(i) {
		}
		if _ = c.Close(); states.Load() > 1 {
			t.Fatalf("round %d took a reconnect", i)
		}
		if *outcome.Online {
			online++
		}
	}
	t.Logf("all %d arrived; %d were sent when the user was online", rounds, online)
}

// nodeDies has enough users that some have their home on the node that dies.
func nodeDies(t *testing.T, nodes []*peerNode, heard <-chan string) {
	const users = 20
	wantEach := func(kind string) {
		t.Helper()
		for seen := map[string]bool{}; len(seen) < users; {
			if hook := receive(t, heard); strings.Contains(hook, " doomed") {
				if !strings.HasPrefix(hook, kind) || seen[hook] {
					t.Fatalf("got %s, want each user's %s once", hook, kind)
				}
				seen[hook] = true
			}
		}
	}
	var clients []*client.Client
	for i := range users {
		user := fmt.Sprint("doomed", i)
		clients = append(clients, nodes[2].connect(user, client.Options{Credentials: client.Fixed(nodes[2].credentials(user, true))}))
		must(nodes[0].store(user, "kept"))
	}
	wantEach("user.online")
	nodes[2].kill()
	for _, c := range clients {
		_ = c.Close()
	}
	wantEach("user.offline")
	awaitCluster(nodes[:2]...)
	for i := range users {
		if status := must(nodes[0].store(fmt.Sprint("doomed", i), "kept")); status != "duplicate" {
			t.Errorf("a repeat was %s", status)
		}
		_, got := nodes[1].messages(fmt.Sprint("doomed", i))
		wantNext(t, got, "kept")
	}
}

func TestClusterWithNoStore(t *testing.T) {
	t.Parallel()
	nodes := planCluster(t, 3)
	a, b := startCluster(nodes[:2])[0], nodes[1]
	_, live := b.messages("ann")
	a.publish(object{"user": "ann", "category": "news", "data": "live"})
	wantNext(t, live, "live")
	_, sending := a.store("ann", "1")
	for _, err := range []error{sending, a.try(http.MethodPut, "/v1/users/ann/muted/c", nil, nil), a.try(http.MethodPost, "/v1/users/x/revoke", nil, nil)} {
		if err == nil || !strings.Contains(err.Error(), "--store") {
			t.Errorf("got %v", err)
		}
	}

	session := hold(t, b.credentials("bob", true)).wantConnected()
	a.call(http.MethodPost, "/v1/users/bob/refresh", nil, nil)
	session.wantStopped("token_stale")
	nodes[2].start()
	awaitCluster(nodes...)
	creds := nodes[2].credentials("bob", true)
	creds.Token = session.creds.Token
	hold(t, creds).wantStopped("token_stale")
}
