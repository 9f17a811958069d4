package system

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"

	"github.com/buzz/buzz/bench/internal/wire"
)

// readBuffer is the size of a peer's client's reads, the same as in buzz's SDK.
const readBuffer = 32 << 10

func clientFrames(r io.Reader) *bufio.Scanner {
	frames := wire.Frames(r)
	frames.Buffer(make([]byte, readBuffer), 1<<20)
	return frames
}

// scanErr is why a scanner stopped.
func scanErr(s *bufio.Scanner) error { return cmp.Or(s.Err(), io.EOF) }

// attend runs a peer's client on conn. session does the handshake, calls ready,
// and reads events until it fails. attend returns at ready.
func attend(ctx context.Context, conn io.Closer, sub Subscriber, session func(ready func()) error) (io.Closer, error) {
	var closed atomic.Bool
	outcome := make(chan error, 1)
	go func() {
		established := false
		err := session(func() {
			established = true
			outcome <- nil
		})
		_ = conn.Close() // It has already failed.
		if !established {
			outcome <- err
		} else if !closed.Load() {
			sub.OnDrop(err)
		}
	}()
	leave := closer(func() error {
		closed.Store(true)
		return conn.Close()
	})
	select {
	case err := <-outcome:
		return leave, err
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), leave())
	}
}

// backendSubscriber reads a publisher's connection. If that drops, the next write says so.
var backendSubscriber = Subscriber{User: "b", OnDrop: func(error) {}}

// streamPublisher writes each batch of events to a connection at once.
type streamPublisher struct {
	io.WriteCloser
	encode func([]byte, Event) []byte
	buf    []byte
}

func (p *streamPublisher) Publish(_ context.Context, events []Event) error {
	p.buf = p.buf[:0]
	for _, e := range events {
		p.buf = p.encode(p.buf, e)
	}
	_, err := p.Write(p.buf)
	return err
}

func (*streamPublisher) Flush(context.Context) (int, error) { return 0, nil }

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}
