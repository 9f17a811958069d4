package edge

import "github.com/buzz/buzz/proto"

const (
	// wideFanOut sessions take longer to send to than the first take to acknowledge.
	wideFanOut = 2000
	// urgentSlice is how many urgent writes a crowd gets between two lulls.
	urgentSlice = 4 * sliceSessions
)

// turns are the sessions that wait to be sent to, in order.
type turns struct {
	sessions []*session
	served   int
}

func (t *turns) len() int       { return len(t.sessions) - t.served }
func (t *turns) add(s *session) { t.sessions = append(t.sessions, s) }

func (t *turns) next() *session {
	s := t.sessions[t.served]
	if t.served++; t.served > len(t.sessions)/2 {
		n := copy(t.sessions, t.sessions[t.served:])
		clear(t.sessions[n:])
		t.sessions, t.served = t.sessions[:n], 0
	}
	return s
}

// serve gives a slice of the sessions their turn for lane p.
func (t *turns) serve(p proto.Priority, sessions int) {
	for bytes := 0; t.len() > 0 && sessions > 0 && bytes < sliceBytes; sessions-- {
		bytes += t.next().sendLower(p)
	}
}

// crowding paces a shard that has very many sessions to send to. The runtime
// reads the network promptly only when nothing else is ready to run, and QUIC
// answers an acknowledgement that is read late with probes, which make the next
// one later still. Past some rate the node would do nothing else, and never
// recover. So each slice waits until the process has caught up with the last.
type crowding struct {
	// on lasts from when wideFanOut sessions wait until none does.
	on bool
	// paused lasts until a lull. Heartbeats, which are in no hurry, wait for it even in no crowd.
	paused bool
	urgent int // writes since the last lull
}

func (c *crowding) holds() bool { return c.on && c.paused }

// serveTurns sends to a slice of the sessions that wait, and reports whether
// the shard should come back for more at once.
func (sh *shard) serveTurns() (more, sentLow bool) {
	crowd := &sh.crowd
	crowd.on = crowd.on || sh.waiting() >= wideFanOut
	if !crowd.paused {
		for n := min(sh.quiet.len(), sliceSessions); n > 0; n-- {
			sh.quiet.next().heartbeat()
		}
	}
	sh.serveUrgent()
	if crowd.holds() {
		return false, false
	}
	sessions := sliceSessions
	if sh.urgent.len() > 0 {
		sessions /= lowShare
	}
	sh.normal.serve(proto.Normal, sessions)
	if sentLow = sh.low.len() > 0 && sh.now.Mono >= sh.load.restUntil; sentLow {
		if sh.normal.len() > 0 {
			sessions = sliceSessions / lowShare
		}
		sh.low.serve(proto.Low, sessions)
	}
	more = sh.urgent.len()+sh.normal.len() > 0 || sentLow && sh.low.len() > 0
	if crowd.on = crowd.on && sh.waiting() > 0; more && crowd.on {
		sh.pause(sentLow)
		return false, false
	}
	if sh.quiet.len() > 0 && !crowd.paused {
		sh.pause(false)
	}
	return more, sentLow
}

// pause holds the crowd back until the next lull. The shard's other work goes on.
func (sh *shard) pause(sentLow bool) {
	began := sh.now.Mono
	sh.crowd.paused = true
	go func() {
		sh.srv.awaitLull()
		sh.post(func() {
			if sh.crowd.paused, sh.crowd.urgent = false, 0; sentLow {
				sh.load.rest(began, sh.now.Mono)
			}
		})
	}()
}

func (sh *shard) waiting() int {
	return sh.urgent.len() + sh.quiet.len() + sh.normal.len() + sh.low.len()
}

// serveUrgent has a slice of its own in a crowd, so that a few need not wait for a lull.
func (sh *shard) serveUrgent() {
	crowd, writes := &sh.crowd, 0
	for ; sh.urgent.len() > 0 && (!crowd.on || crowd.urgent+writes < urgentSlice); writes++ {
		s := sh.urgent.next()
		s.isUrgent = false
		s.sendMain() // which can add to the list
	}
	if crowd.on {
		crowd.urgent += writes
	}
	sh.load.makeWay(sh.now.Mono, writes)
}
