//go:build amd64 || arm64

package socket

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// UDP returns conn with the two methods that quic-go calls replaced.
func UDP(conn net.PacketConn) net.PacketConn {
	udp, ok := conn.(*net.UDPConn)
	if !ok {
		return conn
	}
	raw, err := udp.SyscallConn()
	if err != nil {
		return conn
	}
	s := &udpSocket{UDPConn: udp, raw: raw, ipv6: udp.LocalAddr().(*net.UDPAddr).IP.To4() == nil}
	s.batch.receive = s.batch.try
	return s
}

type udpSocket struct {
	*net.UDPConn
	raw   syscall.RawConn
	ipv6  bool
	batch batch // the one reader's
}

// address has room for either family's.
type address unix.RawSockaddrInet6

func (a *address) v4() *unix.RawSockaddrInet4 { return (*unix.RawSockaddrInet4)(unsafe.Pointer(a)) }

// port is big-endian, and in the same place in both families.
func (a *address) port() []byte { return (*[2]byte)(unsafe.Pointer(&a.Port))[:] }

func (a *address) udp() *net.UDPAddr {
	both := new(struct {
		addr net.UDPAddr
		ip   [net.IPv6len]byte
	})
	addr := &both.addr
	if addr.Port = int(binary.BigEndian.Uint16(a.port())); a.Family == unix.AF_INET {
		addr.IP = append(both.ip[:0], a.v4().Addr[:]...)
		return addr
	}
	if addr.IP = append(both.ip[:0], a.Addr[:]...); a.Scope_id != 0 {
		addr.Zone = strconv.Itoa(int(a.Scope_id))
	}
	return addr
}

// message fills in a header for one datagram.
func message(h *unix.Msghdr, vector *unix.Iovec, peer *address, data, oob []byte) {
	*vector = unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))}
	*h = unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(peer)), Namelen: unix.SizeofSockaddrInet6, Iov: vector, Iovlen: 1,
		Control: unsafe.SliceData(oob), Controllen: uint64(len(oob)),
	}
}

// datagram is one send's arguments and result, pooled so that sending allocates nothing.
type datagram struct {
	header unix.Msghdr
	vector unix.Iovec
	to     address
	errno  syscall.Errno
	send   func(fd uintptr)
}

var datagrams = sync.Pool{New: func() any {
	d := new(datagram)
	d.send = func(fd uintptr) {
		_, _, d.errno = unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&d.header)), 0)
	}
	return d
}}

// WriteMsgUDP also lets connections send at the same time. Behind the net
// package's lock, every one in a wide fan-out would wait with a 20 kB buffer.
// A socket that is full or closed, and an address with a zone, are left to that package.
func (s *udpSocket) WriteMsgUDP(data, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	d := datagrams.Get().(*datagram)
	defer datagrams.Put(d)
	switch ip, _ := netip.AddrFromSlice(addr.IP); {
	case s.ipv6 && ip.IsValid() && addr.Zone == "":
		d.to = address{Family: unix.AF_INET6, Addr: ip.As16()}
	case !s.ipv6 && ip.Unmap().Is4():
		*d.to.v4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: ip.As4()}
	default:
		return s.UDPConn.WriteMsgUDP(data, oob, addr)
	}
	binary.BigEndian.PutUint16(d.to.port(), uint16(addr.Port))
	message(&d.header, &d.vector, &d.to, data, oob)
	switch closed := s.raw.Control(d.send) != nil; {
	case closed || d.errno == unix.EAGAIN || d.errno == unix.EINTR:
		return s.UDPConn.WriteMsgUDP(data, oob, addr)
	case d.errno != 0:
		return 0, 0, os.NewSyscallError("sendmsg", d.errno) // quic-go looks for this type
	}
	return len(data), len(oob), nil
}

const maxBatch = 8

// batch is one recvmmsg's arguments and result.
type batch struct {
	headers [maxBatch]struct {
		unix.Msghdr
		size uint32
	}
	vectors [maxBatch]unix.Iovec
	from    [maxBatch]address
	room, n uintptr
	errno   syscall.Errno
	receive func(fd uintptr) (done bool)
}

func (b *batch) try(fd uintptr) (done bool) {
	for b.errno = unix.EINTR; b.errno == unix.EINTR; {
		b.n, _, b.errno = unix.RawSyscall6(unix.SYS_RECVMMSG, fd, uintptr(unsafe.Pointer(&b.headers)), b.room, 0, 0, 0)
	}
	return b.errno != unix.EAGAIN
}

// ReadBatch is how quic-go reads, from one goroutine, when a socket has the method.
func (s *udpSocket) ReadBatch(packets []ipv4.Message, _ int) (int, error) {
	b := &s.batch
	b.room = uintptr(min(len(packets), maxBatch))
	for i := range b.room {
		message(&b.headers[i].Msghdr, &b.vectors[i], &b.from[i], packets[i].Buffers[0], packets[i].OOB)
	}
	if err := s.raw.Read(b.receive); err != nil {
		return 0, err
	} else if b.errno != 0 {
		return 0, &net.OpError{Op: "read", Net: "udp", Source: s.LocalAddr(), Err: os.NewSyscallError("recvmmsg", b.errno)}
	}
	for i := range b.n {
		p, h := &packets[i], &b.headers[i]
		p.N, p.NN, p.Flags, p.Addr = int(h.size), int(h.Controllen), int(h.Flags), b.from[i].udp()
	}
	return int(b.n), nil
}
