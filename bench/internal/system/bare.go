package system

import (
	"context"
	"io"
	"strings"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/wire"
)

// ownPeer is what the two servers in peers/ have in common.
type ownPeer struct{}

func (ownPeer) Launch(site *Site) (Launch, error) {
	return Launch{
		Args:  []string{"-listen", site.addr(), "-api", site.apiAddr(), "-ingest", site.ingestAddr(), "-cert", site.certFile()},
		Env:   site.peerEnv(),
		Ready: "/health",
	}, nil
}

func (ownPeer) Publisher(ctx context.Context, site *Site, ingest Ingest) (Publisher, error) {
	if ingest == HTTP {
		return centrifugoHTTP(ctx, site), nil
	}
	conn, err := dialTCP(ctx, site.ingestAddr())
	return &streamPublisher{WriteCloser: conn, encode: func(buf []byte, e Event) []byte {
		return wire.Append(wire.Append(buf, channel(e)), e.Data)
	}}, err
}

// bare is peers/bare.
type bare struct{ ownPeer }

func (bare) Program() Program { return Program{Name: "bare", Package: "./peers/bare"} }

func (bare) Subscriber(_ context.Context, site *Site, sub Subscriber) (Dial, error) {
	socket, err := sockets.Next(sub.OwnAddress)
	if err != nil {
		return nil, err
	}
	config := site.clientTLS(wire.BareALPN)
	return func(ctx context.Context) (io.Closer, error) {
		conn, err := socket.Dial(ctx, site.udpAddr(), config, &quic.Config{MaxIdleTimeout: wire.IdleTimeout})
		if err != nil {
			return nil, err
		}
		hangUp := closer(func() error { return conn.CloseWithError(0, "") })
		return attend(ctx, hangUp, sub, func(ready func()) error { return bareSession(conn, sub, ready) })
	}, nil
}

func bareSession(conn *quic.Conn, sub Subscriber, ready func()) error {
	stream, err := conn.OpenStream()
	if err != nil {
		return err
	}
	if _, err := stream.Write(wire.Append(nil, strings.Join(channels(sub), " "))); err != nil {
		return err
	}
	frames := clientFrames(stream)
	if frames.Scan() {
		ready()
	}
	for frames.Scan() {
		sub.OnEvent(frames.Bytes(), rig.Now())
	}
	return scanErr(frames)
}
