package integration

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go/testutils/simnet"

	"github.com/buzz/buzz/internal/node"
)

var errNoNetwork = errors.New("the device has no network")

// device is one client's network, which a test can break.
type device struct {
	listenUDP func() (net.PacketConn, error)
	dialTCP   func(ctx context.Context, network, addr string) (net.Conn, error)
	// dropUDP loses every packet, in silence.
	dropUDP atomic.Bool

	mu      sync.Mutex
	offline bool
	open    []io.Closer
	udp     []*deviceSocket
}

func loopbackDevice() *device {
	return &device{
		listenUDP: func() (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") },
		dialTCP:   new(net.Dialer).DialContext,
	}
}

func (d *device) listen() (net.PacketConn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.offline {
		return nil, errNoNetwork
	}
	conn, err := d.listenUDP()
	if err != nil {
		return nil, err
	}
	socket := &deviceSocket{PacketConn: conn, device: d}
	d.open, d.udp = append(d.open, conn), append(d.udp, socket)
	return socket, nil
}

func (d *device) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.offline {
		return nil, errNoNetwork
	}
	conn, err := d.dialTCP(ctx, network, addr)
	if err == nil {
		d.open = append(d.open, conn)
	}
	return conn, err
}

// cut closes the device's sockets under the client. A QUIC server is not told.
func (d *device) cut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, socket := range d.open {
		_ = socket.Close()
	}
	d.open = nil
}

func (d *device) setOffline(offline bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.offline = offline
}

// socket is the newest UDP socket.
func (d *device) socket() *deviceSocket {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.udp[len(d.udp)-1]
}

// deviceSocket can go dead or deaf, and records the first packets that it sends.
type deviceSocket struct {
	net.PacketConn
	device     *device
	dead, deaf atomic.Bool

	mu   sync.Mutex
	sent [][]byte
}

func (s *deviceSocket) WriteTo(p []byte, to net.Addr) (int, error) {
	s.mu.Lock()
	if len(s.sent) < 64 {
		s.sent = append(s.sent, bytes.Clone(p))
	}
	s.mu.Unlock()
	if s.dead.Load() || s.device.dropUDP.Load() {
		return len(p), nil
	}
	return s.PacketConn.WriteTo(p, to)
}

func (s *deviceSocket) ReadFrom(p []byte) (int, net.Addr, error) {
	for {
		n, from, err := s.PacketConn.ReadFrom(p)
		if err != nil || !s.dead.Load() && !s.deaf.Load() && !s.device.dropUDP.Load() {
			return n, from, err
		}
	}
}

func (s *deviceSocket) recording() [][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}

// These keep quic-go from warning that it can't size the buffers.
func (*deviceSocket) SetReadBuffer(int) error  { return nil }
func (*deviceSocket) SetWriteBuffer(int) error { return nil }

const virtualRTT = 100 * time.Millisecond

// virtualNode is a real node in virtual time, virtualRTT away over UDP.
type virtualNode struct {
	*testNode
	network  *simnet.Simnet
	ports    atomic.Int32
	tcp, api atomic.Pointer[pipeListener]
}

// inVirtualTime runs test in a bubble, which also fails if a goroutine is left over.
func inVirtualTime(t *testing.T, test func(*testing.T, *virtualNode), changes ...func(*node.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		v := &virtualNode{network: &simnet.Simnet{Router: new(simnet.PerfectRouter)}}
		t.Cleanup(func() {
			time.Sleep(time.Minute) // for closed connections to drain
			_ = v.network.Close()
		})
		v.testNode = startNode(t, append(changes, func(c *node.Config) { c.Sockets, c.PlainTCP = v.sockets(), true })...)
		v.http.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return v.api.Load().dial(ctx)
		}}
		test(t, v)
	})
}

func (v *virtualNode) endpoint(host byte, port int) net.PacketConn {
	addr := &net.UDPAddr{IP: net.IPv4(192, 0, 2, host), Port: port}
	return v.network.NewEndpoint(addr, simnet.NodeBiDiLinkSettings{Latency: virtualRTT / 2})
}

func (v *virtualNode) sockets() node.Sockets {
	tcp, api := newPipeListener(), newPipeListener()
	v.tcp.Store(tcp)
	v.api.Store(api)
	return node.Sockets{UDP: v.endpoint(1, 4433), TCP: tcp, API: api}
}

// crash restarts the node without a word to its QUIC clients.
func (v *virtualNode) crash() {
	_ = v.cfg.Sockets.UDP.Close()
	v.stop()
	v.cfg.Sockets = v.sockets()
	v.start()
}

func (v *virtualNode) device() *device {
	return &device{
		listenUDP: func() (net.PacketConn, error) { return v.endpoint(2, 10000+int(v.ports.Add(1))), nil },
		dialTCP:   func(ctx context.Context, _, _ string) (net.Conn, error) { return v.tcp.Load().dial(ctx) },
	}
}

// pipeListener is a listener in memory.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) dial(ctx context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 4433} }
