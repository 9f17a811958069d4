package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/webtransport-go"

	"github.com/buzz/buzz/proto"
)

const (
	streamWindow     = 6 << 20
	connectionWindow = 15 << 20
	// The session's own probes find a dead connection long before this.
	idleTimeout = time.Hour
	// quic-go ends a connection when any socket that it has used is closed, so
	// one that has moved this often is replaced instead.
	maxSockets = 8
)

// quicLink is a native QUIC connection, or a WebTransport session on one.
type quicLink struct {
	io.ReadWriter // the main stream
	conn          *quic.Conn
	acceptLane    func(context.Context) (io.Reader, error)
	earlyOpened   chan struct{}

	mu      sync.Mutex
	sockets []*quic.Transport // those that the link owns
	closed  bool
}

func (c *Client) dialQUIC(ctx context.Context, r route, early *session) (_ link, sent int, err error) {
	target, err := url.Parse(r.URL)
	if err != nil {
		return nil, 0, err
	}
	addr, err := resolve(ctx, target)
	if err != nil {
		return nil, 0, err
	}
	l := &quicLink{earlyOpened: make(chan struct{})}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	socket := c.opts.SharedUDP
	if socket == nil {
		if socket, err = l.newSocket(c.opts.ListenPacket); err != nil {
			return nil, 0, err
		}
	}
	config := &quic.Config{
		TokenStore:                     c.addresses,
		MaxIdleTimeout:                 idleTimeout,
		HandshakeIdleTimeout:           dialTimeout,
		InitialStreamReceiveWindow:     streamWindow,
		InitialConnectionReceiveWindow: connectionWindow,
	}
	if r.transport == WebTransport {
		config.EnableDatagrams, config.EnableStreamResetPartialDelivery, config.RequireStreamCreditRelease = true, true, true
		if l.conn, err = socket.Dial(ctx, addr, c.tlsConfig(r, target, http3.NextProtoH3, nil), config); err != nil {
			return nil, 0, err
		}
	} else if l.conn, err = socket.DialEarly(ctx, addr, c.tlsConfig(r, target, proto.ALPN, l.earlyOpened), config); err != nil {
		return nil, 0, err
	}
	stop := context.AfterFunc(ctx, l.close)
	if r.transport == WebTransport {
		err = l.openWebTransport(ctx, target.JoinPath(proto.SessionPath).String())
	} else {
		sent, err = l.openNative(ctx, early)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	return l, sent, err
}

func resolve(ctx context.Context, target *url.URL) (*net.UDPAddr, error) {
	port, err := strconv.ParseUint(cmp.Or(target.Port(), "443"), 10, 16)
	if err != nil || target.Scheme != "https" {
		return nil, errors.New("the URL is not https://HOST:PORT")
	}
	ips, err := net.DefaultResolver.LookupIPAddr(ctx, target.Hostname())
	if err != nil {
		return nil, err
	}
	// IPv4 if there is one, as net.ResolveUDPAddr chooses.
	ip := ips[max(0, slices.IndexFunc(ips, func(a net.IPAddr) bool { return a.IP.To4() != nil }))]
	return &net.UDPAddr{IP: ip.IP, Zone: ip.Zone, Port: int(port)}, nil
}

func (l *quicLink) newSocket(listen func() (net.PacketConn, error)) (*quic.Transport, error) {
	if listen == nil {
		listen = func() (net.PacketConn, error) { return ListenUDP(nil) }
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || len(l.sockets) == maxSockets {
		return nil, errors.New("the connection can take no more sockets")
	}
	conn, err := listen()
	if err != nil {
		return nil, err
	}
	socket := &quic.Transport{Conn: conn, ConnectionIDLength: 8}
	l.sockets = append(l.sockets, socket)
	return socket, nil
}

// openNative opens the main stream and finishes the handshake. It returns how
// much of early's output the server accepted meanwhile.
func (l *quicLink) openNative(ctx context.Context, early *session) (sent int, err error) {
	l.acceptLane = func(ctx context.Context) (io.Reader, error) { return l.conn.AcceptUniStream(ctx) }
	stream := l.openEarly(early)
	if close(l.earlyOpened); stream != nil {
		l.ReadWriter, sent = stream, l.speakEarly(early, stream)
	}
	if _, err := l.conn.NextConnection(ctx); err != nil {
		return 0, err
	}
	if l.ReadWriter != nil && l.conn.ConnectionState().Used0RTT {
		return sent, nil
	}
	l.ReadWriter, err = l.conn.OpenStream()
	return 0, err
}

// openEarly opens the main stream if s can use it before the handshake ends.
func (l *quicLink) openEarly(s *session) *quic.Stream {
	select {
	case <-l.conn.HandshakeComplete():
		return nil
	default:
	}
	if s == nil {
		return nil
	}
	stream, _ := l.conn.OpenStream() // the handshake reports any failure
	return stream
}

// speakEarly sends the session's output as 0-RTT data, as it appears, for as
// long as the handshake lasts. Errors are left for the handshake to report.
func (l *quicLink) speakEarly(s *session, stream io.Writer) (sent int) {
	for {
		frames, more := s.firstFlight(sent)
		if _, err := stream.Write(frames); err != nil {
			return sent
		}
		sent += len(frames)
		select {
		case <-more:
		case <-l.conn.HandshakeComplete():
			return sent
		case <-l.conn.Context().Done():
			return sent
		}
	}
}

func (l *quicLink) openWebTransport(ctx context.Context, target string) error {
	conn, err := new(webtransport.Transport).NewClientConn(l.conn)
	if err != nil {
		return err
	}
	_, wt, err := conn.Dial(ctx, target, nil) //nolint:bodyclose // the body is the session
	if err != nil {
		return err
	}
	l.acceptLane = func(ctx context.Context) (io.Reader, error) { return wt.AcceptUniStream(ctx) }
	l.ReadWriter, err = wt.OpenStreamSync(ctx)
	return err
}

func (l *quicLink) serve(s *session) error {
	s.c.workers.Go(func() { l.serveLane(s, proto.Lanes-1) })
	return cmp.Or(s.readFrames(proto.High, l, make([]byte, idleBuffer)), io.EOF)
}

// serveLane accepts and reads one of the lanes that are left.
func (l *quicLink) serveLane(s *session, left int) {
	stream, err := l.acceptLane(s.ctx)
	if err != nil {
		return // the main stream says why
	}
	if left > 1 {
		s.c.workers.Go(func() { l.serveLane(s, left-1) })
	}
	if err := s.readLane(stream, make([]byte, idleBuffer)); err != nil {
		s.end(err)
	}
}

// migrate moves the connection to a new socket.
func (l *quicLink) migrate(ctx context.Context, listen func() (net.PacketConn, error)) error {
	socket, err := l.newSocket(listen)
	if err != nil {
		return err
	}
	path, err := l.conn.AddPath(socket)
	if err != nil {
		return err
	}
	if err := path.Probe(ctx); err != nil {
		return err
	}
	// HTTP/3 read the old socket under ConnectionState's lock, which quic-go does
	// not take to replace it. Taking it here puts the two in order.
	l.conn.ConnectionState()
	return path.Switch()
}

func (l *quicLink) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		_ = l.conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
	}
	for _, socket := range l.sockets {
		_ = socket.Close()
		_ = socket.Conn.Close()
	}
	l.sockets, l.closed = nil, true
}
