package system

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/centrifugal/protocol"
	"github.com/golang-jwt/jwt/v5"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/wire"
)

// Field numbers in Centrifugo's client protocol.
const (
	replyPush       = 4
	pushPublication = 4
	publicationData = 4
)

// centrifugeClient speaks Centrifugo's protobuf protocol on any stream. Unlike
// the official SDK it allocates nothing for an event.
type centrifugeClient struct {
	sub   Subscriber
	token string

	mu sync.Mutex
	// positions are where a client that resumes has got to, by channel.
	positions map[string]*protocol.SubscribeRequest
}

func centrifugeSubscriber(site *Site, sub Subscriber, open func(context.Context) (io.ReadWriteCloser, error)) (Dial, error) {
	claims := jwt.MapClaims{"sub": sub.User, "channels": channels(sub), "exp": time.Now().Add(time.Hour).Unix()}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(site.Secret))
	c := &centrifugeClient{sub: sub, token: token, positions: map[string]*protocol.SubscribeRequest{}}
	return func(ctx context.Context) (io.Closer, error) {
		stream, err := open(ctx)
		if err != nil {
			return nil, err
		}
		return attend(ctx, stream, sub, func(ready func()) error { return c.session(stream, ready) })
	}, err
}

func (c *centrifugeClient) session(stream io.ReadWriter, ready func()) error {
	c.mu.Lock()
	connect, err := (&protocol.Command{Id: 1, Connect: &protocol.ConnectRequest{Token: c.token, Subs: c.positions}}).MarshalVT()
	c.mu.Unlock()
	if err != nil {
		return err
	}
	_, err = stream.Write(wire.Append(nil, connect))
	for frames := clientFrames(stream); err == nil; {
		if !frames.Scan() {
			return scanErr(frames)
		}
		reply := frames.Bytes()
		switch data := field(field(field(reply, replyPush), pushPublication), publicationData); {
		case data != nil && !c.sub.Resume:
			c.sub.OnEvent(data, rig.Now())
		case len(reply) == 0: // A ping, and its pong.
			_, err = stream.Write(wire.Append(nil, ""))
		default:
			err = c.decode(reply, ready)
		}
	}
	return err
}

// decode is the slow path, for all but plain events.
func (c *centrifugeClient) decode(frame []byte, ready func()) error {
	var reply protocol.Reply
	if err := reply.UnmarshalVT(frame); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch push := reply.GetPush(); {
	case reply.GetError() != nil:
		return fmt.Errorf("refused: %s", reply.GetError().GetMessage())
	case push.GetDisconnect() != nil:
		return fmt.Errorf("disconnected: %s", push.GetDisconnect().GetReason())
	case push.GetPub() != nil:
		c.deliver(push.GetChannel(), push.GetPub())
	case reply.GetConnect() != nil:
		for channel, result := range reply.GetConnect().GetSubs() {
			if result.GetRecoverable() {
				c.positions[channel] = &protocol.SubscribeRequest{Recover: true, Epoch: result.GetEpoch(), Offset: result.GetOffset()}
			}
			for _, missed := range result.GetPublications() {
				c.deliver(channel, missed)
			}
		}
		ready()
	}
	return nil
}

func (c *centrifugeClient) deliver(channel string, p *protocol.Publication) {
	if position := c.positions[channel]; position != nil {
		position.Offset = p.GetOffset()
	}
	c.sub.OnEvent(p.GetData(), rig.Now())
}

// field is the bytes of a length-delimited field of a protobuf message, or nil.
func field(message []byte, want protowire.Number) []byte {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return nil
		}
		message = message[n:]
		if number == want && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message)
			return value
		}
		if n = protowire.ConsumeFieldValue(number, kind, message); n < 0 {
			return nil
		}
		message = message[n:]
	}
	return nil
}
