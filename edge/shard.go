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

	// mark is the cursor up to which events have been fanned out. It becomes
	// nextMark when the last of batch has been.
	mark, nextMark proto.Cursor
	batch          []delivery
	fanned         int
	batchAt        time.Duration
	tasks          []func()
	high           []delivery

	agenda agenda     // every session, by when it next needs a visit
	urgent []*session // those with control frames or high events
	ready  []*session // those with other events, in turn
	served int        // how many of ready have had their turn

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
	defer timer.Stop()
	var armed time.Duration
	for stop := sh.srv.ctx.Done(); ; {
		if sh.step() {
			runtime.Gosched()
			continue
		}
		// Waking early is harmless, and cheaper than moving the timer each time.
		if due := min(sh.agenda.next(), sh.load.next(sh.batchAt)); due < armed || armed <= sh.now.Mono {
			armed = due
			timer.Reset(due - sh.srv.mono())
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

// step does a slice of work, and reports whether more is waiting.
func (sh *shard) step() (more bool) {
	now := time.Now()
	sh.now = queue.Now{Mono: now.Sub(sh.srv.born), Wall: uint64(now.UnixMicro())}
	sh.load.update(sh)

	sh.takeEvents()
	for range taskPasses {
		if sh.tasks = take(&sh.inbox, &sh.inbox.tasks, sh.tasks); len(sh.tasks) == 0 {
			break
		}
		for _, task := range sh.tasks {
			task()
		}
	}
	for s := sh.agenda.due(sh.now.Mono); s != nil; s = sh.agenda.due(sh.now.Mono) {
		s.wake()
	}
	for i := 0; i < len(sh.urgent); i++ { // a visit can add to the list
		s := sh.urgent[i]
		sh.urgent[i], s.isUrgent = nil, false
		s.sendMain()
	}
	sh.urgent = sh.urgent[:0]
	sh.serveReady()
	return sh.fanned < len(sh.batch) || len(sh.ready) > 0 || len(sh.urgent) > 0
}

// takeEvents fans out all the high events that wait, and a slice of the others.
func (sh *shard) takeEvents() {
	in := &sh.inbox
	// A node that lags gathers events for a while, so that more of them coalesce.
	if sh.fanned == len(sh.batch) && sh.now.Mono >= sh.batchAt+sh.load.gather() {
		sh.nextMark = sh.srv.config.Homes.Delivered()
		in.bytes.Store(0)
		sh.batch, sh.fanned, sh.batchAt = take(in, &in.lower, sh.batch), 0, sh.now.Mono
		if sh.load.gather() > 0 {
			sh.batch = coalesce(sh.batch, &sh.stats.Coalesced)
		}
	}
	sh.high = take(in, &in.high, sh.high)
	sh.fanOut(sh.high, math.MaxInt)

	sh.fanned += sh.fanOut(sh.batch[sh.fanned:], slicePushes)
	if sh.fanned == len(sh.batch) {
		sh.mark = sh.nextMark
	} else {
		sh.load.waited(sh.now.Mono - sh.batchAt)
	}
}

// fanOut offers deliveries to their subscriptions until about pushes have been
// made, and returns how many deliveries are done. It takes a route's events in
// runs, to touch each session once for many.
func (sh *shard) fanOut(deliveries []delivery, pushes int) (done int) {
	for done < len(deliveries) && pushes > 0 {
		r, end := deliveries[done].route, done+1
		for end < len(deliveries) && deliveries[end].route == r && (end-done)*len(r.subs) < pushes {
			end++
		}
		for _, sub := range r.subs {
			for _, d := range deliveries[done:end] {
				sub.offer(d.m)
			}
		}
		pushes -= (end - done) * len(r.subs)
		done = end
	}
	return done
}

func (sh *shard) serveReady() {
	for sessions, bytes := 0, 0; sh.served < len(sh.ready) && sessions < sliceSessions && bytes < sliceBytes; sessions++ {
		s := sh.ready[sh.served]
		sh.ready[sh.served] = nil
		sh.served++
		bytes += s.sendLower()
	}
	if sh.served > len(sh.ready)/2 {
		n := copy(sh.ready, sh.ready[sh.served:])
		clear(sh.ready[n:])
		sh.ready, sh.served = sh.ready[:n], 0
	}
}

func (sh *shard) shutDown() {
	sh.stopping = true
	for _, s := range sh.agenda.sessions() {
		s.close(errShutdown())
	}
}
