package integration

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// appBackend is an app's backend, whose grants a test can change.
type appBackend struct {
	n      *testNode
	ttl    time.Duration
	grants atomic.Pointer[proto.Grants]
}

func newAppBackend(n *testNode, ttl time.Duration, subscribe ...string) *appBackend {
	b := &appBackend{n: n, ttl: ttl}
	b.grant("ann", subscribe...)
	return b
}

func (b *appBackend) grant(user string, subscribe ...string) {
	b.grants.Store(&proto.Grants{User: user, Subscribe: subscribe, Publish: []string{">"}})
}

func (b *appBackend) credentials(context.Context) (proto.Credentials, error) {
	return b.n.Credentials(*b.grants.Load(), b.ttl)
}

func (b *appBackend) refresh() {
	b.n.t.Helper()
	if a := b.n.call(http.MethodPost, "/v1/users/ann/refresh", nil); a.status/100 != 2 {
		b.n.t.Fatalf("refresh: %d %s", a.status, a.body)
	}
}

func TestTokenIsRenewedInPlace(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			backend := newAppBackend(v.testNode, time.Minute, "news")
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport, Credentials: backend.credentials})
			f := a.follow("news", client.SubscribeOptions{})
			time.Sleep(5 * time.Minute)
			f.wantNoMore(v.testNode, "news")
			if sessions, fetches := a.sessions.Load(), a.fetches.Load(); sessions != 1 || fetches > 9 {
				t.Errorf("%d sessions and %d tokens", sessions, fetches)
			}

			a.reach(client.Connected)
			backend.grant("bob", "news")
			if user := a.reach(client.Connected).User; user != "bob" {
				t.Errorf("with bob's token, the user is %q", user)
			}
		})
	})
}

func TestRefreshChangesGrantsLiveAndOnResume(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		backend := newAppBackend(n, time.Hour, "a", "b", "c")
		app := launchApp(t, n, loopbackDevice(), client.Options{Transport: transport, Credentials: backend.credentials})
		a, b, c := app.follow("a", client.SubscribeOptions{}), app.follow("b", client.SubscribeOptions{}), app.follow("c", client.SubscribeOptions{})

		backend.grant("ann", "b", "c", "d")
		backend.refresh()
		n.emit("a", "1")
		d := app.ask("d", client.SubscribeOptions{}) // these two meet a stale token
		app.send("c", "2", client.PublishOptions{})
		wantRefusal(t, receive(t, a.failed), proto.CodeForbidden)
		c.want("2")
		d.live()
		if got := app.sessions.Load(); got != 1 {
			t.Errorf("it took %d sessions", got)
		}

		app.whileAway(func() {
			backend.grant("ann", "c")
			backend.refresh()
			n.emit("b", "3")
			n.emit("c", "4")
		})
		wantRefusal(t, receive(t, b.failed), proto.CodeForbidden)
		c.want("4")
		if len(a.seen)+len(b.seen) > 0 {
			t.Error("an event arrived after its grant was taken away")
		}
	})
}

func TestForbiddenSubscribeRefetchesOnce(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		backend := newAppBackend(n, time.Hour, "a")
		a := launchApp(t, n, loopbackDevice(), client.Options{Transport: transport, Credentials: backend.credentials})
		a.reach(client.Connected)
		backend.grant("ann", "a", "b")
		a.follow("b", client.SubscribeOptions{}).wantNoMore(n, "b")

		f := a.ask("c", client.SubscribeOptions{})
		wantRefusal(t, f.Ready(patient(t)), proto.CodeForbidden)
		wantRefusal(t, receive(t, f.failed), proto.CodeForbidden)
		if sessions, fetches := a.sessions.Load(), a.fetches.Load(); sessions != 1 || fetches != 3 {
			t.Errorf("%d sessions and %d fetches, want 1 and 3", sessions, fetches)
		}
	})
}

func TestSlowCredentials(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		calls := make(chan chan proto.Credentials)
		a := launchApp(t, n, loopbackDevice(), client.Options{Transport: transport, Credentials: func(context.Context) (proto.Credentials, error) {
			answer := make(chan proto.Credentials)
			select {
			case calls <- answer:
			case <-t.Context().Done():
			}
			select { // deaf to its context, as a careless app is
			case creds := <-answer:
				return creds, nil
			case <-t.Context().Done():
				return proto.Credentials{}, t.Context().Err()
			}
		}})
		pending := receive(t, calls)
		f := a.ask("news", client.SubscribeOptions{})
		pending <- n.credentials(everything("ann"))
		f.live()
		f.wantNoMore(n, "news")

		forbidden := a.ask("$forbidden", client.SubscribeOptions{})
		late := receive(t, calls)
		forbidden.Unsubscribe()
		a.whileAway(func() {})
		late <- n.credentials(proto.Grants{User: "mallory"})
		f.wantNoMore(n, "news")
		if user := a.whileAway(func() { n.emit("news", "1") }).User; user != "ann" {
			t.Errorf("the late answer made the user %q", user)
		}
		f.want("1")
	})
}

func TestFixedTokenExpiresOnceAndIsRevived(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			short := func() proto.Credentials { return must(v.Credentials(everything("ann"), 20*time.Second)) }
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport, Credentials: client.Fixed(short())})
			f := a.follow("news", client.SubscribeOptions{})
			for _, number := range counting(1, 2) {
				wantRefusal(t, a.reach(client.Stopped).Err, proto.CodeTokenExpired)
				fetches := a.fetches.Load()
				time.Sleep(time.Minute)
				if len(a.states) > 0 || a.fetches.Load() != fetches {
					t.Fatal("a stopped client went on trying")
				}
				_, err := a.Publish(t.Context(), "news", nil, client.PublishOptions{})
				wantRefusal(t, err, proto.CodeTokenExpired)

				v.emit("news", number)
				a.SetToken(short().Token)
				if err := a.Ready(patient(t)); err != nil {
					t.Fatal(err)
				}
				f.want(number)
			}

			a.SetToken(v.credentials(everything("ann")).Token)
			time.Sleep(time.Minute)
			if state := a.State(); state.Status != client.Connected || a.sessions.Load() != 3 {
				t.Errorf("a token set in time did not keep the session: %+v", state)
			}
		})
	})
}
