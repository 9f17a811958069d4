package system

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/buzz/buzz/bench/internal/rig"
)

// nats is the released server, with core NATS over TLS. Its client here
// allocates nothing for an event, unlike the official one.
type nats struct{}

func (nats) Program() Program {
	return Program{Name: "nats-server", Package: "github.com/nats-io/nats-server/v2@v2.15.3"}
}

func (nats) Launch(site *Site) (Launch, error) {
	// allow_non_tls lets the backend publish in the clear, as the others' do.
	config := fmt.Appendf(nil, `
		host: %q, port: %d, prof_port: %d
		tls { cert_file: %q, key_file: %[4]q }
		allow_non_tls: true
		authorization { token: %q }
	`, site.sharedHost(), site.Port, site.APIPort, site.certFile(), site.Secret)
	path := filepath.Join(site.Dir, "nats.conf")
	return Launch{Args: []string{"--config", path}, Env: site.peerEnv(), Ready: "/debug/pprof/cmdline"}, os.WriteFile(path, config, 0o600)
}

func (nats) Subscriber(_ context.Context, site *Site, sub Subscriber) (Dial, error) {
	config := site.clientTLS()
	return func(ctx context.Context) (io.Closer, error) {
		conn, err := dialTCP(ctx, site.addr())
		if err != nil {
			return nil, err
		}
		return attend(ctx, conn, sub, func(ready func()) error {
			// The server's INFO line comes in the clear.
			if _, err := bufio.NewReader(conn).ReadSlice('\n'); err != nil {
				return err
			}
			return natsSession(tls.Client(conn, config), site, sub, ready)
		})
	}, nil
}

func natsSession(conn net.Conn, site *Site, sub Subscriber, ready func()) error {
	hello := fmt.Appendf(nil, "CONNECT {\"verbose\":false,\"pedantic\":false,\"auth_token\":%q}\r\n", site.Secret)
	for i, subject := range channels(sub) {
		hello = fmt.Appendf(hello, "SUB %s %d\r\n", subject, i)
	}
	_, err := conn.Write(append(hello, "PING\r\n"...))
	for r := bufio.NewReaderSize(conn, readBuffer); err == nil; {
		var line []byte
		switch line, err = r.ReadSlice('\n'); {
		case err != nil:
		case bytes.HasPrefix(line, []byte("MSG ")):
			err = natsMessage(r, line, sub)
		case bytes.HasPrefix(line, []byte("PING")):
			_, err = conn.Write([]byte("PONG\r\n"))
		case bytes.HasPrefix(line, []byte("PONG")):
			ready()
		case bytes.HasPrefix(line, []byte("-ERR")):
			err = errors.New(string(bytes.TrimSpace(line)))
		}
	}
	return err
}

// natsMessage delivers the payload that follows a MSG line, whose last word is its size.
func natsMessage(r *bufio.Reader, line []byte, sub Subscriber) error {
	size, err := strconv.Atoi(string(bytes.TrimSpace(line[bytes.LastIndexByte(line, ' '):])))
	if err != nil {
		return err
	}
	data, err := r.Peek(size + len("\r\n"))
	if err != nil {
		return err
	}
	sub.OnEvent(data[:size], rig.Now())
	_, err = r.Discard(len(data))
	return err
}

func (nats) Publisher(ctx context.Context, site *Site, ingest Ingest) (Publisher, error) {
	if ingest == HTTP {
		return nil, errors.ErrUnsupported
	}
	conn, err := dialTCP(ctx, site.backendAddr())
	if err != nil {
		return nil, err
	}
	_, err = attend(ctx, conn, backendSubscriber, func(ready func()) error { return natsSession(conn, site, backendSubscriber, ready) })
	return &streamPublisher{WriteCloser: conn, encode: func(buf []byte, e Event) []byte {
		return fmt.Appendf(buf, "PUB %s %d\r\n%s\r\n", channel(e), len(e.Data), e.Data)
	}}, err
}
