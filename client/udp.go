package client

import "net"

// ListenUDP opens the kind of socket that a Client uses by default, for
// Options.ListenPacket or the transport of Options.SharedUDP. It is for QUIC only.
func ListenUDP(addr *net.UDPAddr) (net.PacketConn, error) {
	socket, err := net.ListenUDP("udp", addr)
	if err != nil {
		return nil, err
	}
	return offload(socket), nil
}
