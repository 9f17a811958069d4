package edge

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// socketless is a client that says hello, and then hands what it is sent to written.
type socketless struct {
	hello   []byte
	closed  chan struct{}
	closing sync.Once
	written func([]byte)
}

func (l *socketless) Read(p []byte) (int, error) {
	if len(l.hello) == 0 {
		<-l.closed
		return 0, io.EOF
	}
	n := copy(p, l.hello)
	l.hello = l.hello[n:]
	return n, nil
}

func (l *socketless) Write(p []byte) error     { l.written(p); return nil }
func (l *socketless) TryWrite(p []byte) bool   { l.written(p); return true }
func (*socketless) Path() path                 { return path{window: maxChunk} }
func (*socketless) Ponged(time.Duration)       {}
func (*socketless) Transport() transport       { return nativeQUIC }
func (*socketless) Early() bool                { return false }
func (*socketless) Handshake() bool            { return true }
func (*socketless) AwaitClose(context.Context) {}
func (l *socketless) Close()                   { l.closing.Do(func() { close(l.closed) }) }

// socketlessNode is a node on its defaults, but for heartbeats. A token is its user's name.
func socketlessNode(b testing.TB, sessions int, heartbeat time.Duration) (*Server, *cluster.Node) {
	var defaults struct {
		Edge   Settings     `embed:""`
		Limits proto.Limits `embed:""`
		Topics topic.Limits `embed:""`
	}
	if err := kong.ApplyDefaults(&defaults); err != nil {
		b.Fatal(err)
	}
	defaults.Edge.Heartbeat = heartbeat
	log := slog.New(slog.DiscardHandler)
	homes := cluster.New(cluster.Config{Name: "a", Topics: defaults.Topics, Memory: 4 << 30, Log: log})
	srv, err := New(Config{
		Settings: defaults.Edge, Limits: defaults.Limits, QueueMemory: 2 << 30, MaxSessions: sessions, Homes: homes, Log: log,
		Verify: func(_ context.Context, user string) (*proto.Grants, error) {
			return &proto.Grants{User: user, Subscribe: []string{">"}, Expires: time.Now().Add(time.Hour)}, nil
		},
		Current: func(*proto.Grants) error { return nil },
	})
	if err == nil {
		err = homes.Start(srv)
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(homes.Close)
	b.Cleanup(srv.Close)
	return srv, homes
}
