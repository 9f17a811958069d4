package edge

import (
	"math"
	"runtime"
	"time"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

// A shard works in slices, and lets the connections run between them. Otherwise
// a high event would wait in the scheduler behind a whole round of other work.
const (
	slicePushes   = 16 << 10
	sliceSessions = 16
	sliceBytes    = 128 << 10
	// wideFanOut sessions take longer to send to than the first take to acknowledge.
	wideFanOut = 2000
	// taskPasses lets a subscribe, its confirmation and its replay share a packet.
	taskPasses = 4
)

// shard is one core's share of the sessions. Its goroutine owns their queues and
// subscriptions, so delivering an event takes no lock. Only inbox and the
// atomics of load are for other goroutines.
type shard struct {
	srv   *Server
	inbox inbox
	load  load
	now   queue.Now
	stats stats

	tasks   []func()
	intakes [proto.Lanes]intake
	// mark is the cursor up to which events have been fanned out.
	mark proto.Cursor

	agenda agenda     // every session, by when it next needs a visit
	urgent []*session // those with control frames or high events
	normal turns      // those with normal events
	low    turns      // those with low events

	breath time.Duration // idle time that a wide fan-out owes

	traced []*session

	frames   frames
	stopping bool
}

func newShard(srv *Server) *shard {
	sh := &shard{srv: srv, inbox: inbox{wake: make(chan struct{}, 1)}}
	sh.frames.buf = buffers.Get().(*[]byte)
	return sh
}

func (sh *shard) run() {
	timer := time.NewTimer(math.MaxInt64)
	defer func() { timer.Stop() }()
	var armed time.Duration
	for stop := sh.srv.ctx.Done(); ; {
		more, sentLow := sh.step()
		if more {
			runtime.Gosched()
		}
		if sentLow {
			sh.load.rest(sh.now.Mono, sh.srv.mono())
		}
		if more {
			sh.breathe()
			continue
		}
		// Waking early is harmless, and cheaper than moving the timer each time.
		if due := min(sh.agenda.next(), sh.nextWork()); due < armed || armed <= sh.now.Mono {
			// A timer that is moved makes the runtime go through all the others: one for each connection.
			timer.Stop()
			armed, timer = due, time.NewTimer(due-sh.srv.mono())
		}
		select {
		case <-sh.inbox.wake:
		case <-timer.C:
			armed = 0
		case <-stop:
			return
		}
	}
}

// breathe leaves a third of the time idle during a very wide fan-out. The runtime
// reads the network promptly only when nothing else is ready to run. An
// acknowledgement that is read late draws two probes, which make the next one later.
func (sh *shard) breathe() {
	if sh.normal.len()+sh.low.len() < wideFanOut {
		return
	}
	if sh.breath += (sh.srv.mono() - sh.now.Mono) / 2; sh.breath < time.Millisecond {
		return
	}
	select {
	case <-sh.inbox.wake:
	case <-time.After(min(sh.breath, strainLag)):
	}
	sh.breath = 0
}

// nextWork is when the shard must wake although no session is due: for work
// that it has put off, and for its lag to fade.
func (sh *shard) nextWork() time.Duration {
	at := never
	if sh.load.lag.Load() > 0 || sh.load.behind.Load() || sh.load.rationing {
		at = sh.load.until
	}
	if sh.low.len() > 0 {
		at = min(at, sh.load.restUntil)
	}
	for _, p := range lowerLanes {
		if gather := sh.gather(p); gather > 0 {
			at = min(at, sh.intakes[p].at+gather)
		}
	}
	return at
}

// step does a slice of work, and reports whether more is waiting.
func (sh *shard) step() (more, sentLow bool) {
	now := time.Now()
	sh.now = queue.Now{Mono: now.Sub(sh.srv.born), Wall: uint64(now.UnixMicro())}
	sh.load.update(sh)

	more = sh.takeEvents()
	for range taskPasses {
		if sh.tasks = take(&sh.inbox, &sh.inbox.tasks, sh.tasks); len(sh.tasks) == 0 {
			break
		}
		for _, task := range sh.tasks {
			task()
		}
	}
	if due := sh.agenda.next(); due < sh.now.Mono {
		sh.load.waited(sh.now.Mono - due)
	}
	for s := sh.agenda.due(sh.now.Mono); s != nil; s = sh.agenda.due(sh.now.Mono) {
		s.wake()
	}
	for i := 0; i < len(sh.urgent); i++ { // a visit can add to the list
		s := sh.urgent[i]
		sh.urgent[i], s.isUrgent = nil, false
		s.sendMain()
	}
	sh.load.makeWay(sh.now.Mono, len(sh.urgent))
	sh.urgent = sh.urgent[:0]

	sh.normal.serve(proto.Normal, sliceSessions)
	if sentLow = sh.low.len() > 0 && sh.now.Mono >= sh.load.restUntil; sentLow {
		sessions := sliceSessions
		if sh.normal.len() > 0 {
			sessions /= lowShare
		}
		sh.low.serve(proto.Low, sessions)
	}
	return more || sentLow && sh.low.len() > 0 || sh.normal.len() > 0 || len(sh.urgent) > 0, sentLow
}

// turns are the sessions that wait to be sent to, in order.
type turns struct {
	sessions []*session
	served   int
}

func (t *turns) len() int { return len(t.sessions) - t.served }

// serve gives a slice of the sessions their turn for lane p.
func (t *turns) serve(p proto.Priority, sessions int) {
	for bytes := 0; t.len() > 0 && sessions > 0 && bytes < sliceBytes; sessions-- {
		s := t.sessions[t.served]
		t.sessions[t.served] = nil
		t.served++
		bytes += s.sendLower(p)
	}
	if t.served > len(t.sessions)/2 {
		n := copy(t.sessions, t.sessions[t.served:])
		clear(t.sessions[n:])
		t.sessions, t.served = t.sessions[:n], 0
	}
}

func (sh *shard) shutDown() {
	sh.stopping = true
	for _, s := range sh.agenda.sessions() {
		s.close(errShutdown())
	}
}
