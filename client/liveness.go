package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// answerWait is how long a frame may go unanswered before a probe follows it.
	answerWait = 2 * time.Second
	probeWait  = 4 * time.Second
	// After flowFrames in quick succession, silence is worth a probe: the node may have died.
	flowFrames = 16
	// A probe may be behind other output, which is allowed this long a byte.
	slowestByte      = time.Second / 8192
	readyTimeout     = 20 * time.Second
	migrateTimeout   = 2 * time.Second
	defaultHeartbeat = 25 * time.Second
)

var (
	errSilent   = errors.New("buzz: the server does not answer")
	errNotReady = errors.New("buzz: the server did not start the session")
	padding     = make([]byte, proto.PingPadding)
)

// liveness finds a connection that has died without a word.
type liveness struct {
	watch     *time.Timer
	heartbeat time.Duration
	started   time.Time
	heard     time.Time
	// asked and probed are when a question and a probe were sent, and unheard is
	// the bytes written. Anything from the server clears all three.
	asked, probed time.Time
	unheard       int
	flow          int // frames heard with no pause of answerWait
	migrating     bool
}

func (s *session) startWatch() {
	now := time.Now()
	s.heartbeat, s.started, s.heard, s.asked = defaultHeartbeat, now, now, now
	s.watch = s.after(answerWait, s.check)
}

func (s *session) setHeartbeat(d time.Duration) {
	s.heartbeat = cmp.Or(d, defaultHeartbeat)
	s.check()
}

func (s *session) hear() {
	now := time.Now()
	if now.Sub(s.heard) >= answerWait {
		s.flow = 0
	}
	s.heard, s.asked, s.probed, s.unheard = now, time.Time{}, time.Time{}, 0
	if s.flow++; s.flow == flowFrames && s.watch != nil {
		s.watch.Reset(answerWait)
	}
}

// ask sends a frame that the server answers.
func (s *session) ask(f proto.Frame) {
	s.send(f)
	if s.watch != nil && s.asked.IsZero() {
		s.asked = time.Now()
		s.check()
	}
}

// probe makes the server show that it is there.
func (s *session) probe() {
	if s.probed.IsZero() && s.alive() {
		s.probed = time.Now()
		s.send(&proto.Ping{Padding: padding})
		s.check()
	}
}

// check acts on the deadline that has passed, or sets the timer for the next.
func (s *session) check() {
	if !s.alive() {
		return
	}
	wait := time.Until(s.heard.Add(s.heartbeat + max(s.heartbeat/10, time.Second)))
	switch {
	case !s.probed.IsZero() && s.connected.IsZero():
		// The handshake has just shown that the node is there. If it is busy, another would not help.
		wait = readyTimeout
	case !s.probed.IsZero():
		if wait = time.Until(s.probed.Add(probeWait + time.Duration(s.unheard)*slowestByte)); wait <= 0 {
			s.end(errSilent)
			return
		}
	case !s.asked.IsZero():
		wait = min(wait, time.Until(s.asked.Add(answerWait)))
	case s.flow >= flowFrames || len(s.answers) > 0: // what was heard since may not have been the answer
		wait = min(wait, time.Until(s.heard.Add(answerWait)))
	}
	if wait <= 0 {
		s.probe()
		return
	}
	if s.connected.IsZero() {
		if wait = min(wait, time.Until(s.started.Add(readyTimeout))); wait <= 0 {
			s.end(errNotReady)
			return
		}
	}
	s.watch.Reset(wait)
}

// migrate moves a QUIC connection to a new socket. Other connections, and those
// whose socket is not ours, can only be probed.
func (s *session) migrate() {
	c := s.c
	l, ok := s.link.(*quicLink)
	switch {
	case !ok || c.opts.SharedUDP != nil:
		s.probe()
		return
	case s.migrating:
		s.end(errNetworkChanged) // the new socket may be out of date already
		return
	}
	s.migrating = true
	c.workers.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, migrateTimeout)
		defer cancel()
		if err := l.migrate(ctx, c.opts.ListenPacket); err != nil {
			s.end(because(errNetworkChanged, err))
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		// The server moves when it gets data on the new path.
		s.migrating, s.probed = false, time.Time{}
		s.probe()
	})
}
