package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// maxBatch is the size at which a message stops taking more frames.
const maxBatch = 64 << 10

func (b *Backend) dialStream(ctx context.Context) (*websocket.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	opts := &websocket.DialOptions{HTTPClient: b.http, HTTPHeader: b.header}
	conn, answer, err := websocket.Dial(ctx, b.api.JoinPath(proto.StreamPath).String(), opts) //nolint:bodyclose // the library closes it
	if err != nil && answer != nil && answer.StatusCode != http.StatusSwitchingProtocols {
		return nil, problem(answer)
	}
	return conn, err
}

// run keeps a connection up for as long as there is something to send.
func (p *pipeline) run() {
	for failures := 0; ; failures++ {
		select {
		case <-p.work:
		case <-p.ctx.Done():
			return
		}
		answered, err := p.connect()
		if answered {
			failures = 0
		}
		p.finish(func() { p.lost(err) })
		sleep(p.ctx, retryAfter(err)+backoff(min(failures, 3)))
	}
}

// lost fails the publishes that can't safely be sent again, and rewinds to the rest.
func (p *pipeline) lost(err error) {
	p.lastErr = err
	refusal, refused := errors.AsType[*proto.Error](err)
	if refused && refusal.Code.Advice() != proto.Retry {
		p.failAll(err)
		return
	}
	// A node that stops answers all that it has accepted before it says so.
	untouched := refused && refusal.Code == proto.CodeShutdown
	unconfirmed := because(ErrUnconfirmed, err)
	for seq := p.head; seq < p.unsent; seq++ {
		switch s := p.slot(seq); {
		case s.repeatable:
		case untouched:
			s.written = false
		default:
			p.resolve(seq, Result{}, unconfirmed)
		}
	}
	if p.unsent = p.head; p.head < p.next {
		p.kick()
	}
}

// connect serves one connection to its end, and reports whether it got answers.
func (p *pipeline) connect() (answered bool, err error) {
	ctx, drop := context.WithCancelCause(p.ctx)
	defer drop(nil)
	conn, err := p.dial(ctx)
	if err != nil {
		return false, err
	}
	hangUp := func() { _ = conn.CloseNow() }
	defer hangUp()
	context.AfterFunc(ctx, hangUp)
	var ack proto.Ack
	frames := codec.NewReader(websocket.NetConn(context.Background(), conn, websocket.MessageBinary), proto.MaxServerFrame)
	frames.New = func(t proto.Type) proto.Frame {
		if t != proto.TypeAck {
			return proto.NewFrame(t)
		}
		ack = proto.Ack{}
		return &ack
	}
	p.mu.Lock()
	p.drop = drop
	p.mu.Unlock()
	first, _, err := frames.Next()
	welcome, err := answerAs[*proto.Welcome](first, err)
	if err != nil {
		return false, err
	}
	writer := make(chan struct{})
	go func() {
		defer close(writer)
		drop(p.write(ctx, conn, limitsOf(welcome)))
	}()
	answered, err = p.read(frames)
	drop(fmt.Errorf("connection lost: %w", err))
	<-writer
	return answered, context.Cause(ctx)
}

// write sends whatever is waiting as one message, so a lone event goes at once
// and batches grow with the load.
func (p *pipeline) write(ctx context.Context, conn *websocket.Conn, limits proto.Limits) error {
	var batch []byte
	for {
		var oversized []uint64
		batch, oversized = p.nextBatch(batch[:0], limits.MaxFrame())
		if oversized != nil {
			err := proto.Errorf(proto.CodeTooLarge, "the event is over the limits: max-payload is %d and max-topic is %d", limits.MaxPayload, limits.MaxTopic)
			p.finish(func() {
				for _, seq := range oversized {
					p.resolve(seq, Result{}, err)
				}
			})
		}
		if len(batch) > 0 {
			if err := conn.Write(context.Background(), websocket.MessageBinary, batch); err != nil {
				return fmt.Errorf("connection lost: %w", err)
			}
			continue
		}
		select {
		case <-p.work:
		case <-ctx.Done():
			return nil
		}
	}
}

// nextBatch leaves out the frames that would make the server hang up.
func (p *pipeline) nextBatch(batch []byte, maxFrame int) (_ []byte, oversized []uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; p.unsent < p.next && len(batch) < maxBatch; p.unsent++ {
		switch s := p.slot(p.unsent); {
		case !s.open:
		case len(s.frame) > maxFrame:
			oversized = append(oversized, p.unsent)
		default:
			batch, s.written = append(batch, s.frame...), true
		}
	}
	return batch, oversized
}

// read resolves publishes by the batch, until the connection fails.
func (p *pipeline) read(frames *codec.Reader) (answered bool, err error) {
	for err == nil {
		var f proto.Frame
		if f, _, err = frames.Next(); err != nil {
			break
		}
		p.finish(func() {
			p.progress, p.lastErr = time.Now(), nil
			for err == nil {
				switch f := f.(type) {
				case *proto.Ack:
					answered = true
					p.resolve(f.Seq, resultOf(f), nil)
				case *proto.Refusal:
					p.resolve(f.Seq, Result{}, &f.Error)
				case *proto.Close:
					err = &f.Error
				}
				if err != nil || !frames.More() {
					return
				}
				f, _, err = frames.Next()
			}
		})
	}
	return answered, err
}
