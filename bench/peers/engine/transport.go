package main

import (
	"context"
	"sync"
	"time"

	"github.com/centrifugal/centrifuge"
	"github.com/centrifugal/protocol"
	"github.com/quic-go/webtransport-go"

	"github.com/buzz/buzz/bench/internal/wire"
)

// Centrifugo's values.
const (
	writeTimeout = time.Second
	maxCommand   = 64 << 10
)

func serve(ctx context.Context, node *centrifuge.Node, session *webtransport.Session) {
	stream, err := session.AcceptStream(ctx)
	if err != nil {
		return
	}
	client, closeClient, err := centrifuge.NewClient(ctx, node, &transport{session, stream})
	if err != nil {
		return
	}
	defer func() { _ = closeClient() }()
	for commands := protocol.NewProtobufStreamCommandDecoder(stream, maxCommand); ; {
		command, size, err := commands.Decode()
		if err != nil || !client.HandleCommand(command, size) {
			return
		}
	}
}

// transport is a centrifuge.Transport on one stream.
type transport struct {
	session *webtransport.Session
	stream  *webtransport.Stream
}

func (*transport) Name() string                                { return "webtransport" }
func (*transport) AcceptProtocol() string                      { return "h3" }
func (*transport) Protocol() centrifuge.ProtocolType           { return centrifuge.ProtocolTypeProtobuf }
func (*transport) ProtocolVersion() centrifuge.ProtocolVersion { return centrifuge.ProtocolVersion2 }
func (*transport) Unidirectional() bool                        { return false }
func (*transport) Emulation() bool                             { return false }
func (*transport) DisabledPushFlags() uint64                   { return 0 }
func (*transport) PingPongConfig() centrifuge.PingPongConfig   { return centrifuge.PingPongConfig{} }

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (t *transport) Write(message []byte) error { return t.WriteMany(message) }

func (t *transport) WriteMany(messages ...[]byte) error {
	buf, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	*buf = (*buf)[:0]
	for _, message := range messages {
		*buf = wire.Append(*buf, message)
	}
	if err := t.stream.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	_, err := t.stream.Write(*buf)
	return err
}

func (t *transport) Close(d centrifuge.Disconnect) error {
	return t.session.CloseWithError(webtransport.SessionErrorCode(d.Code), d.Reason)
}
