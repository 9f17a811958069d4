package client

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// script plays the server, to send what a real one sends rarely or never.
type script struct {
	t      testing.TB
	url    string
	conns  chan *websocket.Conn
	conn   *websocket.Conn
	frames *codec.Reader
	sent   proto.Offsets
}

func newScript(t testing.TB) *script {
	s := &script{t: t, conns: make(chan *websocket.Conn, 16)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			context.AfterFunc(t.Context(), func() { _ = conn.CloseNow() })
			s.conns <- conn
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *script) credentials(token string) proto.Credentials {
	return proto.Credentials{Token: token, Endpoints: []proto.Endpoint{{WebSocketURL: strings.Replace(s.url, "http", "ws", 1)}}}
}

func (s *script) connect(opts Options) *Client {
	opts.Credentials = Fixed(s.credentials("token"))
	c, err := Connect(opts)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = c.Close() })
	s.greet()
	return c
}

func (s *script) accept() {
	s.conn, s.sent = next(s.t, s.conns), proto.Offsets{}
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	s.t.Cleanup(cancel)
	s.frames = codec.NewReader(websocket.NetConn(ctx, s.conn, websocket.MessageBinary), proto.MaxServerFrame)
}

func (s *script) greet() {
	s.accept()
	expect[*proto.Hello](s)
	s.send(proto.High, &proto.Welcome{User: "ann", MaxPayload: 1024, MaxTopic: 255}, &proto.Ready{})
}

func (s *script) send(lane proto.Priority, frames ...proto.Frame) {
	message := []byte{byte(lane)}
	for _, f := range frames {
		before := len(message)
		if message = codec.Append(message, f); f.Type().OnLane() {
			s.sent[lane] += uint64(len(message) - before)
		}
	}
	s.write(message)
}

func (s *script) write(message []byte) {
	if err := s.conn.Write(s.t.Context(), websocket.MessageBinary, message); err != nil {
		s.t.Error(err)
	}
}

// sync returns when the client has read all that was sent.
func (s *script) sync() {
	s.send(proto.High, &proto.Ping{Seq: 1})
	expect[*proto.Pong](s)
}

// expect skips the client's frames until one of type F.
func expect[F proto.Frame](s *script) F {
	s.t.Helper()
	for {
		f, _, err := s.frames.Next()
		if err != nil {
			s.t.Fatal(err)
		}
		if wanted, ok := f.(F); ok {
			return wanted
		}
	}
}

func next[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(30 * time.Second):
		t.Fatalf("no %T arrived", v)
	}
	return v
}
