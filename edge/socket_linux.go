package edge

import (
	"net"
	"os"
	"sync"
	"syscall"
)

// sharedSocket lets connections send at the same time. The net package has them
// queue for one lock, so in a wide fan-out every connection would have packed its
// packet, in a 20 kB buffer, long before it could be sent.
type sharedSocket struct {
	*net.UDPConn
	raw  syscall.RawConn
	ipv6 bool
}

func share(conn net.PacketConn) net.PacketConn {
	udp, ok := conn.(*net.UDPConn)
	if !ok {
		return conn
	}
	raw, err := udp.SyscallConn()
	if err != nil {
		return conn
	}
	return &sharedSocket{udp, raw, udp.LocalAddr().(*net.UDPAddr).IP.To4() == nil}
}

// datagram is one system call's arguments and result, pooled so that sending allocates nothing.
type datagram struct {
	data, oob []byte
	to        syscall.Sockaddr
	v4        syscall.SockaddrInet4
	v6        syscall.SockaddrInet6
	send      func(fd uintptr)
	err       error
}

var datagrams = sync.Pool{New: func() any {
	d := new(datagram)
	d.send = func(fd uintptr) { d.err = syscall.Sendmsg(int(fd), d.data, d.oob, d.to, 0) }
	return d
}}

// WriteMsgUDP leaves a socket that is full or closed, and an address with a zone, to the net package.
func (s *sharedSocket) WriteMsgUDP(data, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	d := datagrams.Get().(*datagram)
	defer datagrams.Put(d)
	switch ip := addr.AddrPort().Addr().Unmap(); {
	case s.ipv6 && ip.IsValid() && addr.Zone == "":
		d.v6.Addr, d.v6.Port, d.to = ip.As16(), addr.Port, &d.v6
	case !s.ipv6 && ip.Is4():
		d.v4.Addr, d.v4.Port, d.to = ip.As4(), addr.Port, &d.v4
	default:
		return s.UDPConn.WriteMsgUDP(data, oob, addr)
	}
	d.data, d.oob = data, oob
	closed := s.raw.Control(d.send) != nil
	d.data, d.oob = nil, nil
	switch {
	case closed || d.err == syscall.EAGAIN || d.err == syscall.EINTR: //nolint:errorlint // never wrapped
		return s.UDPConn.WriteMsgUDP(data, oob, addr)
	case d.err != nil:
		return 0, 0, os.NewSyscallError("sendmsg", d.err) // quic-go looks for this type
	}
	return len(data), len(oob), nil
}
