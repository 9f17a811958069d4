package edge

import (
	"context"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

// A draining node moves drainBatch sessions every drainEvery, which is about
// what one core elsewhere can greet.
const (
	drainEvery = 50 * time.Millisecond
	drainBatch = 100
)

// Lose gives a notice to every wildcard subscription, and to those whose topic
// affected picks. It does not block.
func (srv *Server) Lose(notice *proto.Message, affected func(topic string) bool) {
	srv.routes.mu.RLock()
	defer srv.routes.mu.RUnlock()
	srv.routes.index.Each(func(exact string, routes []*route) {
		if exact == "" || affected(exact) {
			for _, r := range routes {
				r.shard.inbox.put(notice, r)
			}
		}
	})
}

// Backlogged reports whether more has been delivered than fan-out has room for.
func (srv *Server) Backlogged() bool {
	return slices.ContainsFunc(srv.shards, func(sh *shard) bool { return sh.inbox.size() > maxInboxBytes })
}

// Disconnect closes a user's sessions, and tells their SDKs not to come back.
func (srv *Server) Disconnect(user string) {
	srv.visit(srv.users.sessionsOf(user), func(s *session) {
		s.close(proto.Errorf(proto.CodeDisconnected, "the backend ended the session"))
	})
}

// Drain refuses new sessions and sends the others away in batches, faster if
// that is needed to be done by ctx's deadline. It reports whether there were any.
func (srv *Server) Drain(ctx context.Context) (moved bool) {
	srv.draining.Store(true)
	lists := make(chan []*session, len(srv.shards))
	var all []*session
	for _, sh := range srv.shards {
		sh.post(func() { lists <- sh.agenda.sessions() })
		all = append(all, <-lists...)
	}
	size := drainBatch
	if deadline, ok := ctx.Deadline(); ok {
		size = max(size, len(all)/max(1, int(time.Until(deadline)/drainEvery/2)))
	}
	for batch := range slices.Chunk(all, size) {
		srv.visit(batch, func(s *session) { s.close(errShutdown()) })
		select {
		case <-ctx.Done():
		case <-time.After(drainEvery):
		}
	}
	return len(all) > 0
}

// accepting says why the node takes no new session at the moment.
func (srv *Server) accepting() error {
	switch {
	case srv.draining.Load():
		return errShutdown()
	case !srv.config.Homes.Joined():
		return proto.Errorf(proto.CodeUnavailable, "the node has not joined its cluster yet")
	}
	return nil
}

// arrived follows the handshake, once the user's home knows where they are.
func (s *session) arrived() {
	s.proven = true
	for _, sub := range s.subs {
		sub.enter()
	}
	s.sayReady()
}

// sayReady waits for the user's own subscription too, which another node may
// have to confirm: a send that follows "connected" must not be missed.
func (s *session) sayReady() {
	if own := s.subs[proto.UserSub]; s.proven && (own == nil || own.confirmed) {
		s.control(&proto.Ready{})
	}
}

// enter puts the user in a topic, if this subscription is to its presence.
// Others see that, so a replayed flight must not do it.
func (sub *subscription) enter() {
	s := sub.s
	if name, ok := proto.PresenceOf(sub.pattern); ok && s.proven {
		s.srv.config.Homes.Enter(name, s.user.name, s.grants.Load().Info)
	}
}

func (sub *subscription) exit() {
	s := sub.s
	if name, ok := proto.PresenceOf(sub.pattern); ok && s.proven {
		s.srv.config.Homes.Exit(name, s.user.name)
	}
}
