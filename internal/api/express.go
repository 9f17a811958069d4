package api

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"strconv"
	"time"
)

const (
	// expressBuffer holds a whole request. A larger one hardly feels net/http's cost.
	expressBuffer  = 8 << 10
	maxExpressBody = expressBuffer / 2
)

// express serves a connection while its backend sends one small publish after
// another. For those, net/http's goroutine, timers and allocations for each
// request cost more than the publish. Anything else goes back to net/http unread.
type express struct {
	api    *API
	server *http.Server
	conn   net.Conn
	unread []byte
	answer expressAnswer
}

// takeOver follows the answer to a publish, and moves its connection to an express.
func (a *API) takeOver(w http.ResponseWriter, r *http.Request) {
	server, ok := r.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok || r.Proto != "HTTP/1.1" || r.Close || r.ContentLength < 0 || r.ContentLength > maxExpressBody {
		return
	}
	control := http.NewResponseController(w)
	if control.Flush() != nil {
		return
	}
	conn, buffered, err := control.Hijack()
	if err != nil {
		return
	}
	ahead, _ := buffered.Peek(buffered.Reader.Buffered())
	e := &express{api: a, server: server, conn: conn, unread: append(make([]byte, 0, expressBuffer), ahead...)}
	if back, ok := conn.(*returned); ok {
		e.conn, e.unread = back.Conn, append(e.unread, back.unread...)
	}
	go e.run()
}

func (e *express) run() {
	back := &returned{Conn: e.conn}
	if e.serve() {
		back.unread = e.unread
		_ = e.server.Serve(onlyConn{back}) // It returns when the listener has no more.
	}
	if !back.accepted {
		_ = e.conn.Close()
	}
}

// serve answers requests until the connection is finished, or has one for net/http.
func (e *express) serve() (handBack bool) {
	a := e.api
	a.open.RLock()
	defer a.open.RUnlock()
	unwatch := context.AfterFunc(a.life, func() {
		_, _ = e.conn.SetReadDeadline(time.Now()), e.conn.SetWriteDeadline(time.Now().Add(streamGoodbye))
	})
	defer unwatch()
	var renewed time.Time
	for {
		// Moving a deadline is dear, so it is done once a second at most.
		if idle := e.server.IdleTimeout; idle > 0 && time.Since(renewed) > time.Second {
			renewed = time.Now()
			_ = e.conn.SetDeadline(renewed.Add(idle))
		}
		if a.life.Err() != nil {
			return false
		}
		switch request, verdict := plainPublish(e.unread, min(maxExpressBody, a.cfg.MaxBatchBytes)); {
		case verdict == whole && a.isKey(request.authorization):
			if !e.publish(request.body) {
				return false
			}
			e.skip(request.size)
		case verdict == partial && len(e.unread) < expressBuffer:
			n, err := e.conn.Read(e.unread[len(e.unread):expressBuffer])
			if e.unread = e.unread[:len(e.unread)+n]; n == 0 && err != nil {
				return false
			}
		case e.unread[0] == '\r' || e.unread[0] == '\n': // some clients end a body so
			e.skip(1)
		default:
			return unwatch() && e.conn.SetDeadline(time.Time{}) == nil
		}
	}
}

func (e *express) skip(n int) { e.unread = e.unread[:copy(e.unread, e.unread[n:])] }

func (e *express) publish(body []byte) (answered bool) {
	began, w := time.Now(), &e.answer
	c := calls.Get().(*call)
	defer c.release()
	c.body.Reset()
	c.body.Write(body)
	w.reset()
	if p := e.api.publish(e.api.life, c); p != nil {
		p.write(w)
	} else {
		w.body = append(w.body, c.out...)
	}
	e.api.meters.record(publishCall, w.status, time.Since(began))
	_, err := e.conn.Write(w.bytes(began))
	return err == nil
}

// expressAnswer is an http.ResponseWriter whose header is only for a problem.
type expressAnswer struct {
	status int
	header http.Header
	body   []byte
	out    bytes.Buffer
}

func (w *expressAnswer) reset() { w.status, w.header, w.body = http.StatusOK, nil, w.body[:0] }

func (w *expressAnswer) Header() http.Header {
	if w.header == nil {
		w.header = http.Header{}
	}
	return w.header
}

func (w *expressAnswer) WriteHeader(status int) { w.status = status }

func (w *expressAnswer) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

func (w *expressAnswer) bytes(now time.Time) []byte {
	out := &w.out
	out.Reset()
	if w.header == nil {
		out.WriteString("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n")
	} else {
		out.WriteString("HTTP/1.1 " + strconv.Itoa(w.status) + " " + http.StatusText(w.status) + "\r\n")
		_ = w.header.Write(out)
	}
	b := now.UTC().AppendFormat(append(out.AvailableBuffer(), "Date: "...), http.TimeFormat)
	b = strconv.AppendInt(append(b, "\r\nContent-Length: "...), int64(len(w.body)), 10)
	out.Write(append(append(b, "\r\n\r\n"...), w.body...))
	return out.Bytes()
}

// returned is a connection on its way back to net/http, with what was read ahead.
type returned struct {
	net.Conn
	unread   []byte
	accepted bool
}

func (c *returned) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// onlyConn is a listener that accepts one connection.
type onlyConn struct{ conn *returned }

func (l onlyConn) Accept() (net.Conn, error) {
	if l.conn.accepted {
		return nil, net.ErrClosed
	}
	l.conn.accepted = true
	return l.conn, nil
}

func (l onlyConn) Addr() net.Addr { return l.conn.LocalAddr() }
func (onlyConn) Close() error     { return nil }
