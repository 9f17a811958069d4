//go:build amd64 || arm64

package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxTransfer keeps a call short, since the runtime can't stop it for a collection.
const maxTransfer = 256 << 10

// Listener returns l with Read and Write replaced in its TCP connections.
func Listener(l net.Listener) net.Listener { return listener{l} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn, err
	}
	raw, err := tcp.SyscallConn()
	return &tcpConn{tcp, raw}, err
}

type tcpConn struct {
	*net.TCPConn
	raw syscall.RawConn
}

// transfer is one read's or write's arguments and result, pooled so that neither allocates.
type transfer struct {
	rest        []byte
	errno       syscall.Errno
	read, write func(fd uintptr) (done bool)
}

var transfers = sync.Pool{New: func() any {
	t := new(transfer)
	t.read = func(fd uintptr) bool { return t.call(unix.SYS_RECVFROM, fd, 0) != unix.EAGAIN }
	t.write = func(fd uintptr) bool {
		for len(t.rest) > 0 && t.call(unix.SYS_SENDTO, fd, unix.MSG_NOSIGNAL) == 0 {
		}
		return t.errno != unix.EAGAIN
	}
	return t
}}

func (t *transfer) call(trap, fd, flags uintptr) syscall.Errno {
	var n uintptr
	for t.errno = unix.EINTR; t.errno == unix.EINTR; {
		n, _, t.errno = unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&t.rest[0])), uintptr(min(len(t.rest), maxTransfer)), flags, 0, 0)
	}
	if t.errno == 0 {
		t.rest = t.rest[n:]
	}
	return t.errno
}

func (c *tcpConn) Read(p []byte) (int, error) {
	t := transfers.Get().(*transfer)
	n, err := c.run("read", t, p, c.raw.Read, t.read)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (c *tcpConn) Write(p []byte) (int, error) {
	t := transfers.Get().(*transfer)
	return c.run("write", t, p, c.raw.Write, t.write)
}

// run gives errors the net package's shape, by which net/http knows a client that has left.
func (c *tcpConn) run(op string, t *transfer, p []byte, await func(func(uintptr) bool) error, try func(uintptr) bool) (n int, err error) {
	defer transfers.Put(t)
	if len(p) == 0 {
		return 0, nil
	}
	t.rest = p
	if err = await(try); err != nil {
		err = err.(*net.OpError).Err //nolint:errorlint // all of RawConn's are
	} else if t.errno != 0 {
		err = os.NewSyscallError(op, t.errno)
	}
	if n, t.rest = len(p)-len(t.rest), nil; err != nil {
		return n, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	}
	return n, nil
}
