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
		for range storageRounds(3, 50) {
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
