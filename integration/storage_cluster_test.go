//go:build linux

package integration

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/store/storetest"
)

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
			_, got := b.in(t).messages(fmt.Sprint("piped", user))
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
	stale := a.credentials("demoted", true).Token
	t.Run("refresh", func(t *testing.T) { refreshAnywhere(t, a.in(t), b.in(t), c.in(t)) })
	for _, n := range nodes {
		n.kill()
		n.env = append(n.env, "BUZZ_WEBHOOK_URL="+url, "BUZZ_WEBHOOK_SECRET="+webhookSecret,
			"BUZZ_WEBHOOK_OFFLINE_AFTER=100ms", "BUZZ_WEBHOOK_EVENTS=user.online,user.offline")
	}
	for _, n := range startCluster(nodes) {
		n.holdToken(stale).wantStopped("token_stale")
	}
	t.Run("a node dies", func(t *testing.T) { nodeDies(t, nodes, heard) })
}

func sendRacesConnect(t *testing.T, nodes []*peerNode) {
	online, rounds := 0, storageRounds(60, 1000)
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

	stale := b.credentials("bob", true).Token
	a.call(http.MethodPost, "/v1/users/bob/refresh", nil, nil)
	nodes[2].start()
	awaitCluster(nodes...)
	nodes[2].holdToken(stale).wantStopped("token_stale")
}
