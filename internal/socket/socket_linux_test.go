//go:build amd64 || arm64

package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listenUDP(t *testing.T, addr string) *net.UDPConn {
	conn := must(net.ListenPacket("udp", addr))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn.(*net.UDPConn)
}

// The second is dual-stack, where there is IPv6.
var udpAddresses = []string{"127.0.0.1:0", ":0"}

func TestASendDoesNotWaitForAnother(t *testing.T) {
	for _, addr := range udpAddresses {
		s, peer := UDP(listenUDP(t, addr)).(*udpSocket), listenUDP(t, "127.0.0.1:0")
		to, buf := peer.LocalAddr().(*net.UDPAddr), make([]byte, 70_000)
		_ = s.raw.Write(func(uintptr) bool { // holds the net package's lock
			go func() { _, _, _ = s.WriteMsgUDP([]byte("hi"), nil, to) }()
			if n, err := peer.Read(buf); err != nil || string(buf[:n]) != "hi" {
				t.Errorf("from %s came %q, %v", addr, buf[:n], err)
			}
			return true
		})
		if _, _, err := s.WriteMsgUDP(buf, nil, to); !errors.Is(err, syscall.EMSGSIZE) {
			t.Errorf("a datagram that is too large: %v", err)
		}
		_ = s.Close()
		if _, _, err := s.WriteMsgUDP(buf[:1], nil, to); !errors.Is(err, net.ErrClosed) {
			t.Errorf("a closed socket: %v", err)
		}
	}
}

func TestABatchHasEachDatagramAndItsSender(t *testing.T) {
	for _, addr := range udpAddresses {
		s := UDP(listenUDP(t, addr)).(*udpSocket)
		to := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: s.LocalAddr().(*net.UDPAddr).Port}
		packets, senders := make([]ipv4.Message, 2*maxBatch), map[int]string{}
		for i := range packets {
			packets[i] = ipv4.Message{Buffers: [][]byte{make([]byte, 100)}, OOB: make([]byte, 64)}
			peer := listenUDP(t, "127.0.0.1:0")
			must(peer.WriteToUDP(bytes.Repeat([]byte{'x'}, i), to))
			senders[i] = peer.LocalAddr().String()
		}
		for len(senders) > 0 {
			for _, p := range packets[:must(s.ReadBatch(packets, 0))] {
				if p.Addr.String() != senders[p.N] || bytes.Count(p.Buffers[0][:p.N], []byte("x")) != p.N || p.NN != 0 {
					t.Fatalf("on %s: %+v", addr, p)
				}
				delete(senders, p.N)
			}
		}
		_ = s.SetDeadline(time.Now())
		if _, err := s.ReadBatch(packets, 0); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("past the deadline: %v", err)
		}
	}
}

func tcpPair(t *testing.T) (ours *tcpConn, theirs *net.TCPConn) {
	l := Listener(must(net.Listen("tcp", "127.0.0.1:0")))
	defer l.Close()
	theirs = must(net.Dial("tcp", l.Addr().String())).(*net.TCPConn)
	ours = must(l.Accept()).(*tcpConn)
	t.Cleanup(func() { _, _ = ours.Close(), theirs.Close() })
	return ours, theirs
}

func TestAStreamArrivesWholeThroughFullBuffers(t *testing.T) {
	ours, theirs := tcpPair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = io.Copy(theirs, theirs)
		_ = theirs.Close()
	}()
	go func() {
		_, _ = ours.Write(sent)
		_ = ours.CloseWrite()
	}()
	if got, err := io.ReadAll(ours); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d of %d bytes came back, %v", len(got), len(sent), err)
	}
}

func TestAStreamFailsAsTheNetPackagesDoes(t *testing.T) {
	ours, theirs := tcpPair(t)
	buf := make([]byte, 64<<20)
	check := func(op string, want error, call func([]byte) (int, error)) {
		t.Helper()
		n, err := call(buf)
		if e, ok := errors.AsType[*net.OpError](err); !ok || e.Op != op || !errors.Is(err, want) || n == len(buf) ||
			e.Timeout() != errors.Is(want, os.ErrDeadlineExceeded) {
			t.Errorf("%s gave %d, %v; want %v", op, n, err, want)
		}
	}
	_ = ours.SetDeadline(time.Now().Add(10 * time.Millisecond))
	check("write", os.ErrDeadlineExceeded, ours.Write)
	check("read", os.ErrDeadlineExceeded, ours.Read)
	_, _, _ = ours.SetDeadline(time.Time{}), theirs.SetLinger(0), theirs.Close()
	check("read", syscall.ECONNRESET, ours.Read)
	check("write", syscall.EPIPE, ours.Write)
	_ = ours.Close()
	check("read", net.ErrClosed, ours.Read)
}
