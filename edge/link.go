package edge

import (
	"context"
	"io"
	"time"
)

type transport uint8

const (
	nativeQUIC transport = iota
	webTransport
	webSocket
	transports
)

var transportNames = [transports]string{"quic", "webtransport", "websocket"}

// link is a connection, whatever its transport.
type link interface {
	// Read reads the main stream.
	io.Reader
	// Write sends whole frames. The first byte of p is their lane's number. It
	// blocks while the network is full. A lane has one write at a time.
	Write(p []byte) error
	// TryWrite is Write for when that is sure not to block. Only the shard calls it.
	TryWrite(p []byte) bool
	Path() path
	// Ponged gives the round trip of an in-band ping.
	Ponged(rtt time.Duration)
	Transport() transport

	// Early reports whether what has been read so far could be a replay.
	Early() bool
	// Handshake waits for the handshake, and reports whether it succeeded.
	Handshake() bool
	// AwaitClose waits until the client has closed the connection or ctx is done.
	AwaitClose(ctx context.Context)
	// Close closes the connection at once. It may be called more than once.
	Close()
}
