package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// readBatch is how many frames are handled in one turn of the lock.
const readBatch = 256

// tlsLink is a link over TCP, with a goroutine that reads and one that writes.
type tlsLink struct {
	node   *Node
	conn   *tls.Conn
	frames *codec.Reader
	peer   *peer
	woken  chan struct{}
	life   context.Context
	stop   context.CancelFunc
}

func (l *tlsLink) close() { l.stop() }

func (l *tlsLink) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (w *network) acceptLink(conn *tls.Conn) { w.node.done.Go(func() { w.runLink(conn, 0) }) }

// dialLink links to a peer, unless that is under way.
func (w *network) dialLink(id hello) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dialing[id.Origin] {
		return
	}
	w.dialing[id.Origin] = true
	w.node.done.Go(func() {
		if conn, err := w.dial(id.Addr, alpnLink); err == nil {
			w.runLink(conn, id.Origin)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.dialing, id.Origin)
	})
}

// runLink serves a connection until it ends. want is the origin that was dialled, or 0.
func (w *network) runLink(conn *tls.Conn, want uint64) {
	n := w.node
	l := &tlsLink{node: n, conn: conn, woken: make(chan struct{}, 1)}
	l.frames = codec.NewReader(l, proto.MaxServerFrame)
	l.frames.New = newFrame
	l.life, l.stop = context.WithCancel(w.life)
	defer l.stop()
	// Closing the TLS connection would wait to send an alert.
	context.AfterFunc(l.life, func() { conn.NetConn().Close() })

	id, err := l.greet(want)
	if errors.Is(err, errVersion) {
		w.complain.Do(func() { n.config.Log.Error("refused a node", "node", id.Name, "error", err) })
	}
	if err != nil {
		return
	}
	if n.do(func(c *core) { l.peer = c.linkUp(id, l) }); l.peer != nil {
		n.done.Go(func() { l.end(l.write()) })
		l.end(l.read())
	}
}

var errVersion = errors.New("no version of the peer protocol in common")

// greet exchanges hellos. The dialler speaks second, and only to the node that
// it wants: another run may have taken the address.
func (l *tlsLink) greet(want uint64) (id hello, err error) {
	self := l.node.core.self.hello
	if want == 0 {
		if err := l.send(codec.Append(nil, &self)); err != nil {
			return id, err
		}
	}
	f, _, err := l.frames.Next()
	if err != nil {
		return id, err
	}
	theirs, ok := f.(*hello)
	if !ok || want != 0 && theirs.Origin != want {
		return id, errors.New("another node answered")
	}
	id = *theirs
	id.Info = slices.Clone(id.Info)
	if want != 0 {
		err = l.send(codec.Append(nil, &self))
	}
	if id.Oldest > self.Newest || id.Newest < self.Oldest {
		err = fmt.Errorf("%w: it speaks %d to %d, and this node %d to %d", errVersion, id.Oldest, id.Newest, self.Oldest, self.Newest)
	}
	return id, err
}

func (l *tlsLink) end(err error) {
	l.node.do(func(c *core) {
		if l.peer.link == l {
			c.cut(l.peer, err.Error())
		}
	})
}

// Read fails if the peer is silent. It waits while this node is behind, which
// leaves the backlog in the peer's queue, where it can be coalesced and shed.
func (l *tlsLink) Read(p []byte) (int, error) {
	for l.node.core.local.Backlogged() && l.life.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	_ = l.conn.SetReadDeadline(time.Now().Add(linkSilence))
	return l.conn.Read(p)
}

func (l *tlsLink) send(b []byte) error {
	_ = l.conn.SetWriteDeadline(time.Now().Add(linkSilence))
	_, err := l.conn.Write(b)
	return err
}

func (l *tlsLink) read() error {
	for {
		f, _, err := l.frames.Next()
		if err != nil {
			return err
		}
		c := l.node.lock()
		for n := 1; err == nil && l.peer.link == l; n++ {
			if c.receive(l.peer, f); n == readBatch || !l.frames.More() {
				break
			}
			f, _, err = l.frames.Next()
		}
		if l.node.unlock(); err != nil {
			return err
		}
	}
}

func (l *tlsLink) write() error {
	var buf []byte
	for {
		select {
		case <-l.woken:
		case <-l.life.Done():
			return l.life.Err()
		}
		for more := true; more; {
			c := l.node.lock()
			if buf, more = buf[:0], false; l.peer.link == l {
				buf = c.fill(l.peer, buf)
				more = len(buf) > 0 && l.peer.out.waiting()
			}
			if l.node.unlock(); len(buf) == 0 {
				break
			}
			if err := l.send(buf); err != nil {
				return err
			}
		}
		if cap(buf) > 16*chunkBytes {
			buf = nil
		}
	}
}
