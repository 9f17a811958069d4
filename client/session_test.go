package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/proto"
)

// record subscribes, and returns what the subscription is told.
func record(t *testing.T, c *Client, pattern string, opts SubscribeOptions) (want func(...string)) {
	seen := make(chan string, 1<<10)
	then := opts.OnEvent
	opts.OnEvent = func(e Event) {
		if seen <- fmt.Sprint(e.Topic, " ", e.Stamp.N); then != nil {
			then(e)
		}
	}
	opts.OnGap = func(g Gap) { seen <- fmt.Sprint(g.Topic, " ", g.Reason) }
	opts.OnLive = func(bool) { seen <- "live" }
	if _, err := c.Subscribe(pattern, opts); err != nil {
		t.Fatal(err)
	}
	return func(wanted ...string) {
		t.Helper()
		for _, want := range wanted {
			if got := next(t, seen); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
}

func at(n uint64) proto.Cursor { return proto.Cursor{{Origin: 1, N: n}} }

func TestLaneIsHeldUntilItsSubscriptionIsSettled(t *testing.T) {
	s := newScript(t)
	c := s.connect(Options{})
	record(t, c, "refused", SubscribeOptions{OnEvent: func(Event) { t.Error("an event of a refused subscription") }})
	want := record(t, c, "a", SubscribeOptions{})
	s.send(proto.Low, &proto.Source{Sub: 1, Origin: 1}, &proto.Event{N: 1}, &proto.Source{Sub: 2}, &proto.Event{N: 2})
	s.sync()
	s.send(proto.High, &proto.Unsubscribed{Sub: 1, Error: proto.Error{Code: proto.CodeLimit}})
	s.sync()
	s.send(proto.High, &proto.Subscribed{Sub: 2, Cursor: at(0), Gap: proto.Reset})
	want("a reset", "a 2")
}

func TestMarksDropRepeatsAndOlderValues(t *testing.T) {
	s := newScript(t)
	want := record(t, s.connect(Options{}), "*", SubscribeOptions{})
	s.send(proto.High, &proto.Subscribed{Sub: 1, Cursor: at(0)}, &proto.Source{Sub: 1, Topic: "a", Origin: 1}, &proto.Event{N: 9, Key: "k"})
	s.send(proto.Low, &proto.Source{Sub: 1, Topic: "a", Origin: 1},
		&proto.Event{N: 1, Key: "k"}, &proto.Event{N: 2, Key: "k", Sender: "bob", Flags: proto.OwnKey},
		&proto.Event{N: 3}, &proto.Event{N: 3}, &proto.Gap{Reason: proto.Shed, N: 3}, &proto.Gap{Reason: proto.Expired, N: 5},
		&proto.Event{N: 5}, &proto.Gap{Reason: proto.Evicted}, &proto.Unknown{Of: 99}, &proto.Unknown{Of: 200}, &proto.Unknown{Of: 60},
		&proto.Source{Sub: 1, Topic: "b"}, &proto.Event{N: 4})
	want("a 9", "a 2", "a 3", "a expired", "a evicted", "b 4")

	for _, forget := range []bool{false, true} {
		_ = s.conn.CloseNow()
		s.greet()
		s.send(proto.High, &proto.Subscribed{Sub: 1, Cursor: at(0), Forget: forget})
		s.send(proto.Low, &proto.Source{Sub: 1, Topic: "b", Origin: 1}, &proto.Event{N: 4}, &proto.Event{N: 6})
		if forget {
			want("b 4")
		}
		want("b 6")
	}
}

func TestCheckpointAndLiveWaitForEveryLane(t *testing.T) {
	s := newScript(t)
	want := record(t, s.connect(Options{}), "a", SubscribeOptions{State: true})
	resume := func(cursor proto.Cursor, flags proto.SubscribeFlags) {
		t.Helper()
		s.sync()
		_ = s.conn.CloseNow()
		s.greet()
		if f := expect[*proto.Subscribe](s); !slices.Equal(f.Cursor, cursor) || f.Flags != flags {
			t.Fatalf("resumed with %+v", f)
		}
	}
	expect[*proto.Subscribe](s)
	neverSent := proto.Offsets{proto.Low: 1}
	s.send(proto.High, &proto.Subscribed{Sub: 1, Cursor: at(1)}, &proto.Checkpoint{Cursor: at(7), LastSub: 0},
		&proto.Live{Sub: 1, Sent: neverSent}, &proto.Checkpoint{Cursor: at(8), LastSub: 1, Sent: neverSent})
	s.send(proto.Normal, &proto.Source{Sub: 1, Origin: 1}, &proto.Event{N: 2})
	want("a 2")
	resume(at(1), proto.WithState)

	s.send(proto.High, &proto.Subscribed{Sub: 1, Cursor: at(1)})
	s.send(proto.Low, &proto.Source{Sub: 1, Origin: 1}, &proto.Event{N: 3})
	s.send(proto.High, &proto.Checkpoint{Cursor: at(9), LastSub: 1, Sent: s.sent}, &proto.Live{Sub: 1, Sent: s.sent})
	want("a 3", "live")
	resume(at(9), 0)
}

func TestCreditFollowsTheApp(t *testing.T) {
	s := newScript(t)
	proceed := make(chan struct{})
	defer close(proceed)
	record(t, s.connect(Options{}), "a", SubscribeOptions{OnEvent: func(e Event) {
		if e.Key == "wait" {
			<-proceed
		}
	}})
	s.send(proto.High, &proto.Subscribed{Sub: 1, Cursor: at(0)})
	awaitCredit := func(consumed uint64) (busy bool) {
		t.Helper()
		for {
			if f := expect[*proto.Credit](s); f.Lane != proto.Low || f.Consumed > consumed {
				t.Fatalf("got %+v when the app had finished with %d bytes", f, consumed)
			} else if f.Consumed == consumed {
				return f.Busy
			}
		}
	}
	s.send(proto.Low, &proto.Source{Sub: 7, Origin: 1}, &proto.Unknown{Of: 200}, &proto.Event{N: 1, Data: make([]byte, proto.InitialWindow/4)})
	awaitCredit(s.sent[proto.Low]) // discarded frames count

	s.send(proto.Low, &proto.Source{Sub: 1}, &proto.Event{N: 2})
	handled := s.sent[proto.Low]
	s.send(proto.Low, &proto.Event{N: 3, Key: "wait"}, &proto.Event{N: 4})
	if !awaitCredit(handled) {
		t.Error("a blocked app is not busy")
	}
	proceed <- struct{}{}
	s.send(proto.High, &proto.Window{Lane: proto.Low, Size: 4})
	awaitCredit(s.sent[proto.Low])
}

func TestRefusalsForAnOldTokenAreRetried(t *testing.T) {
	for _, code := range []proto.Code{proto.CodeTokenStale, proto.CodeTokenExpired} {
		s := newScript(t)
		c := s.connect(Options{})
		want := record(t, c, "a", SubscribeOptions{})
		published := make(chan error)
		go func() {
			_, err := c.Publish(t.Context(), "a", nil, PublishOptions{})
			published <- err
		}()
		first := expect[*proto.Publish](s)
		s.send(proto.High, &proto.Refusal{Seq: first.Seq, Error: proto.Error{Code: code}})
		seq := expect[*proto.Token](s).Seq // though the app has no newer one
		s.send(proto.High, &proto.Unsubscribed{Sub: 1, Error: proto.Error{Code: code}}, &proto.TokenOK{Seq: seq})
		sub := expect[*proto.Subscribe](s).Sub
		again := expect[*proto.Publish](s)
		s.send(proto.High, &proto.Subscribed{Sub: sub}, &proto.Live{Sub: sub}, &proto.Ack{Seq: again.Seq})
		want("live")
		if err := next(t, published); err != nil || again.ID != first.ID {
			t.Errorf("%v, with the ids %q and %q", err, first.ID, again.ID)
		}
	}
}

func TestRequestIsAnsweredOrUnconfirmed(t *testing.T) {
	s := newScript(t)
	c := s.connect(Options{})
	replies, errs := make(chan []byte, 1), make(chan error, 1)
	request := func() uint64 {
		go func() {
			reply, err := c.Request(t.Context(), "method", nil)
			replies <- reply
			errs <- err
		}()
		return expect[*proto.Request](s).Seq
	}
	s.send(proto.High, &proto.Reply{Seq: request(), Data: []byte("yes")})
	s.send(proto.High, &proto.Ping{Seq: 1, Padding: make([]byte, 100)}) // reuses the read buffer
	expect[*proto.Pong](s)
	if reply, err := next(t, replies), next(t, errs); string(reply) != "yes" || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
	request()
	_ = s.conn.CloseNow()
	if err := next(t, errs); !errors.Is(err, ErrUnconfirmed) {
		t.Errorf("after a lost connection: %v", err)
	}
}

func TestBadServerFramesEndTheSession(t *testing.T) {
	for name, message := range map[string]string{
		"no such lane":      "\x07",
		"oversized":         "\x01\xff\xff\xff\x7f",
		"malformed control": "\x01\x03\x92\x25\xc1",
		"malformed event":   "\x00\x03\x92\x41\xc1",
		"truncated":         "\x00\x09\x92\x41",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			states := make(chan State, 16)
			s.connect(Options{OnState: func(state State) { states <- state }})
			next(t, states)
			s.write([]byte(message))
			if state := next(t, states); state.Status != Disconnected || !errors.As(state.Err, new(*proto.Error)) {
				t.Errorf("%+v", state)
			}
			s.greet()
		})
	}
}

