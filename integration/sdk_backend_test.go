package integration

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func backendOn(n *testNode, d *device, key string, opts client.BackendOptions) *client.Backend {
	opts.HTTP = &http.Client{Transport: &http.Transport{DialContext: d.dial, DisableKeepAlives: true}}
	b := must(client.NewBackend(n.APIURL(), key, opts))
	n.t.Cleanup(func() { _ = b.Close() })
	return b
}

func TestBackendPublishesToTopicsAndUsers(t *testing.T) {
	n := startNode(t)
	a, b := connectApp(t, n, client.QUIC), n.backend()
	f := a.follow("news", client.SubscribeOptions{})
	for _, step := range []struct {
		m    client.Message
		want proto.Status
	}{
		{client.Message{Topic: "news", Data: []byte("1"), ID: "x"}, proto.Published},
		{client.Message{Topic: "news", Data: []byte("2"), ID: "x"}, proto.Duplicate},
		{client.Message{Topic: "news", Key: "k", Delete: true}, proto.Published},
		{client.Message{User: "ann", Data: []byte("3")}, proto.Online},
		{client.Message{User: "bob", Data: []byte("4")}, proto.Offline},
	} {
		if got := must(b.Publish(patient(t), step.m)).Status; got != step.want {
			t.Errorf("%+v: %v, want %v", step.m, got, step.want)
		}
	}
	f.want("1", "deleted k")
	a.inbox.want("3")
}

func TestBackendRefusalsTouchOnlyTheirMessage(t *testing.T) {
	n := startNode(t)
	b := n.backend()
	f := connectApp(t, n, client.QUIC).follow("news", client.SubscribeOptions{})
	wantRefusal(t, b.PublishAsync(t.Context(), client.Message{Topic: "\xff"}, nil), proto.CodeInvalid)
	for _, size := range []int{n.cfg.Limits.MaxPayload + 1, 1 << 20} { // the second would end the stream
		for _, data := range [][]byte{[]byte("1"), make([]byte, size), []byte("2")} {
			if err := b.PublishAsync(t.Context(), client.Message{Topic: "news", Data: data}, nil); err != nil {
				t.Fatal(err)
			}
		}
		wantRefusal(t, b.Flush(patient(t)), proto.CodeTooLarge)
		f.want("1", "2")
	}
	if err := b.Flush(patient(t)); err != nil {
		t.Errorf("a failure was reported twice: %v", err)
	}
	_, err := b.Credentials(patient(t), client.CredentialsRequest{User: "ann", Subscribe: []string{"a..b"}})
	wantRefusal(t, err, proto.CodeInvalid)

	stranger := backendOn(n, loopbackDevice(), "wrong", client.BackendOptions{})
	_, err = stranger.Publish(patient(t), client.Message{Topic: "news"})
	wantRefusal(t, err, proto.CodeUnauthorized)
	_, err = stranger.Credentials(patient(t), client.CredentialsRequest{User: "ann"})
	wantRefusal(t, err, proto.CodeUnauthorized)
}

// muffled is a connection that can lose all that it receives.
type muffled struct {
	net.Conn
	deaf *atomic.Bool
}

func (c muffled) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.deaf.Load() {
			return n, err
		}
	}
}

func TestBackendRetriesOnlyWhatHasAnID(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, v *virtualNode) {
		f := launchApp(t, v.testNode, v.device(), client.Options{}).follow("news", client.SubscribeOptions{})
		var deaf atomic.Bool
		d := &device{dialTCP: func(ctx context.Context, _, _ string) (net.Conn, error) {
			deaf.Store(false)
			conn, err := v.api.Load().dial(ctx)
			return muffled{conn, &deaf}, err
		}}
		b := backendOn(v.testNode, d, v.APIKey(), client.BackendOptions{MaxInFlight: 2})
		outcomes := make(chan error, 8)
		publish := func(ctx context.Context, data, id string) error {
			return b.PublishAsync(ctx, client.Message{Topic: "news", Data: []byte(data), ID: id}, func(_ client.Result, err error) { outcomes <- err })
		}
		wantOutcomes := func(wanted ...error) {
			t.Helper()
			for _, want := range wanted {
				if got := <-outcomes; !errors.Is(got, want) {
					t.Fatalf("got %v, want %v", got, want)
				}
			}
		}
		_ = publish(t.Context(), "1", "")
		wantOutcomes(nil)

		deaf.Store(true)
		_, _ = publish(t.Context(), "2", ""), publish(t.Context(), "3", "three")
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := publish(brief, "over", ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("past MaxInFlight: %v", err)
		}
		_ = publish(t.Context(), "4", "")
		wantOutcomes(client.ErrUnconfirmed, nil, nil)
		f.want("1", "2", "3", "4")

		d.setOffline(true)
		d.cut()
		time.Sleep(time.Second)
		_ = publish(t.Context(), "never", "")
		wantOutcomes(client.ErrOffline)
		_ = publish(t.Context(), "5", "")
		time.Sleep(5 * time.Second)
		d.setOffline(false)
		wantOutcomes(nil)
		f.want("5")
	})
}

func TestBackendKeepsOrderAcrossCuts(t *testing.T) {
	const total = 5000
	n := startNode(t, func(c *node.Config) { c.Queue.QueueDelay = patience })
	f := connectApp(t, n, client.QUIC).follow("news", client.SubscribeOptions{})
	d := loopbackDevice()
	b := backendOn(n, d, n.APIKey(), client.BackendOptions{MaxInFlight: 100})
	for i := 1; i <= total; i++ {
		number := strconv.Itoa(i)
		if err := b.PublishAsync(patient(t), client.Message{Topic: "news", Data: []byte(number), ID: number}, nil); err != nil {
			t.Fatal(err)
		}
		if i%500 == 0 {
			d.cut()
		}
	}
	if err := b.Flush(patient(t)); err != nil {
		t.Fatal(err)
	}
	f.want(counting(1, total)...)
	f.wantNoMore(n, "news")
}

func TestBackendRefreshesAUserOfAnyName(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	b, bystander := n.backend(), n.credentials(everything("a")).Token
	for _, user := range []string{"ann@example.com", "a/b", ".", "..", "b/../a", "%61", "a?b#c", "安 😀"} {
		old := n.credentials(everything(user)).Token
		if err := b.Refresh(patient(t), user); err != nil {
			t.Fatalf("%q: %v", user, err)
		}
		dialRaw(n, nil).hello(old).wantClose(proto.CodeTokenStale)
	}
	dialRaw(n, nil).hello(bystander).wantSubscribe("news", "")
	wantRefusal(t, b.Refresh(patient(t), ""), proto.CodeInvalid)
}

func TestBackendOutlastsAGracefulRestart(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	b := n.backend()
	must(b.Publish(patient(t), client.Message{Topic: "news"}))
	sending, stop := context.WithCancel(patient(t))
	full := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for i := 0; b.PublishAsync(sending, client.Message{Topic: "news"}, nil) == nil; i++ {
			if i == 20_000 {
				close(full)
			}
		}
	})
	receive(t, full)
	n.restart()
	stop()
	sender.Wait()
	if err := b.Flush(patient(t)); err != nil {
		t.Error(err)
	}
}

func TestBackendRefusesNamesThatJSONWouldChange(t *testing.T) {
	t.Parallel()
	b := startNode(t).backend()
	for _, req := range []client.CredentialsRequest{{User: "\xff"}, {User: "ann", Device: "\xff"}, {User: "ann", SharedKeys: []string{"\xff"}}} {
		_, err := b.Credentials(patient(t), req)
		wantRefusal(t, err, proto.CodeInvalid)
	}
}
