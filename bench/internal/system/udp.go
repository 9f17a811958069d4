package system

import (
	"net"
	"sync"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/client"
)

// clientsPerSocket lets one system call read for many QUIC clients, which spares
// the load's core. Many more, and a burst could overflow the socket's buffer.
const clientsPerSocket = 20

var sockets struct {
	sync.Mutex
	current *quic.Transport
	clients int
}

// clientSocket is the socket for one more QUIC client, of any system.
func clientSocket(sub Subscriber) (*quic.Transport, error) {
	sockets.Lock()
	defer sockets.Unlock()
	if sub.OwnAddress || sockets.clients%clientsPerSocket == 0 {
		conn, err := client.ListenUDP(&net.UDPAddr{IP: net.IPv4zero})
		if err != nil {
			return nil, err
		}
		sockets.current = &quic.Transport{Conn: conn, ConnectionIDLength: 8}
	}
	sockets.clients++
	return sockets.current, nil
}

func (s *Site) udpAddr() net.Addr { return &net.UDPAddr{IP: net.ParseIP(s.Host), Port: s.Port} }
