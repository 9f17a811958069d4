package system

import (
	"context"
	"crypto/tls"
	"io"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// lean is buzz with clients that speak just enough of the protocol, because
// 100,000 of the SDK's don't fit beside the server. Each takes normal events, up
// to its first window.
type lean struct{ buzz }

func (lean) Subscriber(ctx context.Context, site *Site, sub Subscriber) (Dial, error) {
	credentials, err := buzzCredentials(ctx, site, sub)
	if err != nil {
		return nil, err
	}
	socket, err := sockets.Next(sub.OwnAddress)
	if err != nil {
		return nil, err
	}
	hello := codec.Append(nil, &proto.Hello{Version: proto.Version, Token: credentials.Token})
	for i, topic := range sub.Topics {
		hello = codec.Append(hello, &proto.Subscribe{Sub: uint64(i + 1), Pattern: topic})
	}
	return func(ctx context.Context) (io.Closer, error) {
		// The server is our own, on loopback.
		identity := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{proto.ALPN}}
		conn, err := socket.Dial(ctx, site.udpAddr(), identity, &quic.Config{MaxIdleTimeout: time.Hour, HandshakeIdleTimeout: time.Minute})
		if err != nil {
			return nil, err
		}
		go leanLane(conn, sub)
		hangUp := closer(func() error { return conn.CloseWithError(0, "") })
		return attend(ctx, hangUp, sub, func(ready func()) error { return leanSession(conn, hello, uint64(len(sub.Topics)), ready) })
	}, nil
}

func leanSession(conn *quic.Conn, hello []byte, lastSub uint64, ready func()) error {
	stream, err := conn.OpenStream()
	if err != nil {
		return err
	}
	_, err = stream.Write(hello)
	for frames := codec.NewReader(stream, proto.MaxServerFrame); err == nil; {
		var frame proto.Frame
		frame, _, err = frames.Next()
		switch f := frame.(type) {
		case *proto.Subscribed:
			if f.Sub == lastSub {
				ready()
			}
		case *proto.Close:
			err = &f.Error
		}
	}
	return err
}

// leanLane ends with the connection, of which leanSession tells.
func leanLane(conn *quic.Conn, sub Subscriber) {
	stream, err := conn.AcceptUniStream(conn.Context())
	if err == nil {
		_, err = io.ReadFull(stream, make([]byte, 1))
	}
	for frames := codec.NewReader(stream, proto.MaxServerFrame); err == nil; {
		var frame proto.Frame
		frame, _, err = frames.Next()
		switch f := frame.(type) {
		case *proto.Event:
			sub.OnEvent(f.Data, rig.Now())
		case *proto.Gap:
			sub.OnGap()
		}
	}
}
