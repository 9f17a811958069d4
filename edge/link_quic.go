package edge

import (
	"context"
	"io"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/proto"
)

const (
	// lowerUrgency puts the lower lanes behind streams of the default urgency, 3.
	lowerUrgency = 5
	// maxTryWrite is about one packet. The library copies more than that twice.
	maxTryWrite = 1400
)

// quicLink is a native connection, or a WebTransport session that has its
// connection to itself. The lower lanes are plain QUIC streams in both cases,
// since WebTransport's own have no priorities.
type quicLink struct {
	conn *quic.Conn
	main io.ReadWriter
	// session is done when a WebTransport client has left. Its connection may live on.
	session context.Context
	// header starts each stream that we open. For WebTransport it names the session.
	header []byte
	// streams are by lane. One is set before its lane's writer first goes idle.
	streams [proto.Lanes]quicStream
	// drained is what the connection's count of bytes sent will have reached when
	// the last TryWrite has left.
	drained uint64
}

type quicStream interface {
	io.Writer
	TryWriteAll([]byte) error
}

func (l *quicLink) Read(p []byte) (int, error) { return l.main.Read(p) }

func (l *quicLink) Write(p []byte) (err error) {
	lane := proto.Priority(p[0])
	switch {
	case lane == proto.High:
		_, err = l.main.Write(p[1:])
	case l.streams[lane] != nil:
		_, err = l.streams[lane].Write(p[1:])
	default:
		var stream *quic.SendStream
		if stream, err = l.conn.OpenUniStreamSync(l.session); err != nil {
			return err
		}
		stream.SetPriority(lowerUrgency, true)
		l.streams[lane] = stream
		_, err = stream.Write(append(l.header[:len(l.header):len(l.header)], p...))
	}
	return err
}

// TryWrite saves a goroutine for a small write. The library would take any
// amount, whatever the congestion, so the last such write must have left.
func (l *quicLink) TryWrite(p []byte) bool {
	stream := l.streams[p[0]]
	if stream == nil || len(p) > maxTryWrite {
		return false
	}
	sent := l.conn.ConnectionStats().BytesSent
	if sent < l.drained || stream.TryWriteAll(p[1:]) != nil {
		return false
	}
	l.drained = sent + uint64(len(p))
	return true
}

func (l *quicLink) Path() path {
	stats := l.conn.ConnectionStats()
	return path{
		latestRTT: stats.LatestRTT, smoothedRTT: stats.SmoothedRTT, minRTT: stats.MinRTT,
		sent: stats.BytesSent, lost: min(stats.BytesLost, stats.BytesSent), window: int(stats.CongestionWindow),
		packetsIn: stats.PacketsReceived,
	}
}

// Ponged has no use for pings: QUIC's acknowledgements time the path better.
func (*quicLink) Ponged(time.Duration) {}

func (l *quicLink) Transport() transport {
	if l.header != nil {
		return webTransport
	}
	return nativeQUIC
}

func (l *quicLink) Early() bool {
	select {
	case <-l.conn.HandshakeComplete():
		return false
	default:
		return true
	}
}

func (l *quicLink) Handshake() bool {
	select {
	case <-l.conn.HandshakeComplete():
	case <-l.conn.Context().Done():
	}
	return !l.Early()
}

func (l *quicLink) AwaitClose(ctx context.Context) {
	select {
	case <-l.session.Done():
	case <-ctx.Done():
	}
}

func (l *quicLink) Close() { closeQUIC(l.conn) }
