package node

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/buzz/buzz/internal/socket"
)

// Sockets are what a node serves on. The node closes them.
type Sockets struct {
	// UDP serves QUIC and WebTransport.
	UDP net.PacketConn
	// TCP serves the WebSocket fallback, and API the HTTP API. Either may be nil.
	TCP, API net.Listener
}

// anyPortTries is how often port 0 is tried for one that is free on both UDP and TCP.
const anyPortTries = 20

func listen(clients, api string) (s Sockets, err error) {
	for range anyPortTries {
		if s, err = listenClients(clients); err == nil || !strings.HasSuffix(clients, ":0") {
			break
		}
	}
	if err != nil {
		return s, fmt.Errorf("--listen: %w", err)
	}
	if s.API, err = net.Listen("tcp", api); err != nil {
		return s, fmt.Errorf("--api-listen: %w", err)
	}
	return Sockets{UDP: socket.UDP(s.UDP), TCP: socket.Listener(s.TCP), API: socket.Listener(s.API)}, nil
}

func listenClients(addr string) (Sockets, error) {
	udp, err := net.ListenPacket("udp", addr)
	if err != nil {
		return Sockets{}, err
	}
	tcp, err := net.Listen("tcp", udp.LocalAddr().String())
	if err != nil {
		return Sockets{}, errors.Join(err, udp.Close())
	}
	return Sockets{UDP: udp, TCP: tcp}, nil
}

func (s Sockets) close() {
	for _, open := range []io.Closer{s.UDP, s.TCP, s.API} {
		if open != nil {
			_ = open.Close() // its server may have closed it
		}
	}
}
