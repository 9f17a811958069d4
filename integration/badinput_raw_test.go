package integration

import (
	"crypto/tls"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/webtransport-go"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// rawSession is a session's main stream with no SDK, so it can break the rules.
type rawSession struct {
	t      testing.TB
	stream io.WriteCloser
	frames *codec.Reader
	last   uint64 // the latest sub or seq
}

// rawPage makes dialRaw connect as a browser's page would.
type rawPage struct {
	origin    string
	webSocket bool
}

// dialRaw connects over native QUIC, unless page is set.
func dialRaw(n *testNode, page *rawPage) *rawSession {
	n.t.Helper()
	return dialRawAt(n.t, n.Addr().String(), page)
}

func dialRawAt(t testing.TB, addr string, page *rawPage) *rawSession {
	t.Helper()
	ctx, deadline := patient(t), time.Now().Add(patience)
	config := &tls.Config{InsecureSkipVerify: true} // the test's own node
	url := "https://" + addr + proto.SessionPath
	var stream io.ReadWriteCloser
	switch {
	case page == nil:
		config.NextProtos = []string{proto.ALPN}
		conn := must(quic.DialAddr(ctx, addr, config, nil))
		t.Cleanup(func() { _ = conn.CloseWithError(0, "") })
		main := must(conn.OpenStream())
		_ = main.SetDeadline(deadline)
		stream = main
	case page.webSocket:
		conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{ //nolint:bodyclose // Dial owns the body
			HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: config}},
			HTTPHeader: http.Header{"Origin": {page.origin}},
		})
		must(conn, err)
		t.Cleanup(func() { _ = conn.CloseNow() })
		stream = &laneless{ReadWriteCloser: websocket.NetConn(ctx, conn, websocket.MessageBinary), next: func() ([]byte, error) {
			_, message, err := conn.Read(ctx)
			return message, err
		}}
	default:
		transport := &webtransport.Transport{TLSClientConfig: config}
		_, session, err := transport.Dial(ctx, url, http.Header{"Origin": {page.origin}}) //nolint:bodyclose // the body is the session
		must(session, err)
		t.Cleanup(func() { _ = session.CloseWithError(0, ""); _ = transport.Close() })
		main := must(session.OpenStream())
		_ = main.SetDeadline(deadline)
		stream = main
	}
	return &rawSession{t: t, stream: stream, frames: codec.NewReader(stream, proto.MaxServerFrame)}
}

// laneless reads a WebSocket's messages without their lane numbers.
type laneless struct {
	io.ReadWriteCloser
	next   func() ([]byte, error)
	unread []byte
}

func (l *laneless) Read(p []byte) (int, error) {
	if len(l.unread) == 0 {
		message, err := l.next()
		if err != nil {
			return 0, err
		}
		l.unread = message[1:]
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

// openRaw returns a native session that is ready.
func openRaw(n *testNode, g proto.Grants) *rawSession {
	n.t.Helper()
	s := dialRaw(n, nil).hello(n.credentials(g).Token)
	expect[*proto.Ready](s)
	return s
}

func (s *rawSession) write(b []byte) *rawSession {
	s.t.Helper()
	if _, err := s.stream.Write(b); err != nil {
		s.t.Fatal(err)
	}
	return s
}

func (s *rawSession) send(f proto.Frame) *rawSession { return s.write(codec.Append(nil, f)) }

func (s *rawSession) hello(token string) *rawSession {
	return s.send(&proto.Hello{Version: proto.Version, Token: token})
}

// until reads frames up to one that wanted accepts.
func (s *rawSession) until(wanted func(proto.Frame) bool) proto.Frame {
	s.t.Helper()
	for {
		f, _, err := s.frames.Next()
		switch {
		case err != nil:
			s.t.Fatalf("the stream ended: %v", err)
		case wanted(f):
			return f
		case f.Type() == proto.TypeClose:
			s.t.Fatalf("the session was closed: %+v", f)
		}
	}
}

// expect skips to the next frame of type F.
func expect[F proto.Frame](s *rawSession) F {
	s.t.Helper()
	return s.until(func(f proto.Frame) bool { _, ok := f.(F); return ok }).(F)
}

func (s *rawSession) wantClose(want proto.Code) {
	s.t.Helper()
	if got := expect[*proto.Close](s); got.Error.Code != want || got.Advice != want.Advice() || got.Error.Message == "" {
		s.t.Errorf("closed with %+v, want %s", got, want)
	}
}

// wantAnswer checks the answer to the latest operation. An empty code is success.
func (s *rawSession) wantAnswer(to any, want proto.Code) {
	s.t.Helper()
	var got proto.Error
	s.until(func(f proto.Frame) bool {
		var id uint64
		switch f := f.(type) {
		case *proto.Subscribed:
			id = f.Sub
		case *proto.Ack:
			id = f.Seq
		case *proto.TokenOK:
			id = f.Seq
		case *proto.Unsubscribed:
			id, got = f.Sub, f.Error
		case *proto.Refusal:
			id, got = f.Seq, f.Error
		}
		return id == s.last
	})
	if got.Code != want {
		s.t.Errorf("%.60q: got %+v, want code %q", to, got, want)
	}
}

func (s *rawSession) number() uint64 {
	s.last++
	return s.last
}

func (s *rawSession) wantSubscribe(pattern string, want proto.Code) {
	s.t.Helper()
	s.send(&proto.Subscribe{Sub: s.number(), Pattern: pattern}).wantAnswer(pattern, want)
}

func (s *rawSession) wantPublish(p proto.Publish, want proto.Code) {
	s.t.Helper()
	p.Seq = s.number()
	s.send(&p).wantAnswer(p.Topic+p.User, want)
}

func (s *rawSession) wantToken(token string, want proto.Code) {
	s.t.Helper()
	s.send(&proto.Token{Seq: s.number(), Token: token}).wantAnswer("a token", want)
}
