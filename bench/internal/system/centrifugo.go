package system

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"github.com/centrifugal/protocol"
	"github.com/coder/websocket"

	"github.com/buzz/buzz/bench/internal/wire"
)

// centrifugo is the released binary, with protobuf over WebSocket and TLS.
type centrifugo struct{}

func (centrifugo) Program() Program {
	return Program{Name: "centrifugo", Package: "github.com/centrifugal/centrifugo/v6@v6.9.1"}
}

func (centrifugo) Launch(site *Site) (Launch, error) {
	type section = map[string]any
	config, err := json.Marshal(section{
		"usage_stats": section{"disabled": true},
		"log":         section{"level": "error"},
		"health":      section{"enabled": true},
		"debug":       section{"enabled": true},
		"http_server": section{
			"address": site.sharedHost(), "port": site.Port,
			"internal_address": site.APIHost, "internal_port": strconv.Itoa(site.APIPort),
			"tls":          section{"enabled": true, "cert_pem": site.certFile(), "key_pem": site.certFile()},
			"tls_external": true,
		},
		"http_api":  section{"key": site.Secret, "error_mode": "transport"},
		"client":    section{"token": section{"hmac_secret_key": site.Secret}},
		"channel":   section{"without_namespace": section{"allow_publish_for_client": true}},
		"websocket": section{"use_write_buffer_pool": true, "read_buffer_size": 512, "message_size_limit": 1 << 24},
	})
	if err != nil {
		return Launch{}, err
	}
	path := filepath.Join(site.Dir, "centrifugo.json")
	return Launch{Args: []string{"--config", path}, Env: site.peerEnv(), Ready: "/health"}, os.WriteFile(path, config, 0o600)
}

func (centrifugo) Subscriber(_ context.Context, site *Site, sub Subscriber) (Dial, error) {
	config := site.clientTLS()
	return centrifugeSubscriber(site, sub, func(ctx context.Context) (io.ReadWriteCloser, error) {
		return dialCentrifugo(ctx, config, site.addr())
	})
}

func dialCentrifugo(ctx context.Context, config *tls.Config, addr string) (io.ReadWriteCloser, error) {
	conn, _, err := websocket.Dial(ctx, "wss://"+addr+"/connection/websocket", &websocket.DialOptions{ //nolint:bodyclose // The library owns it.
		HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: config}},
		Subprotocols: []string{"centrifuge-protobuf"},
	})
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1)
	return &messageStream{conn: conn}, nil
}

// messageStream joins a WebSocket's messages. It costs less than
// websocket.NetConn, which watches a context on every read.
type messageStream struct {
	conn    *websocket.Conn
	message io.Reader
}

func (s *messageStream) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if s.message == nil {
			if _, s.message, err = s.conn.Reader(context.Background()); err != nil {
				return 0, err
			}
		}
		if n, err = s.message.Read(p); err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection.
			s.message, err = nil, nil
		}
	}
	return n, err
}

func (s *messageStream) Write(p []byte) (int, error) {
	return len(p), s.conn.Write(context.Background(), websocket.MessageBinary, p)
}

func (s *messageStream) Close() error { return s.conn.CloseNow() }

// Publisher's fastest way is to pipeline publishes as a client does. That took
// less CPU than batches over the gRPC API or the HTTP API.
func (centrifugo) Publisher(ctx context.Context, site *Site, ingest Ingest) (Publisher, error) {
	if ingest == HTTP {
		return centrifugoHTTP(ctx, site), nil
	}
	stream, err := dialCentrifugo(ctx, site.clientTLS(), site.backendAddr())
	if err != nil {
		return nil, err
	}
	dial, err := centrifugeSubscriber(site, backendSubscriber, func(context.Context) (io.ReadWriteCloser, error) { return stream, nil })
	if err == nil {
		_, err = dial(ctx)
	}
	command := protocol.Command{Id: 1, Publish: new(protocol.PublishRequest)}
	return &streamPublisher{WriteCloser: stream, encode: func(buf []byte, e Event) []byte {
		command.Id++
		command.Publish.Channel, command.Publish.Data = channel(e), e.Data
		frame, _ := command.MarshalVT() // It has no failing case for these fields.
		return wire.Append(buf, frame)
	}}, err
}

func centrifugoHTTP(ctx context.Context, site *Site) Publisher {
	header := http.Header{"X-Api-Key": {site.Secret}, "Content-Type": {"application/json"}}
	return newHTTPPublisher(ctx, site.apiURL()+"/api/publish", header, func(e Event) []byte {
		return fmt.Appendf(nil, `{"channel":%q,"data":%s}`, channel(e), e.Data)
	})
}
