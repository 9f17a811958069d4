package edge

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/proto"
)

// maxUnsent is how much may wait in the kernel, ahead of a high event.
const maxUnsent = 16 << 10

func (srv *Server) serveTCP(l Listeners) {
	gated := &gatedListener{Listener: l.TCP, gate: srv.gate}
	var listener net.Listener = gated
	if !l.PlainTCP {
		identity := l.TLS.Clone()
		identity.NextProtos, identity.MinVersion = []string{"http/1.1"}, tls.VersionTLS12
		listener = tls.NewListener(listener, identity)
	}
	server := &http.Server{
		Handler:           http.HandlerFunc(srv.acceptWebSocket),
		ReadHeaderTimeout: srv.config.HelloTimeout,
		ReadTimeout:       srv.config.HelloTimeout,
		MaxHeaderBytes:    4 * proto.MaxHello, // browsers send the site's cookies
		ConnState:         gated.changed,
		ErrorLog:          slog.NewLogLogger(srv.config.Log.Handler(), slog.LevelDebug),
	}
	server.SetKeepAlivesEnabled(false)
	srv.closers = append(srv.closers, func() { _ = server.Close() })
	srv.loops.Go(func() { _ = server.Serve(listener) })
}

// gatedListener counts a connection as a handshake until it has sent its request.
type gatedListener struct {
	net.Listener
	gate     *gate
	releases sync.Map // by connection
}

func (l *gatedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		release, err := l.gate.enter(conn.RemoteAddr(), false)
		if err != nil {
			_ = conn.Close()
			continue
		}
		limitUnsent(conn)
		l.releases.Store(conn, release)
		return conn, nil
	}
}

func (l *gatedListener) changed(conn net.Conn, state http.ConnState) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if state != http.StateNew {
		if release, ok := l.releases.LoadAndDelete(conn); ok {
			release.(func())()
		}
	}
}

func (srv *Server) acceptWebSocket(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != proto.SessionPath {
		http.NotFound(w, r)
		return
	}
	// The origin is checked at the hello, where a page can be told the reason.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return
	}
	conn.SetReadLimit(-1) // frames are read as a stream, and have their own limit
	link := &socketLink{conn: conn}
	link.unwatch = context.AfterFunc(srv.ctx, link.shut)
	srv.greet(visitor{link: link, origin: r.Header.Get("Origin"), host: r.Host, deadline: time.Now().Add(srv.config.HelloTimeout)})
}
