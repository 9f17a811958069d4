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

	agenda agenda // every session, by when it next needs a visit
	urgent turns  // those with control frames or high events
	quiet  turns  // those that are due a heartbeat
	normal turns  // those with normal events
	low    turns  // those with low events
	crowd  crowding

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

// nextWork is when the shard must wake although no session is due: for work
// that it has put off, and for its lag to fade.
func (sh *shard) nextWork() time.Duration {
	at := never
	if sh.load.lag.Load() > 0 || sh.load.behind.Load() || sh.load.rationing {
		at = sh.load.until
	}
	if sh.low.len() > 0 && !sh.crowd.holds() {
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
	waiting, sentLow := sh.serveTurns()
	return more || waiting, sentLow
}

func (sh *shard) shutDown() {
	sh.stopping = true
	for _, s := range sh.agenda.sessions() {
		s.close(errShutdown())
	}
}
