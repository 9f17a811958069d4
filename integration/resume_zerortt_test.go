package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go/quicvarint"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

func TestResumeTakesOneRoundTrip(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		cache := client.FileCache(filepath.Join(t.TempDir(), "cache"))
		cursor := v.publish(`{"topic":"t9","data":0}`).Cursor
		payload := fmt.Sprintf("%q", strings.Repeat("x", 126))
		run := func(cursor string) (roundTrips float64) {
			v.emit("t9", payload)
			start := time.Now()
			a := launchApp(t, v.testNode, v.device(), client.Options{Cache: cache})
			var f *sdkFeed
			for i := range 10 {
				f = a.ask(fmt.Sprint("t", i), client.SubscribeOptions{Cursor: cursor})
			}
			f.want(payload)
			roundTrips = float64(time.Since(start)) / float64(virtualRTT)
			time.Sleep(time.Second) // for the ticket
			if err := a.Close(); err != nil {
				t.Fatal(err)
			}
			return roundTrips
		}
		cold, resumed := run(cursor), run("")
		t.Logf("to the first missed event: %.2f round trips cold, %.2f resumed", cold, resumed)
		if cold > 2.2 || resumed > 1.2 {
			t.Error("that is more than 2.2 or 1.2")
		}
	})
}

func TestResumeAfterTheAppRestarts(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		path := filepath.Join(t.TempDir(), "private", "cache")
		opts := client.Options{Transport: transport, Cache: client.FileCache(path)}
		a := launchApp(t, n, loopbackDevice(), opts)
		news, prices := a.follow("news", client.SubscribeOptions{}), a.follow("prices", client.SubscribeOptions{State: true})
		a.send("news", "1", client.PublishOptions{})
		a.send("prices", "10", client.PublishOptions{Key: "tea"})
		news.want("1")
		prices.want("tea=10")
		if err := a.Close(); err != nil {
			t.Fatal(err)
		}
		if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
			t.Errorf("the cache's mode is %v", mode)
		}

		n.emit("news", "2")
		n.publish(`{"user":"ann","data":3}`)
		a = launchApp(t, n, loopbackDevice(), opts)
		news, prices = a.follow("news", client.SubscribeOptions{}), a.follow("prices", client.SubscribeOptions{State: true})
		news.want("2")
		news.wantNoMore(n, "news")
		prices.want("tea=10") // the new run has no state of its own
		a.inbox.want("3")
		if state := a.reach(client.Connected); state.ZeroRTT != (transport == client.QUIC) || a.fetches.Load() != 0 {
			t.Errorf("ZeroRTT is %v, after %d calls to the backend", state.ZeroRTT, a.fetches.Load())
		}
	})
}

// An app that is killed resumes from its last periodic save, which never counts
// an event whose handler had not returned.
func TestResumeAfterTheAppIsKilled(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		path := filepath.Join(t.TempDir(), "cache")
		a := launchApp(t, v.testNode, v.device(), client.Options{Cache: client.FileCache(path)})
		gate := newHandlerGate("2")
		defer close(gate.open)
		a.follow("news", client.SubscribeOptions{OnEvent: gate.onEvent})
		v.emit("news", "1")
		time.Sleep(5 * time.Second)
		v.emit("news", "2", "3")
		time.Sleep(5 * time.Second)
		a.setOffline(true)
		a.cut()

		left := client.FileCache(path + ".left")
		if err := left.Save(must(os.ReadFile(path))); err != nil {
			t.Fatal(err)
		}
		again := launchApp(t, v.testNode, v.device(), client.Options{Cache: left})
		again.follow("news", client.SubscribeOptions{}).want("2", "3")
	})
}

func TestResumeFromAnUnreadableCacheIsAGap(t *testing.T) {
	n := startNode(t)
	for _, content := range []string{"{", `{"Version":999}`} {
		cache := client.FileCache(filepath.Join(t.TempDir(), "cache"))
		if err := cache.Save([]byte(content)); err != nil {
			t.Fatal(err)
		}
		f := launchApp(t, n, loopbackDevice(), client.Options{Cache: cache}).follow("news", client.SubscribeOptions{})
		f.want("gap news reset")
		f.wantNoMore(n, "news")
	}
}

