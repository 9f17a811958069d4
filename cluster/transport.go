package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"golang.org/x/time/rate"
)

const (
	dialTimeout = 2 * time.Second
	// maxStrangers is how many connections may be in their handshake at once.
	maxStrangers = 256
	anyPortTries = 20
)

// transport is the cluster's port. It is a memberlist.Transport, and passes
// the connections that are not memberlist's to onLink.
type transport struct {
	node       *Node
	tls        *tls.Config
	tcp        net.Listener
	udp        *net.UDPConn
	advertised netip.AddrPort
	onLink     func(*tls.Conn)

	packets  chan *memberlist.Packet
	streams  chan net.Conn
	complain rate.Sometimes

	life    context.Context
	stop    context.CancelFunc
	serving sync.WaitGroup
}

func newTransport(n *Node) (*transport, error) {
	t := &transport{
		node: n, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn),
		complain: rate.Sometimes{Interval: 10 * time.Second},
	}
	var err error
	if t.tls, err = peerTLS(n.config.Secrets); err != nil {
		return nil, err
	}
	for range anyPortTries {
		if err = t.listen(n.config.ClusterListen); err == nil || !strings.HasSuffix(n.config.ClusterListen, ":0") {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("--cluster-listen: %w", err)
	}
	t.life, t.stop = context.WithCancel(n.life)
	if t.advertised, err = t.advertise(n.config.ClusterAdvertise); err != nil {
		_ = t.Shutdown()
		return nil, fmt.Errorf("--cluster-advertise: %w", err)
	}
	return t, nil
}

func (t *transport) listen(addr string) (err error) {
	if t.tcp, err = net.Listen("tcp", addr); err != nil {
		return err
	}
	if t.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(t.bound())); err != nil {
		t.tcp.Close()
	}
	return err
}

func (t *transport) bound() netip.AddrPort { return unmapped(t.tcp.Addr().(*net.TCPAddr).AddrPort()) }

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

func (t *transport) advertise(given string) (netip.AddrPort, error) {
	if given != "" {
		addr, err := net.ResolveTCPAddr("tcp", given)
		if err == nil && (addr.IP == nil || addr.IP.IsUnspecified() || addr.Port == 0) {
			err = fmt.Errorf("other nodes can't dial %q", given)
		}
		return unmapped(addr.AddrPort()), err
	}
	if bound := t.bound(); !bound.Addr().IsUnspecified() {
		return bound, nil
	}
	own := ownAddresses()
	if i := slices.IndexFunc(own, netip.Addr.IsPrivate); i >= 0 {
		return netip.AddrPortFrom(own[i], t.bound().Port()), nil
	}
	return netip.AddrPort{}, errors.New("set it, because --cluster-listen names no host and the machine has no private address")
}

func ownAddresses() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs() // none is handled by both callers
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// isSelf reports whether dialling addr would reach this node.
func (t *transport) isSelf(addr netip.AddrPort) bool {
	bound := t.bound()
	return addr == t.advertised || addr == bound ||
		addr.Port() == bound.Port() && bound.Addr().IsUnspecified() && slices.Contains(ownAddresses(), addr.Addr())
}

func (t *transport) serve() {
	t.serving.Go(t.readPackets)
	t.serving.Go(func() {
		strangers := make(chan struct{}, maxStrangers)
		for t.life.Err() == nil {
			conn, err := t.tcp.Accept()
			if err != nil {
				time.Sleep(tickEvery) // closed, or out of descriptors
				continue
			}
			strangers <- struct{}{}
			t.serving.Go(func() {
				defer func() { <-strangers }()
				t.admit(tls.Server(conn, t.tls))
			})
		}
	})
}

func (t *transport) admit(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(t.life, dialTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		t.refused(conn.RemoteAddr().String(), err)
		conn.Close()
		return
	}
	if conn.ConnectionState().NegotiatedProtocol == alpnLink {
		t.onLink(conn)
		return
	}
	select {
	case t.streams <- conn:
	case <-ctx.Done():
		conn.Close()
	}
}

func (t *transport) refused(addr string, err error) {
	if wrongSecret(err) {
		t.complain.Do(func() {
			t.node.config.Log.Error("refused a node: wrong cluster secret; BUZZ_CLUSTER_SECRET differs between the two", "address", addr)
		})
	}
}

func (t *transport) dial(addr, alpn string) (*tls.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: t.tls.Clone()}
	if bound := t.bound().Addr(); !bound.IsUnspecified() {
		dialer.NetDialer.LocalAddr = &net.TCPAddr{IP: bound.AsSlice()} // as its packets do, for firewalls
	}
	dialer.Config.NextProtos = []string{alpn}
	conn, err := dialer.DialContext(t.life, "tcp", addr)
	if err != nil {
		t.refused(addr, err)
		return nil, err
	}
	return conn.(*tls.Conn), nil
}

func (t *transport) readPackets() {
	buf := make([]byte, 64<<10)
	for t.life.Err() == nil {
		size, from, err := t.udp.ReadFrom(buf)
		if err != nil || size == 0 {
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: slices.Clone(buf[:size]), From: from, Timestamp: time.Now()}:
		case <-t.life.Done():
		}
	}
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.streams }

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.advertised.Addr().AsSlice(), int(t.advertised.Port()), nil
}

func (t *transport) WriteTo(b []byte, addr string) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr)
	if err == nil {
		// A packet that can't be sent is a lost one. memberlist would take an
		// error for its own fault, and never suspect the node.
		_, _ = t.udp.WriteToUDPAddrPort(b, to)
	}
	return time.Now(), err
}

func (t *transport) DialTimeout(addr string, _ time.Duration) (net.Conn, error) {
	conn, err := t.dial(addr, alpnGossip)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (t *transport) Shutdown() error {
	t.stop()
	err := errors.Join(t.tcp.Close(), t.udp.Close())
	t.serving.Wait()
	return err
}
