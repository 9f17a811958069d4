package edge

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/quic-go/quicvarint"
	"github.com/quic-go/webtransport-go"

	"github.com/buzz/buzz/proto"
)

// webTransportUniStream is the type that starts a WebTransport stream.
const webTransportUniStream = 0x54

// knock is a QUIC connection from its first packet until it has a main stream.
type knock struct {
	remote   net.Addr
	deadline time.Time
	// release gives back its place among the handshakes in progress.
	release func()
	conn    *quic.Conn
	// evict closes an HTTP/3 connection that starts no session.
	evict *time.Timer
}

type knockKey struct{}

func closeQUIC(conn *quic.Conn) {
	_ = conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
}

func (srv *Server) serveUDP(l Listeners) error {
	resetKey, addressKey := quic.StatelessResetKey(l.ResetKey), quic.TokenGeneratorKey(l.AddressKey)
	transport := &quic.Transport{
		Conn: l.UDP,
		// Ids of the default 4 bytes collide at about 100,000 connections.
		ConnectionIDLength:  8,
		StatelessResetKey:   &resetKey,
		TokenGeneratorKey:   &addressKey,
		VerifySourceAddress: srv.gate.mustValidate,
		ConnContext:         srv.knock,
	}
	srv.closers = append(srv.closers, func() { _ = l.UDP.Close() }, func() { _ = transport.Close() })
	identity := l.TLS.Clone()
	identity.NextProtos, identity.MinVersion = []string{proto.ALPN, http3.NextProtoH3}, tls.VersionTLS13
	listener, err := transport.ListenEarly(identity, srv.quicConfig())
	if err != nil {
		return fmt.Errorf("listening for QUIC: %w", err)
	}
	// The origin is checked at the hello, where a page can be told the reason.
	web := &webtransport.Server{CheckOrigin: func(*http.Request) bool { return true }}
	web.H3 = &http3.Server{
		MaxHeaderBytes: proto.MaxHello,
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { srv.upgrade(web, w, r) }),
	}
	srv.closers = append(srv.closers, func() { _ = web.Close() })
	srv.loops.Go(func() {
		for {
			conn, err := listener.Accept(srv.ctx)
			if err != nil {
				return
			}
			go srv.accept(web, conn)
		}
	})
	return nil
}

func (srv *Server) quicConfig() *quic.Config {
	return &quic.Config{
		Tracer:               srv.qlogTrace,
		Allow0RTT:            true,
		HandshakeIdleTimeout: srv.config.HelloTimeout,
		MaxIdleTimeout:       srv.config.silence() + closeGrace,
		// A stranger can make us buffer no more than this.
		InitialStreamReceiveWindow:     128 << 10,
		InitialConnectionReceiveWindow: 192 << 10,
		MaxStreamReceiveWindow:         1 << 20,
		MaxConnectionReceiveWindow:     1 << 20,
		// A session takes two of each kind with HTTP/3's own, and browsers add a few.
		MaxIncomingStreams:    4,
		MaxIncomingUniStreams: 8,
		// WebTransport insists on these.
		EnableDatagrams:                  true,
		EnableStreamResetPartialDelivery: true,
		RequireStreamCreditRelease:       true,
	}
}

// knock runs before any TLS work is done for a connection.
func (srv *Server) knock(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	release, err := srv.gate.enter(client.RemoteAddr, client.AddrVerified)
	if err != nil {
		return nil, err
	}
	unwatch := context.AfterFunc(ctx, release)
	return context.WithValue(ctx, knockKey{}, &knock{
		remote:   client.RemoteAddr,
		deadline: time.Now().Add(srv.config.HelloTimeout),
		release: func() {
			unwatch()
			release()
		},
	}), nil
}

func (srv *Server) accept(web *webtransport.Server, conn *quic.Conn) {
	k := conn.Context().Value(knockKey{}).(*knock)
	link := &quicLink{conn: conn, session: conn.Context()}
	go func(release func()) {
		link.Handshake()
		release()
	}(k.release)
	k.conn, k.release = conn, nil

	if conn.ConnectionState().TLS.NegotiatedProtocol == http3.NextProtoH3 {
		k.evict = time.AfterFunc(time.Until(k.deadline), func() { closeQUIC(conn) })
		_ = web.ServeQUICConn(conn)
		k.evict.Stop()
		closeQUIC(conn)
		return
	}
	ctx, cancel := context.WithDeadline(srv.ctx, k.deadline)
	stream, err := conn.AcceptStream(ctx)
	if cancel(); err != nil {
		_ = conn.CloseWithError(0, "no hello came in time")
		return
	}
	link.main, link.streams[proto.High] = stream, stream
	srv.greet(visitor{link: link, deadline: k.deadline})
}

func (srv *Server) upgrade(web *webtransport.Server, w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != proto.SessionPath {
		http.NotFound(w, r)
		return
	}
	session, err := web.Upgrade(w, r)
	if err != nil {
		http.Error(w, "this is a WebTransport endpoint", http.StatusBadRequest)
		return
	}
	k := r.Context().Value(knockKey{}).(*knock)
	id := w.(http3.HTTPStreamer).HTTPStream().StreamID()
	ctx, cancel := context.WithDeadline(srv.ctx, k.deadline)
	stream, err := session.AcceptStream(ctx)
	if cancel(); err != nil || !k.evict.Stop() {
		closeQUIC(k.conn)
		return
	}
	link := &quicLink{
		conn: k.conn, main: stream, session: session.Context(),
		header: quicvarint.Append(quicvarint.Append(nil, webTransportUniStream), uint64(id)),
	}
	srv.greet(visitor{link: link, origin: r.Header.Get("Origin"), host: r.Host, deadline: k.deadline})
}
