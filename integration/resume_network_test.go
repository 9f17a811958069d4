package integration

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func TestMigrationKeepsTheSession(t *testing.T) {
	for _, transport := range []client.Transport{client.QUIC, client.WebTransport} {
		t.Run(transport.String(), func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, v *virtualNode) {
				a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
				f := a.follow("news", client.SubscribeOptions{})
				move := func(number string) {
					time.Sleep(10 * time.Second)
					a.socket().dead.Store(true)
					v.emit("news", number)
					a.NetworkChanged()
					f.want(number)
					a.send("other", number, client.PublishOptions{})
				}
				for _, number := range counting(1, 3) {
					move(number)
				}
				if got := a.sessions.Load(); got != 1 {
					t.Fatalf("it took %d sessions", got)
				}
				for _, number := range counting(4, 20) { // more sockets than a connection keeps
					move(number)
				}
			})
		})
	}
}

func TestMigrationOnRealSockets(t *testing.T) {
	n := startNode(t)
	a := connectApp(t, n, client.QUIC)
	f := a.follow("news", client.SubscribeOptions{})
	old := a.socket()
	old.dead.Store(true)
	n.emit("news", "1")
	a.NetworkChanged()
	f.want("1")
	f.wantNoMore(n, "news")
	if a.socket() == old {
		t.Error("the client has no new socket")
	}
}

func TestFallbackWhereUDPIsDropped(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		d := v.device()
		d.dropUDP.Store(true)
		start := time.Now()
		a := launchApp(t, v.testNode, d, client.Options{})
		f := a.follow("news", client.SubscribeOptions{})
		if state, took := a.reach(client.Connected), time.Since(start); state.Transport != client.WebSocket || took > time.Second {
			t.Fatalf("connected over %v after %v", state.Transport, took)
		}

		d.dropUDP.Store(false)
		if state := a.whileAway(func() { v.emit("news", "1") }); state.Transport != client.QUIC {
			t.Fatalf("with UDP back, connected over %v", state.Transport)
		}
		f.want("1")
		time.Sleep(time.Second)

		// Migration fails, and so does 0-RTT, whose hello must be said again.
		d.dropUDP.Store(true)
		v.emit("news", "2")
		a.NetworkChanged()
		f.want("2")
		f.wantNoMore(v.testNode, "news")
		if state := a.State(); state.Transport != client.WebSocket {
			t.Fatalf("after moving to a network without UDP: %+v", state)
		}
	})
}

func TestWebSocketBehindATLSProxy(t *testing.T) {
	n := startNode(t, func(c *node.Config) { c.PlainTCP = true })
	proxy := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Addr().String()}))
	t.Cleanup(proxy.Close)
	creds := n.credentials(everything("ann"))
	creds.Endpoints[0].WebSocketURL = "wss://" + proxy.Listener.Addr().String() + proto.SessionPath
	opts := client.Options{Transport: client.WebSocket, Credentials: client.Fixed(creds)}

	stranger := launchApp(t, n, loopbackDevice(), opts)
	if state := receive(t, stranger.states); state.Status != client.Disconnected || !strings.Contains(state.Err.Error(), "certificate") {
		t.Fatalf("with a proxy that it does not trust: %+v", state)
	}
	_ = stranger.Close()

	opts.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	opts.TLS.RootCAs.AddCert(proxy.Certificate())
	a := launchApp(t, n, loopbackDevice(), opts)
	f := a.follow("news", client.SubscribeOptions{})
	a.send("news", "1", client.PublishOptions{})
	a.whileAway(func() { n.emit("news", "2") })
	f.want("1", "2")
}

func TestEndpointsAreTriedInTurn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		creds := v.credentials(everything("ann"))
		creds.Endpoints = slices.Insert(creds.Endpoints, 0, proto.Endpoint{URL: "nonsense"}, proto.Endpoint{URL: "https://192.0.2.1:9"})
		v.endpoint(1, 9) // it never answers
		a := launchApp(t, v.testNode, v.device(), client.Options{Credentials: client.Fixed(creds)})
		if state := receive(t, a.states); state.Status != client.Connected {
			t.Fatalf("%+v", state)
		}
		time.Sleep(time.Second)
		if !a.whileAway(func() {}).ZeroRTT {
			t.Error("the endpoint that worked was not tried first")
		}
	})
}

