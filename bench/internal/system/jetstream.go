package system

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// jetStream is NATS with one file stream that syncs every write.
type jetStream struct{ nats }

func (j jetStream) Launch(site *Site) (Launch, error) {
	launch, err := j.nats.Launch(site)
	if err != nil {
		return launch, err
	}
	path := launch.Args[1]
	config, err := os.ReadFile(path)
	config = fmt.Appendf(config, "jetstream { store_dir: %q, sync_interval: always }\n", site.Dir)
	return launch, errors.Join(err, os.WriteFile(path, config, 0o600))
}

func (jetStream) Sender(ctx context.Context, site *Site, ingest Ingest) (Send, error) {
	if ingest == HTTP {
		return nil, errors.ErrUnsupported
	}
	conn, err := dialTCP(ctx, site.backendAddr())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	r := &natsRequester{conn: conn, in: bufio.NewReader(conn), replyTo: "_INBOX." + portOf(conn)}
	_, err = fmt.Fprintf(conn, "CONNECT {\"verbose\":false,\"pedantic\":false,\"auth_token\":%q}\r\nSUB %s 1\r\n", site.Secret, r.replyTo)
	if err == nil { // Making the same stream again changes nothing.
		err = r.request("$JS.API.STREAM.CREATE.inbox", []byte(`{"name":"inbox","subjects":["u.*"],"storage":"file"}`))
	}
	return func(user string, data []byte) error { return r.request(userChannel(user), data) }, err
}

func portOf(conn net.Conn) string {
	_, port, _ := net.SplitHostPort(conn.LocalAddr().String())
	return port
}

// natsRequester makes one request at a time.
type natsRequester struct {
	conn    net.Conn
	in      *bufio.Reader
	replyTo string
	buf     []byte
}

func (r *natsRequester) request(subject string, data []byte) error {
	r.buf = fmt.Appendf(r.buf[:0], "PUB %s %s %d\r\n%s\r\n", subject, r.replyTo, len(data), data)
	_, err := r.conn.Write(r.buf)
	for err == nil {
		var line []byte
		switch line, err = r.in.ReadSlice('\n'); {
		case bytes.HasPrefix(line, []byte("MSG ")):
			return r.reply(line)
		case bytes.HasPrefix(line, []byte("PING")):
			_, err = io.WriteString(r.conn, "PONG\r\n")
		case bytes.HasPrefix(line, []byte("-ERR")):
			err = errors.New(string(bytes.TrimSpace(line)))
		}
	}
	return err
}

func (r *natsRequester) reply(line []byte) (refusal error) {
	err := natsMessage(r.in, line, Subscriber{OnEvent: func(data []byte, _ time.Duration) {
		if bytes.Contains(data, []byte(`"error"`)) {
			refusal = errors.New(string(data))
		}
	}})
	return errors.Join(err, refusal)
}
