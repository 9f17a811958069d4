//go:build linux || darwin

package edge

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnsent keeps a backlog in our queue, and out of the kernel's.
func limitUnsent(conn net.Conn) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
			})
		}
	}
}
