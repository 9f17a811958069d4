package edge

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/proto"
)

// socketLink is a WebSocket. Its round trips come from in-band pings, which also
// see past a proxy.
type socketLink struct {
	conn    *websocket.Conn
	unwatch func() bool

	reading sync.Mutex
	message io.Reader

	sent                         atomic.Uint64
	latestRTT, recentRTT, minRTT atomic.Int64
	rtts                         [5]time.Duration // the reader's; newest first
}

func (l *socketLink) Read(p []byte) (n int, err error) {
	l.reading.Lock()
	defer l.reading.Unlock()
	for n == 0 && err == nil {
		if l.message == nil {
			var kind websocket.MessageType
			if kind, l.message, err = l.conn.Reader(context.Background()); err != nil {
				return 0, err
			}
			if kind != websocket.MessageBinary {
				return 0, proto.Errorf(proto.CodeProtocol, "WebSocket messages must be binary")
			}
		}
		if n, err = l.message.Read(p); errors.Is(err, io.EOF) {
			l.message, err = nil, nil
		}
	}
	return n, err
}

func (l *socketLink) Write(p []byte) error {
	defer l.sent.Add(uint64(len(p) + packetOverhead*(1+len(p)/1400)))
	return l.conn.Write(context.Background(), websocket.MessageBinary, p)
}

func (*socketLink) TryWrite([]byte) bool { return false }

func (l *socketLink) Path() path {
	latest := time.Duration(l.latestRTT.Load())
	return path{
		latestRTT: latest, smoothedRTT: latest, minRTT: time.Duration(l.minRTT.Load()),
		sent: l.sent.Load(), window: 2 * maxUnsent, recentRTT: time.Duration(l.recentRTT.Load()),
	}
}

func (l *socketLink) Ponged(rtt time.Duration) {
	if rtt <= 0 || rtt > time.Minute {
		return
	}
	if lowest := l.minRTT.Load(); lowest == 0 || int64(rtt) < lowest {
		l.minRTT.Store(int64(rtt))
	}
	copy(l.rtts[1:], l.rtts[:])
	l.rtts[0] = rtt
	l.recentRTT.Store(int64(cmp.Or(slices.Min(l.rtts[:]), time.Duration(l.minRTT.Load()))))
	l.latestRTT.Store(int64(rtt))
}

func (*socketLink) Transport() transport { return webSocket }
func (*socketLink) Early() bool          { return false }
func (*socketLink) Handshake() bool      { return true }

// AwaitClose has to read, to see the client leave.
func (l *socketLink) AwaitClose(ctx context.Context) {
	defer context.AfterFunc(ctx, l.Close)()
	_, _ = io.Copy(io.Discard, l)
}

func (l *socketLink) Close() {
	l.unwatch()
	l.shut()
}

func (l *socketLink) shut() { _ = l.conn.CloseNow() }
