package traffic

import (
	"net"
	"sync"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/client"
)

// clientsPerSocket lets one system call read for many QUIC clients, which spares
// the load's core. Many more, and a burst could overflow the socket's buffer.
const clientsPerSocket = 20

// Sockets shares UDP sockets among QUIC clients. The zero value is ready.
type Sockets struct {
	// Listen, if set, opens a socket in place of the SDK's ListenUDP.
	Listen func(*net.UDPAddr) (net.PacketConn, error)

	mu      sync.Mutex
	all     []*quic.Transport
	clients int
}

// Next is the socket for one more client. With fresh, it is a new one.
func (s *Sockets) Next(fresh bool) (*quic.Transport, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fresh || s.clients%clientsPerSocket == 0 {
		if s.Listen == nil {
			s.Listen = client.ListenUDP
		}
		conn, err := s.Listen(&net.UDPAddr{IP: net.IPv4zero})
		if err != nil {
			return nil, err
		}
		s.all = append(s.all, &quic.Transport{Conn: conn, ConnectionIDLength: 8})
	}
	s.clients++
	return s.all[len(s.all)-1], nil
}

// Close comes after the clients have closed.
func (s *Sockets) Close() {
	for _, transport := range s.all {
		_, _ = transport.Close(), transport.Conn.Close()
	}
}