func TestAdviceToStopIsFinal(t *testing.T) {
	s := newScript(t)
	c := s.connect(Options{})
	s.send(proto.High, &proto.Close{Error: proto.Error{Code: proto.CodeVersion}, Advice: proto.Stop})
	sub, _ := c.Subscribe("a", SubscribeOptions{})
	if refusal, ok := errors.AsType[*proto.Error](sub.Ready(t.Context())); !ok || refusal.Code != proto.CodeVersion || c.State().Status != Stopped {
		t.Fatalf("%+v", c.State())
	}
	c.Resume()
	s.greet()
}

func TestBackoffHasFullJitterAndACeiling(t *testing.T) {
	for failures, limit := range map[int]time.Duration{0: firstBackoff, 3: 8 * firstBackoff, 1000: maxBackoff} {
		waits := make([]time.Duration, 1000)
		for i := range waits {
			waits[i] = backoff(failures)
		}
		if low, high := slices.Min(waits), slices.Max(waits); low < 0 || low > limit/10 || high < limit/10*9 || high >= limit {
			t.Errorf("after %d failures the waits are from %v to %v", failures, low, high)
		}
	}
}

func TestOnlyARefusedClientBacksOffForLonger(t *testing.T) {
	var r retryPlan
	check := func(failures int, err error, longer bool) {
		t.Helper()
		r.failures = failures
		var longest time.Duration
		for range 200 {
			longest = max(longest, r.wait(err))
		}
		if longest >= maxCrowdBackoff || (longest > maxBackoff) != longer {
			t.Errorf("after %d failures, the last %v, it waits for up to %v", failures, err, longest)
		}
	}
	check(20, errSilent, false)
	check(20, &quic.TransportError{ErrorCode: quic.ConnectionRefused}, true)
	check(21, errSilent, true)
	r.forgetFailures()
	check(20, errSilent, false)
}

