package system

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/webtransport-go"

	"github.com/buzz/buzz/bench/internal/wire"
)

// engine is peers/engine: Centrifugo's engine over WebTransport.
type engine struct {
	ownPeer
	writeDelay time.Duration
}

func (engine) Program() Program { return Program{Name: "engine", Package: "./peers/engine"} }

func (e engine) Launch(site *Site) (Launch, error) {
	launch, err := e.ownPeer.Launch(site)
	launch.Args = append(launch.Args, "-secret", site.Secret, "-write-delay", e.writeDelay.String(), fmt.Sprint("-history=", site.History), "-redis", site.Redis)
	return launch, err
}

func (engine) Subscriber(_ context.Context, site *Site, sub Subscriber) (Dial, error) {
	socket, err := sockets.Next(sub.OwnAddress)
	if err != nil {
		return nil, err
	}
	transport := &webtransport.Transport{
		TLSClientConfig: site.clientTLS(http3.NextProtoH3),
		QUICConfig:      &quic.Config{EnableDatagrams: true, EnableStreamResetPartialDelivery: true, MaxIdleTimeout: wire.IdleTimeout},
		DialAddr: func(ctx context.Context, _ string, identity *tls.Config, config *quic.Config) (*quic.Conn, error) {
			return socket.DialEarly(ctx, site.udpAddr(), identity, config)
		},
	}
	return centrifugeSubscriber(site, sub, func(ctx context.Context) (io.ReadWriteCloser, error) {
		_, session, err := transport.Dial(ctx, "https://"+site.addr(), nil) //nolint:bodyclose // The body is the session.
		if err != nil {
			return nil, err
		}
		hangUp := closer(func() error { return session.CloseWithError(0, "") })
		stream, err := session.OpenStream()
		if err != nil {
			return nil, errors.Join(err, hangUp())
		}
		return struct {
			io.ReadWriter
			io.Closer
		}{stream, hangUp}, nil
	})
}
