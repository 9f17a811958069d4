// Package integration tests buzz from outside: real sockets, processes and browsers.
package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// patience bounds every wait. It is long because only a failing test uses it up.
const patience = 30 * time.Second

// testNode is a node in this process, on loopback ports of its own.
type testNode struct {
	*node.Node
	t    testing.TB
	cfg  node.Config
	http *http.Client
}

// startNode starts a node with default settings and any changes to them. It
// is closed when the test ends.
func startNode(t testing.TB, changes ...func(*node.Config)) *testNode {
	t.Helper()
	n := &testNode{t: t, cfg: node.DefaultConfig(), http: &http.Client{Transport: new(http.Transport), Timeout: patience}}
	n.cfg.Node, n.cfg.Data = "test", t.TempDir()
	n.cfg.Listen, n.cfg.APIListen = "127.0.0.1:0", "127.0.0.1:0"
	n.cfg.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	for _, change := range changes {
		change(&n.cfg)
	}
	n.start()
	t.Cleanup(n.stop)
	return n
}

// start starts a stopped node again, with the same ports and data directory.
func (n *testNode) start() {
	n.t.Helper()
	started, err := node.Start(n.cfg)
	if err != nil {
		n.t.Fatal(err)
	}
	n.Node = started
	n.cfg.Listen, n.cfg.APIListen = n.Addr().String(), strings.TrimPrefix(n.APIURL(), "http://")
}

func (n *testNode) stop() {
	n.http.CloseIdleConnections()
	n.Close()
}

func (n *testNode) restart() {
	n.t.Helper()
	n.stop()
	n.start()
}

// apiAnswer is an answer of the HTTP API.
type apiAnswer struct {
	status int
	header http.Header
	body   []byte
}

// call calls the API with its key. body is nil, JSON as a string, or a value to marshal.
func (n *testNode) call(method, path string, body any) apiAnswer {
	n.t.Helper()
	return n.callWith("Bearer "+n.APIKey(), method, path, body)
}

func (n *testNode) callWith(authorization, method, path string, body any) apiAnswer {
	n.t.Helper()
	text, ok := body.(string)
	if !ok && body != nil {
		text = string(must(json.Marshal(body)))
	}
	req := must(http.NewRequest(method, n.APIURL()+path, strings.NewReader(text)))
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	resp, err := n.http.Do(req)
	if err != nil {
		n.t.Fatal(err)
	}
	defer resp.Body.Close()
	return apiAnswer{resp.StatusCode, resp.Header, bytes.TrimSpace(must(io.ReadAll(resp.Body)))}
}

// mustCall is a call that must succeed. It decodes the answer into into, unless that is nil.
func (n *testNode) mustCall(method, path string, body, into any) {
	n.t.Helper()
	a := n.call(method, path, body)
	if a.status != http.StatusOK {
		n.t.Fatalf("%s %s: %d %s", method, path, a.status, a.body)
	}
	if into != nil {
		if err := json.Unmarshal(a.body, into); err != nil {
			n.t.Fatalf("%s %s: %v in %s", method, path, err, a.body)
		}
	}
}

// publishResult is the API's answer for one event.
type publishResult struct{ Status, Cursor string }

// publish sends one event over HTTP. It is JSON as a string, or a value to marshal.
func (n *testNode) publish(event any) (r publishResult) {
	n.t.Helper()
	n.mustCall(http.MethodPost, "/v1/publish", event, &r)
	return r
}

// credentials last an hour. With no user they have no token.
func (n *testNode) credentials(g proto.Grants) proto.Credentials {
	n.t.Helper()
	creds, err := n.Credentials(g, time.Hour)
	if err != nil {
		n.t.Fatal(err)
	}
	return creds
}

// everything grants user all topics, at any priority.
func everything(user string) proto.Grants {
	return proto.Grants{User: user, Subscribe: []string{">"}, PublishHigh: []string{">"}}
}

// connect returns a connected SDK client, which is closed when the test ends.
// Unless opts has its own, its credentials grant g.
func (n *testNode) connect(g proto.Grants, opts client.Options) *client.Client {
	n.t.Helper()
	if opts.Credentials == nil {
		backend := n.backend()
		opts.Credentials = func(ctx context.Context) (proto.Credentials, error) {
			return backend.Credentials(ctx, client.CredentialsRequest{
				User: g.User, Device: g.Device,
				Subscribe: g.Subscribe, Publish: g.Publish, PublishHigh: g.PublishHigh, SharedKeys: g.SharedKeys,
			})
		}
	}
	c, err := client.Connect(opts)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { _ = c.Close() })
	if err := c.Ready(patient(n.t)); err != nil {
		n.t.Fatal(err)
	}
	return c
}

// backend returns the SDK's backend client, which is closed when the test ends.
func (n *testNode) backend() *client.Backend {
	n.t.Helper()
	b, err := client.NewBackend(n.APIURL(), n.APIKey(), client.BackendOptions{HTTP: &http.Client{Transport: n.http.Transport}})
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { _ = b.Close() })
	return b
}

// listenTo subscribes, waits for the confirmation, and returns the events. A gap fails the test.
func listenTo(t testing.TB, c *client.Client, pattern string) <-chan client.Event {
	t.Helper()
	events := make(chan client.Event, 1<<14)
	sub, err := c.Subscribe(pattern, client.SubscribeOptions{
		OnEvent: func(e client.Event) { events <- e },
		OnGap:   func(g client.Gap) { t.Errorf("unexpected gap: %+v", g) },
	})
	if err == nil {
		err = sub.Ready(patient(t))
	}
	if err != nil {
		t.Fatal(err)
	}
	return events
}

// patient is a context that ends after patience, or with the test.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// receive waits for the next value.
func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatalf("no %T arrived", v)
	}
	return v
}

// eventually waits until condition holds.
func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// must is for calls that fail only if the test itself is wrong.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
