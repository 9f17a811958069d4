package edge

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/proto"
)

// Server serves the sessions of one node.
type Server struct {
	config  Config
	origins origins
	born    time.Time // what monotonic times count from
	shards  []*shard
	routes  routes
	users   users
	gate    *gate
	// awaitLull is a field so that a test can say when lulls come.
	awaitLull func()

	sessions [transports]atomic.Int64
	dealt    atomic.Uint64 // sessions handed to shards so far
	refusals refusals
	draining atomic.Bool

	census     monitor.Census
	wantedQlog atomic.Pointer[recording]

	// ctx ends when no connection should stay open any longer.
	ctx     context.Context
	cancel  context.CancelFunc
	closers []func() // in the order in which they were opened
	loops   sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	serving sync.WaitGroup // sessions; added to only under mu, before closed
}

// New makes a Server, which can take events at once.
func New(config Config) (*Server, error) {
	origins, err := parseOrigins(config.AllowOrigin)
	if err != nil {
		return nil, err
	}
	srv := &Server{config: config, origins: origins, awaitLull: awaitLull, born: time.Now().Add(-time.Hour)}
	srv.ctx, srv.cancel = context.WithCancel(context.Background())
	srv.gate = newGate(srv)
	srv.shards = make([]*shard, runtime.GOMAXPROCS(0))
	for i := range srv.shards {
		srv.shards[i] = newShard(srv)
	}
	for _, sh := range srv.shards {
		srv.loops.Go(sh.run)
	}
	return srv, nil
}

// mono is the monotonic time. It is always well above zero, which means "never".
func (srv *Server) mono() time.Duration { return time.Since(srv.born) }

// Serve starts serving on the listeners, and returns. Close closes them.
func (srv *Server) Serve(l Listeners) error {
	if l.TCP != nil {
		srv.serveTCP(l)
	}
	return srv.serveUDP(l)
}

// enter counts a session that Close must wait for, unless it is too late.
func (srv *Server) enter() bool {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if !srv.closed {
		srv.serving.Add(1)
	}
	return !srv.closed
}

func errShutdown() *proto.Error { return proto.Errorf(proto.CodeShutdown, "the node is stopping") }

// Close tells every session that the node is stopping, gives them a moment to
// leave, and returns when nothing of the server is left running.
func (srv *Server) Close() {
	srv.mu.Lock()
	again := srv.closed
	srv.closed = true
	srv.mu.Unlock()
	if again {
		return
	}
	for _, sh := range srv.shards {
		sh.post(sh.shutDown)
	}
	srv.serving.Wait()
	srv.cancel()
	for i := len(srv.closers) - 1; i >= 0; i-- {
		srv.closers[i]()
	}
	srv.loops.Wait()
}

// Recheck applies Config.Current to a user's sessions. Those whose grants no
// longer hold get no further event until they show a new token.
func (srv *Server) Recheck(user string) { srv.visit(srv.users.sessionsOf(user), (*session).recheck) }

// RecheckTokens is Recheck for the sessions whose tokens have one of these ids.
func (srv *Server) RecheckTokens(ids map[string]bool) {
	srv.visit(srv.users.sessionsWith(ids), (*session).recheck)
}

// visit has each session's shard run task, and waits.
func (srv *Server) visit(sessions []*session, task func(*session)) {
	done := make(chan struct{}, len(sessions))
	for _, s := range sessions {
		s.shard.post(func() {
			task(s)
			done <- struct{}{}
		})
	}
	for range sessions {
		select {
		case <-done:
		case <-srv.ctx.Done():
		}
	}
}
