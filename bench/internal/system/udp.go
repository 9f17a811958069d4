package system

import (
	"net"

	"github.com/buzz/buzz/internal/traffic"
)

// sockets are for the QUIC clients of every system.
var sockets traffic.Sockets

func (s *Site) udpAddr() *net.UDPAddr { return &net.UDPAddr{IP: net.ParseIP(s.Host), Port: s.Port} }
