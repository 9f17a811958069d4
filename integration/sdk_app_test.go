package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

var sdkTransports = []client.Transport{client.QUIC, client.WebTransport, client.WebSocket}

// onEachTransport runs test once for each transport, in parallel.
func onEachTransport(t *testing.T, test func(*testing.T, client.Transport)) {
	for _, transport := range sdkTransports {
		t.Run(transport.String(), func(t *testing.T) {
			t.Parallel()
			test(t, transport)
		})
	}
}

// sdkApp is an app that uses the SDK, on a device of its own.
type sdkApp struct {
	*client.Client
	*device
	t        *testing.T
	inbox    *sdkFeed // the user's events
	states   chan client.State
	fetches  atomic.Int32
	sessions atomic.Int32
}

// launchApp starts an app without waiting for it to connect. Unless opts has
// credentials, it is the user ann and may do everything.
func launchApp(t *testing.T, n *testNode, d *device, opts client.Options) *sdkApp {
	t.Helper()
	a := &sdkApp{t: t, device: d, inbox: newSDKFeed(t), states: make(chan client.State, 1<<12)}
	fetch := opts.Credentials
	if fetch == nil {
		fetch = client.Fixed(n.credentials(everything("ann")))
	}
	opts.Credentials = func(ctx context.Context) (proto.Credentials, error) {
		a.fetches.Add(1)
		return fetch(ctx)
	}
	opts.OnState = func(s client.State) {
		if s.Status == client.Connected {
			a.sessions.Add(1)
		}
		a.states <- s
	}
	opts.OnMessage, opts.OnGap = a.inbox.onEvent, a.inbox.onGap
	opts.ListenPacket, opts.DialTCP = d.listen, d.dial
	a.Client = must(client.Connect(opts))
	t.Cleanup(func() {
		if err := a.Close(); err != nil {
			t.Error(err)
		}
	})
	return a
}

// connectApp is launchApp on loopback, once it has connected.
func connectApp(t *testing.T, n *testNode, transport client.Transport) *sdkApp {
	t.Helper()
	a := launchApp(t, n, loopbackDevice(), client.Options{Transport: transport})
	if got := a.reach(client.Connected).Transport; got != transport {
		t.Fatalf("connected over %v, not %v", got, transport)
	}
	return a
}

// reach skips states until one with the status.
func (a *sdkApp) reach(status client.Status) client.State {
	a.t.Helper()
	var last client.State
	for deadline := time.After(2 * patience); ; {
		select {
		case last = <-a.states:
			if last.Status == status {
				return last
			}
		case <-deadline:
			a.t.Fatalf("the client never was %v; last it was %+v", status, last)
		}
	}
}

// whileAway takes the network away for as long as meanwhile takes. It needs no
// handler to run, so one may be blocked.
func (a *sdkApp) whileAway(meanwhile func()) client.State {
	a.t.Helper()
	a.setOffline(true)
	a.cut()
	eventually(a.t, "the client notices", func() bool { return a.State().Status == client.Disconnected })
	meanwhile()
	a.setOffline(false)
	a.Resume()
	if err := a.Ready(patient(a.t)); err != nil {
		a.t.Fatal(err)
	}
	return a.State()
}

func (a *sdkApp) send(topic, data string, opts client.PublishOptions) client.Result {
	a.t.Helper()
	result, err := a.Publish(patient(a.t), topic, []byte(data), opts)
	if err != nil {
		a.t.Fatal(err)
	}
	return result
}

// sdkFeed records what a subscription is told.
type sdkFeed struct {
	*client.Subscription
	t      *testing.T
	seen   chan string // events and gaps, in order
	lives  chan bool
	failed chan error
}

func newSDKFeed(t *testing.T) *sdkFeed {
	return &sdkFeed{t: t, seen: make(chan string, 1<<14), lives: make(chan bool, 1<<12), failed: make(chan error, 2)}
}

func (f *sdkFeed) onEvent(e client.Event) {
	switch {
	case e.Deleted:
		f.seen <- "deleted " + e.Key
	case e.Key != "":
		f.seen <- e.Key + "=" + string(e.Data)
	default:
		f.seen <- string(e.Data)
	}
}

func (f *sdkFeed) onGap(g client.Gap) { f.seen <- fmt.Sprintf("gap %s %v", g.Topic, g.Reason) }

// ask subscribes without waiting. opts.OnEvent runs after an event is recorded.
func (a *sdkApp) ask(pattern string, opts client.SubscribeOptions) *sdkFeed {
	f, then := newSDKFeed(a.t), opts.OnEvent
	opts.OnEvent = func(e client.Event) {
		if f.onEvent(e); then != nil {
			then(e)
		}
	}
	opts.OnGap = f.onGap
	opts.OnLive = func(incomplete bool) { f.lives <- incomplete }
	opts.OnError = func(err error) { f.failed <- err }
	f.Subscription = must(a.Subscribe(pattern, opts))
	return f
}

// follow subscribes and waits until the subscription is live.
func (a *sdkApp) follow(pattern string, opts client.SubscribeOptions) *sdkFeed {
	a.t.Helper()
	f := a.ask(pattern, opts)
	f.live()
	return f
}

func (f *sdkFeed) live() (incomplete bool) {
	f.t.Helper()
	return receive(f.t, f.lives)
}

// want checks the next events and gaps.
func (f *sdkFeed) want(wanted ...string) {
	f.t.Helper()
	for i, want := range wanted {
		if got := receive(f.t, f.seen); got != want {
			f.t.Fatalf("got %.80q, want %.80q, at %d of %d", got, want, i, len(wanted))
		}
	}
}

// wantAnyOrder is want for events that different lanes or topics carry.
func (f *sdkFeed) wantAnyOrder(wanted ...string) {
	f.t.Helper()
	left := map[string]bool{}
	for _, want := range wanted {
		left[want] = true
	}
	for len(left) > 0 {
		got := receive(f.t, f.seen)
		if !left[got] {
			f.t.Fatalf("got %q while waiting for %v", got, left)
		}
		delete(left, got)
	}
}

// wantNoMore checks that the next thing is an event published now.
func (f *sdkFeed) wantNoMore(n *testNode, topic string) {
	f.t.Helper()
	n.emit(topic, "0")
	f.want("0")
}

// emit publishes JSON values to a topic, in order.
func (n *testNode) emit(topic string, values ...string) {
	n.t.Helper()
	for _, value := range values {
		n.publish(fmt.Sprintf(`{"topic":%q,"data":%s}`, topic, value))
	}
}

func (n *testNode) userOnline(user string) bool {
	n.t.Helper()
	var status struct{ Online bool }
	n.mustCall(http.MethodGet, "/v1/users/"+user, nil, &status)
	return status.Online
}

// counting is the numbers from first to last, as text.
func counting(first, last int) (numbers []string) {
	for i := first; i <= last; i++ {
		numbers = append(numbers, fmt.Sprint(i))
	}
	return numbers
}

func wantRefusal(t *testing.T, err error, code proto.Code) {
	t.Helper()
	if refusal, ok := errors.AsType[*proto.Error](err); !ok || refusal.Code != code {
		t.Fatalf("got the error %v, want %s", err, code)
	}
}

// handlerGate blocks a handler at one event until it is opened.
type handlerGate struct {
	at            string
	reached, open chan struct{}
}

func newHandlerGate(at string) *handlerGate {
	return &handlerGate{at, make(chan struct{}), make(chan struct{})}
}

func (g *handlerGate) onEvent(e client.Event) {
	if string(e.Data) == g.at {
		close(g.reached)
		<-g.open
	}
}
