package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/coder/websocket"
)

type webSocketLink struct{ conn *websocket.Conn }

func (c *Client) dialWebSocket(ctx context.Context, r route) (link, error) {
	target, err := url.Parse(r.WebSocketURL)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		DialContext:     c.opts.DialTCP,
		TLSClientConfig: c.tlsConfig(r, target, "http/1.1", nil),
	}
	defer transport.CloseIdleConnections()
	//nolint:bodyclose // the library closes it
	conn, _, err := websocket.Dial(ctx, r.WebSocketURL, &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}})
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1) // messages are streamed, and frames have their own limit
	return webSocketLink{conn}, nil
}

func (l webSocketLink) Write(frames []byte) (int, error) {
	return len(frames), l.conn.Write(context.Background(), websocket.MessageBinary, frames)
}

func (l webSocketLink) serve(s *session) error {
	idle := make([]byte, idleBuffer)
	for {
		_, message, err := l.conn.Reader(context.Background())
		if err != nil {
			return err
		}
		if err := s.readLane(message, idle); err != nil {
			return err
		}
	}
}

func (l webSocketLink) close() { _ = l.conn.CloseNow() }
