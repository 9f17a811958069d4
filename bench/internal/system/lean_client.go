package system

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/socket"
	"github.com/buzz/buzz/internal/traffic"
	"github.com/buzz/buzz/proto"
)

// leanSockets are the server's kind, which is the cheapest for lone packets.
var leanSockets = traffic.Sockets{Listen: func(addr *net.UDPAddr) (net.PacketConn, error) {
	conn, err := net.ListenUDP("udp4", addr)
	if err != nil {
		return nil, err
	}
	return socket.UDP(conn), nil
}}

// dialLean connects a client that speaks just enough of the protocol. It takes
// high and normal events, up to their first windows.
func dialLean(ctx context.Context, server net.Addr, token string, sub Subscriber) (io.Closer, error) {
	transport, err := leanSockets.Next(false)
	if err != nil {
		return nil, err
	}
	hello := codec.Append(nil, &proto.Hello{Version: proto.Version, Token: token})
	for i, topic := range sub.Topics {
		hello = codec.Append(hello, &proto.Subscribe{Sub: uint64(i + 1), Pattern: topic})
	}
	// The server is our own, on loopback.
	identity := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{proto.ALPN}}
	conn, err := transport.Dial(ctx, server, identity, &quic.Config{MaxIdleTimeout: time.Hour, HandshakeIdleTimeout: time.Minute})
	if err != nil {
		return nil, err
	}
	go leanLane(conn, sub)
	hangUp := closer(func() error { return conn.CloseWithError(0, "") })
	return attend(ctx, hangUp, sub, func(ready func()) error { return leanSession(conn, hello, sub, ready) })
}

func leanSession(conn *quic.Conn, hello []byte, sub Subscriber, ready func()) error {
	stream, err := conn.OpenStream()
	if err == nil {
		_, err = stream.Write(hello)
	}
	if err != nil {
		return err
	}
	return leanFrames(stream, sub, ready)
}

// leanLane ends with the connection, of which leanSession tells.
func leanLane(conn *quic.Conn, sub Subscriber) {
	stream, err := conn.AcceptUniStream(conn.Context())
	if err == nil {
		_, err = io.ReadFull(stream, make([]byte, 1))
	}
	if err == nil {
		_ = leanFrames(stream, sub, func() {})
	}
}

func leanFrames(stream io.Reader, sub Subscriber, ready func()) error {
	for frames := codec.NewReader(stream, proto.MaxServerFrame); ; {
		frame, _, err := frames.Next()
		if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *proto.Subscribed:
			if f.Sub == uint64(len(sub.Topics)) {
				ready()
			}
		case *proto.Event:
			sub.OnEvent(f.Data, rig.Now())
		case *proto.Gap:
			sub.OnGap()
		case *proto.Close:
			return &f.Error
		}
	}
}
