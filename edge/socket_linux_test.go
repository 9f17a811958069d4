package edge

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"
)

func TestASendDoesNotWaitForAnother(t *testing.T) {
	listen := func(addr string) *net.UDPConn {
		conn, err := net.ListenPacket("udp", addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		return conn.(*net.UDPConn)
	}
	for _, addr := range []string{"127.0.0.1:0", ":0"} { // the second is dual-stack, where there is IPv6
		s, peer := share(listen(addr)).(*sharedSocket), listen("127.0.0.1:0")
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