func TestProbesFindADeadConnection(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		a := launchApp(t, v.testNode, v.device(), client.Options{Transport: client.QUIC})
		f := a.follow("news", client.SubscribeOptions{})
		time.Sleep(5 * time.Second)

		a.socket().dead.Store(true)
		v.emit("news", "1")
		a.reach(client.Disconnected)
		f.want("1")

		// The event is accepted and its answer lost, so only its id prevents a repeat.
		a.reach(client.Connected)
		a.socket().deaf.Store(true)
		start := time.Now()
		if result := a.send("news", "2", client.PublishOptions{}); result.Status != proto.Published || time.Since(start) > 8*time.Second {
			t.Errorf("%v after %v", result.Status, time.Since(start))
		}
		f.want("2")
		f.wantNoMore(v.testNode, "news")

		a.reach(client.Connected)
		time.Sleep(5 * time.Second)
		v.crash()
		a.Resume()
		if err := a.reach(client.Disconnected).Err; !errors.As(err, new(*quic.StatelessResetError)) {
			t.Errorf("the probe drew no stateless reset: %v", err)
		}
		f.want("gap news reset")
	})
}

func TestUserStaysOnlineWhenTheOldConnectionTimesOut(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		inVirtualTime(t, func(t *testing.T, v *virtualNode) {
			// The node can tell that one old connection is the same client's, but not the other.
			gone := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			gone.reach(client.Connected)
			gone.setOffline(true)
			gone.cut()
			a := launchApp(t, v.testNode, v.device(), client.Options{Transport: transport})
			a.reach(client.Connected)
			a.whileAway(func() {})
			for range 180 {
				if time.Sleep(time.Second); !v.userOnline("ann") {
					t.Fatal("the user went offline")
				}
			}
			v.publish(`{"user":"ann","data":1}`)
			a.inbox.want("1")
			_ = a.Close()
			eventually(t, "the user is offline", func() bool { return !v.userOnline("ann") })
		})
	})
}

func TestReconnectObeysAdvice(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		first := launchApp(t, v.testNode, v.device(), client.Options{})
		first.reach(client.Connected)
		second := launchApp(t, v.testNode, v.device(), client.Options{})
		refusal, ok := errors.AsType[*proto.Error](second.reach(client.Disconnected).Err)
		if !ok || refusal.RetryAfter < time.Second {
			t.Fatalf("refused with %v", refusal)
		}
		start := time.Now()
		_ = first.Close()
		second.Resume() // which skips the backoff, but not the advice
		if second.reach(client.Connected); time.Since(start) < refusal.RetryAfter {
			t.Errorf("back after %v, when told to wait %v", time.Since(start), refusal.RetryAfter)
		}
	}, func(c *node.Config) { c.MaxUserSessions = 1 })
}

func TestSuspendAndOfflinePublishes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		a := launchApp(t, v.testNode, v.device(), client.Options{OfflineWait: 10 * time.Second})
		f := a.follow("news", client.SubscribeOptions{})
		if err := a.Suspend(); err != nil {
			t.Fatal(err)
		}
		a.reach(client.Suspended)
		start := time.Now()
		if _, err := a.Publish(t.Context(), "news", []byte("lost"), client.PublishOptions{}); !errors.Is(err, client.ErrOffline) || time.Since(start) != 10*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		if v.userOnline("ann") {
			t.Error("a suspended user is online")
		}
		v.emit("news", "1")
		time.AfterFunc(5*time.Second, a.Resume)
		a.send("news", "2", client.PublishOptions{})
		f.want("1", "2")

		a.socket().deaf.Store(true)
		a.setOffline(true)
		_, err := a.Publish(t.Context(), "news", []byte("3"), client.PublishOptions{})
		if !errors.Is(err, client.ErrUnconfirmed) || errors.Is(err, client.ErrOffline) {
			t.Errorf("a publish whose answer was lost: %v", err)
		}
	})
}
