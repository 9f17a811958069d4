package edge

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// visitor is a connection that has yet to say hello.
type visitor struct {
	link link
	// origin and host are those of a browser's request.
	origin, host string
	deadline     time.Time
}

// greet reads a visitor's hello, and starts its session or turns it away.
func (srv *Server) greet(v visitor) {
	frames := codec.NewReader(v.link, proto.MaxHello)
	timer := time.AfterFunc(time.Until(v.deadline), func() {
		srv.turnAway(v.link, proto.Errorf(proto.CodeTimeout, "no hello came within %v", srv.config.HelloTimeout))
	})
	first, _, err := frames.Next()
	if !timer.Stop() {
		return
	}
	var s *session
	if err == nil {
		s, err = srv.admit(v, first)
	}
	if err != nil {
		srv.turnAway(v.link, err)
		return
	}
	hello := first.(*proto.Hello)
	s.shard.post(func() { s.open(hello) })
	frames.Limit = srv.config.Limits.MaxFrame()
	// A new goroutine leaves behind the stack that checking the token needed.
	go newReader(s, frames, hello.Cursor).run()
}

// turnAway tells a visitor why, if it is at fault, and closes the connection.
func (srv *Server) turnAway(l link, err error) {
	defer l.Close()
	if _, ours := errors.AsType[*proto.Error](err); !ours {
		return
	}
	ctx, cancel := context.WithTimeout(srv.ctx, closeGrace)
	defer cancel()
	context.AfterFunc(ctx, l.Close)
	if l.Write(codec.Append([]byte{byte(proto.High)}, srv.closeFrame(err))) == nil {
		l.AwaitClose(ctx)
	}
}

// admit makes a session of a hello that is in order.
func (srv *Server) admit(v visitor, first proto.Frame) (*session, error) {
	hello, ok := first.(*proto.Hello)
	switch {
	case !ok:
		return nil, proto.Errorf(proto.CodeProtocol, "the first frame must be a hello, not type %d", first.Type())
	case hello.Version != proto.Version:
		return nil, proto.Errorf(proto.CodeVersion, "the hello is of version %d; this server speaks %d", hello.Version, proto.Version)
	case !srv.origins.allow(v.origin, v.host, hello.Token != ""):
		return nil, proto.Errorf(proto.CodeOrigin, "origin %.100q is not in allow-origin", v.origin)
	}
	grants, err := srv.authenticate(v, hello.Token)
	if err != nil {
		return nil, proto.AsError(err)
	}
	if srv.sessionCount() >= int64(srv.config.MaxSessions) {
		return nil, proto.Errorf(proto.CodeOverloaded, "the node is full: max-sessions is %d", srv.config.MaxSessions).After(5 * time.Second)
	}
	if err := srv.accepting(); err != nil {
		return nil, err
	}
	if !srv.enter() {
		return nil, errShutdown()
	}
	s := &session{
		srv: srv, link: v.link, client: clientID(grants.User, hello.Client),
		shard: srv.shards[srv.dealt.Add(1)%uint64(len(srv.shards))],
	}
	s.grants.Store(grants)
	s.heard.Store(int64(srv.mono()))
	srv.sessions[v.link.Transport()].Add(1)
	srv.users.join(s, grants.User)
	return s, nil
}

func (srv *Server) authenticate(v visitor, token string) (*proto.Grants, error) {
	if token == "" {
		if len(srv.config.PublicSubscribe) == 0 {
			return nil, proto.Errorf(proto.CodeUnauthorized, "a token is needed: this server has no public topics")
		}
		return new(proto.Grants), nil
	}
	ctx, cancel := context.WithDeadline(srv.ctx, v.deadline)
	defer cancel()
	return srv.verify(ctx, token)
}

func (srv *Server) verify(ctx context.Context, token string) (*proto.Grants, error) {
	grants, err := srv.config.Verify(ctx, token)
	if err != nil {
		return nil, err
	}
	return grants, srv.config.Current(grants)
}

func (srv *Server) sessionCount() (n int64) {
	for i := range srv.sessions {
		n += srv.sessions[i].Load()
	}
	return n
}

// clientID is the same on every node. It includes the user, so that nobody can
// take another's.
func clientID(user, client string) uint64 {
	if client == "" {
		client = rand.Text()
	}
	sum := sha256.Sum256(append(binary.AppendUvarint(nil, uint64(len(user))), user+client...))
	return binary.BigEndian.Uint64(sum[:])&proto.MaxInt | 1
}
