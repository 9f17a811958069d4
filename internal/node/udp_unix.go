//go:build unix

package node

import (
	"net"
	"syscall"
)

// udpBuffer is the smaller of the socket's two kernel buffers, or 0 if unknown.
func udpBuffer(conn net.PacketConn) (size int) {
	udp, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	if raw, err := udp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			in, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF)
			out, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF)
			size = max(min(in, out), 0)
		})
	}
	return size
}
