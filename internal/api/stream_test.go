package api

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

type backend struct {
	t      testing.TB
	conn   net.Conn
	frames *codec.Reader
}

func dialStream(t testing.TB, a *API) *backend {
	server := httptest.NewServer(a)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	ws, _, err := websocket.Dial(ctx, server.URL+proto.StreamPath, //nolint:bodyclose // Dial owns the body
		&websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + testKey}}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ws.CloseNow(); cancel(); a.Close(); server.Close() })
	b := &backend{t: t, conn: websocket.NetConn(ctx, ws, websocket.MessageBinary)}
	b.frames = codec.NewReader(b.conn, proto.MaxServerFrame)
	if welcome := next[*proto.Welcome](b); welcome.MaxPayload != uint64(testLimits.MaxPayload) {
		t.Fatalf("got %+v", welcome)
	}
	return b
}

func (b *backend) write(frames []byte) {
	if _, err := b.conn.Write(frames); err != nil {
		b.t.Error(err)
	}
}

func next[F proto.Frame](b *backend) F {
	frame, _, err := b.frames.Next()
	f, ok := frame.(F)
	if !ok {
		b.t.Helper()
		b.t.Fatalf("got %+v, %v; want %T", frame, err, f)
	}
	return f
}

func publishes(n int) (frames []byte) {
	for seq := range uint64(n) {
		frames = codec.Append(frames, &proto.Publish{Seq: seq, Topic: "prices.acme", Data: make([]byte, 128)})
	}
	return frames
}

func TestStreamRefusesAndGoesOn(t *testing.T) {
	b := dialStream(t, newAPI(new(script)))
	for _, c := range []struct {
		publish proto.Publish
		want    proto.Code
	}{
		{proto.Publish{Seq: 1, Topic: "a.*"}, proto.CodeInvalid},
		{proto.Publish{Seq: 2, Topic: "a", Data: make([]byte, 1025)}, proto.CodeTooLarge},
		{proto.Publish{Seq: 3, Topic: "a", Key: "k", Flags: proto.Ephemeral}, proto.CodeInvalid},
	} {
		b.write(codec.Append(nil, &c.publish))
		if got := next[*proto.Refusal](b); got.Seq != c.publish.Seq || got.Error.Code != c.want {
			t.Errorf("got %+v, want %s", got, c.want)
		}
	}
	b.write(publishes(1))
	if got := next[*proto.Ack](b); got.N != receipt.Stamp.N {
		t.Errorf("got %+v", got)
	}
}

func TestStreamClosesOnBadFrames(t *testing.T) {
	for frame, want := range map[string]proto.Code{
		"\x01\xc1":         proto.CodeProtocol,
		"\xff\xff\xff\x7f": proto.CodeTooLarge,
		string(codec.Append(nil, &proto.Hello{})): proto.CodeProtocol,
	} {
		b := dialStream(t, newAPI(new(script)))
		b.write(append(publishes(1), frame...))
		next[*proto.Ack](b)
		if got := next[*proto.Close](b); got.Error.Code != want {
			t.Errorf("%x: got %+v, want %s", frame, got, want)
		}
	}
}

func TestStreamWaitsOutOverloadInOrder(t *testing.T) {
	asked := 0
	b := dialStream(t, newAPI(&script{admit: func() error {
		if asked++; asked%4 == 0 {
			return overloaded
		}
		return nil
	}}))
	b.write(publishes(20))
	for seq := range uint64(20) {
		if got := next[*proto.Ack](b); got.Seq != seq {
			t.Fatalf("got %+v, want seq %d", got, seq)
		}
	}
}

func TestStreamBoundsUnansweredAndAnswersBeforeClosing(t *testing.T) {
	var waiting atomic.Int64
	held := make(chan func(topic.Receipt, error), 2*maxUnanswered)
	a := newAPI(&script{publish: func(_ *topic.Publication, done func(topic.Receipt, error)) {
		if waiting.Add(1) > maxUnanswered {
			t.Error("too many publishes are unanswered")
		}
		held <- done
	}})
	b := dialStream(t, a)
	b.write(publishes(maxUnanswered + 10))
	var unanswered []func(topic.Receipt, error)
	for range maxUnanswered {
		unanswered = append(unanswered, <-held)
	}
	waiting.Add(-1)
	unanswered[0](receipt, nil)
	next[*proto.Ack](b)
	unanswered[0] = <-held

	a.end(proto.Errorf(proto.CodeShutdown, "stopping"))
	for _, done := range unanswered {
		waiting.Add(-1)
		done(receipt, nil)
	}
	// The reader may have been taking a slot just as the stream ended.
	go func() {
		for done := range held {
			done(receipt, nil)
		}
	}()
	defer close(held)
	for acks := 0; ; acks++ {
		frame, _, err := b.frames.Next()
		if _, ok := frame.(*proto.Ack); ok {
			continue
		}
		if end, ok := frame.(*proto.Close); !ok || end.Error.Code != proto.CodeShutdown || acks < maxUnanswered {
			t.Errorf("after %d acks: %+v, %v", acks, frame, err)
		}
		return
	}
}

// BenchmarkStream measures an event from the backend's write to its ack, in bursts of 100.
func BenchmarkStream(b *testing.B) {
	s := dialStream(b, newAPI(new(script)))
	ack := new(proto.Ack)
	s.frames = codec.NewReader(s.conn, proto.MaxServerFrame)
	s.frames.New = func(proto.Type) proto.Frame { return ack }
	burst := publishes(100)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if i%100 == 0 {
			s.write(burst)
		}
		next[*proto.Ack](s)
	}
}