func TestMarksStayBoundedAsTheCursorMoves(t *testing.T) {
	var m marks
	for n := uint64(1); n <= 100_000; n++ {
		m.raise(m.of(fmt.Sprint(n%5000)), proto.Normal, proto.Slot{Key: fmt.Sprint(n)}, n)
		if n%100 == 0 {
			m.retire(n - 50)
		}
	}
	if len(m.topics) > 400 || len(m.list()) != 50 {
		t.Errorf("%d topics hold %d marks above the cursor", len(m.topics), len(m.list()))
	}
	if m.raise(m.of("0"), proto.Normal, proto.Slot{Key: "100000"}, 100_000) {
		t.Error("a mark above the cursor was dropped")
	}
}

func TestAnotherFrameIsNotTakenForTheAnswer(t *testing.T) {
	t.Parallel()
	s := newScript(t)
	c := s.connect(Options{})
	s.sync()
	c.mu.Lock()
	c.session.heartbeat = time.Hour
	c.mu.Unlock()
	go func() { _, _ = c.Publish(t.Context(), "a", nil, PublishOptions{}) }()
	expect[*proto.Publish](s)
	s.sync()
	expect[*proto.Ping](s)
}

func TestANodeThatIsSlowToStartASessionIsNotLeft(t *testing.T) {
	s := newScript(t)
	c := s.connect(Options{})
	s.sync()
	c.mu.Lock()
	defer c.mu.Unlock()
	session := c.session
	for _, connected := range []time.Time{{}, session.connected} {
		session.connected, session.probed = connected, time.Now().Add(-2*probeWait)
		if session.check(); session.alive() != connected.IsZero() {
			t.Errorf("after an unanswered probe, alive is %v when connected at %v", session.alive(), connected)
		}
	}
}

func TestARetriedPublishHasWhatIsLeftOfItsTTL(t *testing.T) {
	s := newScript(t)
	c := s.connect(Options{})
	go func() { _, _ = c.Publish(t.Context(), "a", nil, PublishOptions{TTL: time.Minute}) }()
	expect[*proto.Publish](s)
	time.Sleep(2 * time.Millisecond) // the wire counts milliseconds
	_ = s.conn.CloseNow()
	s.greet()
	if ttl := expect[*proto.Publish](s).TTL; ttl <= 0 || ttl >= time.Minute {
		t.Errorf("the ttl is %v", ttl)
	}
}

func TestCredentialsMayCloseTheClient(t *testing.T) {
	made, closed := make(chan *Client, 1), make(chan error)
	c, err := Connect(Options{Credentials: func(context.Context) (proto.Credentials, error) {
		closed <- (<-made).Close()
		return proto.Credentials{}, errors.New("logged out")
	}})
	if err != nil {
		t.Fatal(err)
	}
	made <- c
	if err := next(t, closed); err != nil {
		t.Error(err)
	}
}