func TestResumeWhenZeroRTTIsRejected(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		n := v.testNode
		cache := client.FileCache(filepath.Join(t.TempDir(), "cache"))
		opts := client.Options{Transport: client.QUIC, Cache: cache}
		a := launchApp(t, n, v.device(), opts)
		f := a.follow("news", client.SubscribeOptions{})
		f.wantNoMore(n, "news")
		if !a.whileAway(func() { n.emit("news", "1") }).ZeroRTT {
			t.Error("0-RTT was not accepted")
		}
		f.want("1")
		f.wantNoMore(n, "news")
		_ = a.Close()

		// To the node, a damaged ticket is like one whose key it has dropped.
		damaged := regexp.MustCompile(`"Ticket":"....`).ReplaceAll(must(cache.Load()), []byte(`"Ticket":"AAAA`))
		if err := cache.Save(damaged); err != nil {
			t.Fatal(err)
		}
		n.emit("news", "2", "3")
		opts.Setup = func(c *client.Client) error {
			_, err := c.Subscribe("news", client.SubscribeOptions{OnEvent: f.onEvent, OnGap: f.onGap})
			return err
		}
		a = launchApp(t, n, v.device(), opts)
		if a.reach(client.Connected).ZeroRTT {
			t.Error("0-RTT was accepted")
		}
		if !slices.ContainsFunc(a.socket().recording(), hasZeroRTT) {
			t.Error("0-RTT was not tried")
		}
		f.want("2", "3")
		f.wantNoMore(n, "news")
	})
}

// hasZeroRTT reports whether a datagram of QUIC version 1 has a 0-RTT packet,
// which can only come first or after Initial ones.
func hasZeroRTT(datagram []byte) bool {
	const typeBits, initial, zeroRTT = 0xb0, 0x80, 0x90
	for len(datagram) > 0 && datagram[0]&typeBits == initial {
		datagram = datagram[5:]
		for range 2 { // the connection ids
			datagram = datagram[1+datagram[0]:]
		}
		for range 2 { // the token and the payload
			length, size, _ := quicvarint.Parse(datagram)
			datagram = datagram[size+int(length):]
		}
	}
	return len(datagram) > 0 && datagram[0]&typeBits == zeroRTT
}

func TestPinsHoldOnResumedSessions(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport client.Transport) {
		n := startNode(t)
		right, wrong := n.credentials(everything("ann")), n.credentials(everything("ann"))
		wrong.Endpoints[0].CertHashes = []string{strings.Repeat("0", 64)}
		answers := make(chan proto.Credentials, 1)
		answers <- right
		a := launchApp(t, n, loopbackDevice(), client.Options{Transport: transport, Credentials: func(ctx context.Context) (proto.Credentials, error) {
			select {
			case creds := <-answers:
				return creds, nil
			case <-ctx.Done():
				return proto.Credentials{}, ctx.Err()
			}
		}})
		a.follow("news", client.SubscribeOptions{}).wantNoMore(n, "news") // by now it has a ticket

		answers <- wrong
		wantRefusal(t, a.ask("$forbidden", client.SubscribeOptions{}).Ready(patient(t)), proto.CodeForbidden)
		a.cut()
		a.reach(client.Disconnected)
		if state := receive(t, a.states); state.Err == nil || !strings.Contains(state.Err.Error(), "none of the endpoint's hashes") {
			t.Fatalf("with the wrong hashes: %+v", state)
		}
		if transport == client.QUIC && slices.ContainsFunc(a.socket().recording(), hasZeroRTT) {
			t.Error("the token went, as 0-RTT data, to a server that is no longer pinned")
		}
		answers <- right
		a.reach(client.Connected)
	})
}

func TestPromise8ReplayedZeroRTTHasNoEffect(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		watcher := launchApp(t, v.testNode, v.device(), client.Options{Credentials: client.Fixed(v.credentials(everything("bob")))})
		f := watcher.follow("news", client.SubscribeOptions{})
		a := launchApp(t, v.testNode, v.device(), client.Options{Transport: client.QUIC})
		a.follow("news", client.SubscribeOptions{})
		time.Sleep(time.Second)
		if !a.whileAway(func() {}).ZeroRTT {
			t.Fatal("0-RTT was not accepted")
		}
		a.send("news", "1", client.PublishOptions{Key: "k", Ephemeral: true}) // with no id to catch a repeat
		flight := a.socket().recording()
		replay := func(check func()) {
			time.Sleep(time.Minute) // the node forgets the connection's ids
			socket := must(v.device().listen())
			defer socket.Close()
			for _, datagram := range flight {
				must(socket.WriteTo(datagram, v.Addr()))
			}
			_ = socket.SetReadDeadline(time.Now().Add(time.Second))
			if _, _, err := socket.ReadFrom(make([]byte, 2048)); err != nil {
				t.Fatalf("the node ignored the replay, so it proves nothing: %v", err)
			}
			for range 200 {
				check()
				time.Sleep(virtualRTT)
			}
		}
		f.want("k=1")

		a.whileAway(func() {})
		f.want("deleted k")
		sessions := a.sessions.Load()
		replay(func() {
			if state := a.State(); state.Status != client.Connected || a.sessions.Load() > sessions+1 {
				t.Fatalf("the replay disturbed the real session: %+v", state)
			}
		})

		_ = a.Close()
		replay(func() {
			if v.userOnline("ann") {
				t.Fatal("the replay brought the user online")
			}
		})
		f.wantNoMore(v.testNode, "news")
	})
}
