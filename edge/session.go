package edge

import (
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

// closeGrace is how long a client has to read a Close and leave. Browsers lose
// what was last written if the server closes first.
const closeGrace = 2 * time.Second

// heartbeatBatches is how many times in each round a shard sends heartbeats.
const heartbeatBatches = 125

// session is one client's connection, on any transport. Its reader (reader.go)
// checks what the client sends and posts the rest to the shard.
type session struct {
	// Fixed at the hello.
	srv    *Server
	shard  *shard
	link   link
	user   *user  // nil if logged out
	client uint64 // the same for all sessions of one SDK instance; never 0

	grants atomic.Pointer[proto.Grants]
	heard  atomic.Int64 // when the client last sent a frame
	online bool         // guarded by srv.users.mu
	leases leases

	// All the rest is the shard's.
	queue queue.Queue
	trace *monitor.Trace // nil unless the user is being traced
	outbox
	subscriptions

	place            int // in the agenda, or -1 once the session has ended
	due              time.Duration
	choreAt          time.Duration
	pingedAt         time.Duration
	ackedAt          time.Duration // a packet has come since
	packetsIn        uint64
	expires          time.Duration
	staleAt, closeAt time.Duration // 0 unless the token is stale; unless closing
	proven           bool          // the handshake is complete, and the user online
	tokens           uint64        // the number of the last Token frame applied
}

// open starts the session on its shard.
func (s *session) open(hello *proto.Hello) {
	sh, config := s.shard, &s.srv.config
	s.queue = queue.New(&config.Queue, &sh.stats.Stats)
	for p := range s.lanes {
		s.lanes[p].window.size = proto.InitialWindow
	}
	sh.agenda.add(s)
	if sh.stopping {
		s.close(errShutdown())
		return
	}
	grants := s.grants.Load()
	s.control(&proto.Welcome{
		User: grants.User, ExpiresIn: s.setExpiry(grants), Heartbeat: config.Heartbeat,
		MaxPayload: uint64(config.Limits.MaxPayload), MaxTopic: uint64(config.Limits.MaxTopic), Node: config.Node,
	})
	s.probe()
	if grants.User != "" {
		s.setTrace(config.Traces.Of(grants.User))
		s.note(monitor.Step{Outcome: monitor.Connected, Detail: transportNames[s.link.Transport()]})
		s.recheck() // a refresh may have come since the token was verified
		s.subscribe(&proto.Subscribe{Sub: proto.UserSub, Pattern: proto.UserTopic(grants.User), Cursor: hello.Cursor})
	}
	s.chores()
}

func (s *session) setExpiry(grants *proto.Grants) (left time.Duration) {
	if s.expires = never; !grants.Expires.IsZero() {
		left = min(max(time.Until(grants.Expires), time.Millisecond), proto.MaxDuration)
		s.expires = s.shard.now.Mono + left
	}
	return left
}

func (s *session) closing() bool { return s.closeAt != 0 }

// wake is the agenda's visit.
func (s *session) wake() {
	if s.shard.now.Mono >= s.choreAt {
		s.chores()
	}
	s.shard.agenda.wakeBy(s, s.choreAt)
	s.releaseThrottled()
	s.resume()
}

// chores sees to heartbeats and deadlines.
func (s *session) chores() {
	now, config := s.shard.now.Mono, &s.srv.config
	heard := s.lastHeard()
	reauthBy := never
	if s.staleAt != 0 {
		reauthBy = s.staleAt + config.HelloTimeout
	}
	switch {
	case s.closing() && s.isUrgent && s.shard.crowd.on:
		s.choreAt = now + closeGrace // The reason has not been written yet.
		return
	case s.closing():
		s.choreAt = never
		go s.link.Close()
		return
	case now >= s.expires:
		s.close(proto.Errorf(proto.CodeTokenExpired, "the token has expired"))
		return
	case now >= reauthBy:
		s.close(proto.Errorf(proto.CodeTokenStale, "the user's grants changed, and no new token came"))
		return
	case now >= heard+config.silence():
		s.close(proto.Errorf(proto.CodeTimeout, "nothing was heard for %v", config.silence()))
		return
	case now >= s.nextHeartbeat(heard):
		s.pingedAt = now
		s.shard.quiet.add(s)
	}
	s.choreAt = min(s.nextHeartbeat(heard), heard+config.silence(), s.expires, reauthBy)
	s.shard.agenda.wakeBy(s, s.choreAt)
}

// nextHeartbeat is a little early, so that sessions share it. Sent together,
// heartbeats cost less than when the process wakes for each few.
func (s *session) nextHeartbeat(heard time.Duration) time.Duration {
	every := s.srv.config.Heartbeat
	return (max(heard, s.pingedAt) + every).Truncate(every / heartbeatBatches)
}

// heartbeat asks a native client for no pong, which would double an idle
// session's cost. QUIC runs in its app, so an acknowledgement says as much.
func (s *session) heartbeat() {
	if s.link.Transport() == nativeQUIC {
		s.pingedAt = s.shard.now.Mono
		s.control(&proto.Ping{})
	} else {
		s.ping()
	}
	s.queue.Shrink()
}

func (s *session) lastHeard() time.Duration {
	if s.link.Transport() == nativeQUIC {
		if packets := s.link.Path().packetsIn; packets != s.packetsIn {
			s.packetsIn, s.ackedAt = packets, s.pingedAt
		}
	}
	return max(time.Duration(s.heard.Load()), s.ackedAt)
}

// silence is how long a client may go unheard: two heartbeats, and time to answer.
func (s *Settings) silence() time.Duration { return 2*s.Heartbeat + s.HelloTimeout }

// recheck holds the session's events back if its token has become stale, and
// closes the session if it has been revoked.
func (s *session) recheck() {
	switch err := s.srv.config.Current(s.grants.Load()); {
	case err == nil || s.closing():
	case proto.AsError(err).Code != proto.CodeTokenStale:
		s.close(proto.AsError(err))
	case s.staleAt == 0:
		s.staleAt = s.shard.now.Mono
		s.control(&proto.Reauth{})
		s.chores()
	}
}

// renew applies the verified token of the client's nth Token frame.
func (s *session) renew(seq, nth uint64, grants *proto.Grants) {
	if s.closing() {
		return
	}
	if nth < s.tokens {
		grants = s.grants.Load() // a later frame's token was verified first
	}
	if err := s.srv.config.Current(grants); err != nil {
		s.refuse(seq, err)
		return
	}
	s.grants.Store(grants)
	s.tokens, s.staleAt = max(nth, s.tokens), 0
	for id, sub := range s.subs {
		if id != proto.UserSub && !s.srv.maySubscribe(grants, sub.pattern) {
			s.unsubscribe(id)
			s.refuseSubscription(id, proto.Errorf(proto.CodeForbidden, "the new token does not grant %q", sub.pattern))
		}
	}
	s.control(&proto.TokenOK{Seq: seq, ExpiresIn: s.setExpiry(grants)})
	s.chores()
	s.resume()
}

func (s *session) refuse(seq uint64, err error) {
	s.control(&proto.Refusal{Seq: seq, Error: s.srv.refusals.count(err)})
}

func (s *session) refuseSubscription(id uint64, err error) {
	e := s.srv.refusals.count(err)
	s.note(monitor.Step{Outcome: monitor.Refused, Detail: e.Error()})
	s.control(&proto.Unsubscribed{Sub: id, Error: e})
}

// close tells the client why the session is over, and waits for it to leave.
func (s *session) close(err *proto.Error) {
	if s.closing() {
		return
	}
	s.pending = s.shard.frames.encoder.Append(s.pending, s.srv.closeFrame(err))
	s.markUrgent()
	s.stop(err.Error())
	s.shard.agenda.wakeBy(s, s.choreAt)
}

func (srv *Server) closeFrame(err error) *proto.Close {
	e := srv.refusals.countClose(err)
	srv.config.Log.Debug("closing a session", "code", e.Code)
	return &proto.Close{Error: e, Advice: e.Code.Advice()}
}

// stop lets go of all but the connection.
func (s *session) stop(why string) {
	s.note(monitor.Step{Outcome: monitor.Disconnected, Detail: why})
	s.setTrace(nil)
	s.closeAt = s.shard.now.Mono + closeGrace
	s.choreAt = s.closeAt
	for _, sub := range s.subs {
		s.detach(sub)
	}
	s.subscriptions = subscriptions{}
	s.queue = queue.New(&s.srv.config.Queue, &s.shard.stats.Stats)
	s.shard.load.book(s, 0)
	s.srv.users.leave(s)
	s.leases.end(s.srv.config.Homes)
}

// end follows the end of the connection.
func (s *session) end() {
	if !s.closing() {
		s.stop("the client left, or its connection broke")
	}
	s.shard.agenda.remove(s)
	s.srv.serving.Done()
}
