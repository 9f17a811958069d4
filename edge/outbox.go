package edge

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// tendEvery is how often a queue with a backlog climbs the ladder.
	tendEvery = 50 * time.Millisecond
	// checkpointEvery is the least time between checkpoints. They ride on other
	// frames, and never wake a connection themselves.
	checkpointEvery = 250 * time.Millisecond
	// maxChunk bounds one write, since what is written can no longer be coalesced.
	maxChunk = 64 << 10
	minChunk = 4 << 10
	// While normal events wait, low ones get one byte for every lowShare of those.
	lowShare = 8
	// maxPending bounds the control frames that a client has not taken.
	maxPending = 4 << 20
	// A link that measures no round trips of its own is pinged this often, if it
	// has carried this much.
	probeEvery = 50 * time.Millisecond
	probeBytes = 4 << 10
)

// outbox is the sending side of a session. It belongs to the shard.
type outbox struct {
	lanes   [proto.Lanes]lane
	pending []byte // control frames

	isUrgent   bool
	overflowed bool
	// held says that the agenda will send the lower lanes, at notBefore.
	held             bool
	notBefore        time.Duration
	tendAt           time.Duration // 0 unless there is a backlog
	movedAt          time.Duration
	lowCredit        int
	booked           int
	sentWindow       uint32
	sentInWindow     uint32
	checkpoint       proto.Cursor // the highest that the client may hold
	checkpointAt     time.Duration
	checkpointedSubs uint64
	unprobed         int
	governor         governor
}

// What a lane's writer is doing.
const (
	writerIdle int32 = iota
	writerBusy
	writerAwaited
)

// lane is the state of one of a session's streams.
type lane struct {
	window window
	source source
	writer atomic.Int32 // shared with the writer
	// readyAt is when the session was listed for a turn on this lane, or 0.
	readyAt time.Duration
}

// idle reports whether the lane can take a write. If not, the session is resumed when it can.
func (l *lane) idle() bool {
	return !l.writer.CompareAndSwap(writerBusy, writerAwaited) && l.writer.Load() == writerIdle
}

func (s *session) sent() proto.Offsets {
	return proto.Offsets{s.lanes[0].window.sent, s.lanes[1].window.sent, s.lanes[2].window.sent}
}

// control sends a control frame.
func (s *session) control(f proto.Frame) {
	if s.closing() {
		return
	}
	s.pending = s.shard.frames.encoder.Append(s.pending, f)
	s.markUrgent()
}

func (s *session) ping() {
	s.pingedAt, s.unprobed = s.shard.now.Mono, 0
	s.control(&proto.Ping{Seq: uint64(s.pingedAt.Microseconds())})
}

// probe measures the round trip, if the transport does not.
func (s *session) probe() {
	if s.link.Transport() == webSocket && s.shard.now.Mono >= s.pingedAt+probeEvery {
		s.ping()
	}
}

func (s *session) markUrgent() {
	if !s.isUrgent {
		s.isUrgent = true
		s.shard.urgent.add(s)
	}
}

func (s *session) push(sub uint64, m *proto.Message) {
	if s.queue.Push(sub, m, s.shard.now) {
		s.tend()
	}
	s.announceWork(m.Priority)
}

// announceWork gets a lane that has events its turn.
func (s *session) announceWork(p proto.Priority) {
	switch sh := s.shard; {
	case p == proto.High:
		s.markUrgent()
	case s.held || s.lanes[p].readyAt != 0:
	case sh.now.Mono < s.notBefore:
		s.held = true
		sh.agenda.wakeBy(s, s.notBefore)
	default:
		list := &sh.normal
		if p == proto.Low {
			list = &sh.low
		}
		s.lanes[p].readyAt = sh.now.Mono
		list.add(s)
	}
}

func (s *session) announceLower() {
	for _, p := range lowerLanes {
		if s.queue.Waiting(p) {
			s.announceWork(p)
		}
	}
}

// resume looks for work after something that held it up may have changed.
func (s *session) resume() {
	if len(s.pending) > 0 || s.queue.Waiting(proto.High) {
		s.markUrgent()
	}
	s.held = false
	s.announceLower()
	s.review()
}

func (s *session) credit(f *proto.Credit) {
	w := &s.lanes[f.Lane].window
	if f.Consumed > w.sent {
		s.close(proto.Errorf(proto.CodeProtocol, "credit for %d bytes, when %d were sent", f.Consumed, w.sent))
		return
	}
	if w.report(f, s.shard.now.Mono, s.link.Path().smoothedRTT) {
		s.control(&proto.Window{Lane: f.Lane, Size: uint64(w.size)})
	}
	if s.tendAt != 0 {
		s.movedAt = s.shard.now.Mono
		s.resume()
	}
}

// sendMain writes the control frames and high events that wait.
func (s *session) sendMain() {
	switch {
	case s.place < 0:
	case s.lanes[proto.High].idle():
		if s.closing() && len(s.pending) > 0 {
			s.choreAt = s.shard.now.Mono + closeGrace // it may have waited in a crowd
		}
		s.send(proto.High, maxChunk)
	case len(s.pending) > maxPending:
		s.close(proto.Errorf(proto.CodeTooSlow, "the client does not read its answers"))
	}
	if s.overflowed {
		s.close(proto.Errorf(proto.CodeTooSlow, "more high events are waiting than queue-bytes allows"))
	}
	s.review()
}

// sendLower is the session's turn for a lane. It writes what the link has room
// for of both lower lanes, and returns its size.
func (s *session) sendLower(turn proto.Priority) (bytes int) {
	sh, now := s.shard, s.shard.now.Mono
	waited := now - s.lanes[turn].readyAt
	if s.lanes[turn].readyAt = 0; !s.queue.Waiting(turn) {
		s.review()
		return 0
	}
	if turn == proto.Normal || !sh.load.rationing {
		sh.load.waited(waited)
	}
	if waited > s.srv.config.Queue.QueueDelay/2 {
		s.tend()
	}
	path := s.link.Path()
	room := min(s.governor.allow(now, path), max(path.window, minChunk), maxChunk)
	if room > 0 {
		if s.queue.Waiting(proto.Normal) && s.lanes[proto.Normal].idle() {
			bytes = s.send(proto.Normal, room)
		}
		room -= bytes
		if s.queue.Waiting(proto.Normal) {
			s.lowCredit = min(s.lowCredit+bytes/lowShare, maxChunk)
			room = s.lowCredit
		}
		if room > 0 && (turn == proto.Low || !sh.load.rationing) && s.queue.Waiting(proto.Low) && s.lanes[proto.Low].idle() {
			n := s.send(proto.Low, room)
			s.lowCredit, bytes = max(s.lowCredit-n, -maxChunk), bytes+n
		}
	}
	backlog := s.queue.Waiting(proto.Normal) || s.queue.Waiting(proto.Low)
	if s.notBefore = s.governor.next(now, backlog); bytes > 0 {
		sh.load.sent(s, bytes)
		if !backlog || s.notBefore > now {
			s.notBefore = max(s.notBefore, sh.load.nextTurn(now))
		}
		if s.unprobed += bytes; s.unprobed >= probeBytes {
			s.probe()
		}
	}
	switch {
	case !backlog:
	case bytes > 0 || s.notBefore > now:
		s.announceLower()
	default:
		// Credit, a writer or the next review will resume the session.
		s.held = s.blocked(proto.Normal) && s.blocked(proto.Low)
	}
	s.review()
	return bytes
}

func (s *session) blocked(p proto.Priority) bool {
	return s.staleAt != 0 || s.lanes[p].window.room() <= 0 || !s.lanes[p].idle()
}

// send writes up to room bytes of an idle lane's events, and returns their size.
func (s *session) send(p proto.Priority, room int) int {
	sh, l := s.shard, &s.lanes[p]
	out := sh.frames.begin(s, p)
	if p == proto.High {
		out.add(s.pending)
		s.pending = nil
	}
	start := out.len()
	if room = min(room, l.window.room()); room > 0 && s.staleAt == 0 && s.queue.Waiting(p) {
		live := s.queue.Pulled(p) == 0
		if s.queue.Pop(p, room, sh.now, out.sink()); live && out.first != 0 {
			sh.timeWrite(p, out.first)
		}
		s.movedAt = sh.now.Mono
	}
	bytes := out.len() - start
	l.window.sent += uint64(bytes)
	if s.queue.Waiting(p) && l.window.room() <= 0 {
		l.window.measure(sh.now.Mono)
	}
	if out.empty() {
		return 0
	}
	s.addCheckpoint(out)
	s.governor.spend(out.len())
	sh.stats.bytes += uint64(out.len())
	if !s.link.TryWrite(*out.buf) {
		l.writer.Store(writerBusy)
		go s.write(l, out.detach())
	}
	if p == proto.High && bytes > 0 && s.queue.Waiting(p) {
		s.markUrgent()
	}
	if bytes > 0 {
		s.catchUp()
	}
	return bytes
}

// write is a lane's writer. It lives for one write, so an idle session has none.
func (s *session) write(l *lane, buf *[]byte) {
	if err := s.link.Write(*buf); err != nil {
		s.link.Close()
		return
	}
	buffers.Put(buf)
	if l.writer.Swap(writerIdle) == writerAwaited {
		s.shard.post(s.resume)
	}
}

func (s *session) addCheckpoint(out *frames) {
	now := s.shard.now.Mono
	if now < s.checkpointAt+checkpointEvery && now != s.pingedAt || s.unconfirmed > 0 || s.closing() {
		return
	}
	s.checkpointAt = now
	if cursor := s.position(); !slices.Equal(cursor, s.checkpoint) || s.checkpointedSubs != s.lastSub {
		s.checkpoint, s.checkpointedSubs = s.checkpoint.Advance(cursor), s.lastSub
		out.checkpoint(cursor, s.lastSub, s.sent())
	}
}

// review keeps watch over a queue that has a backlog.
func (s *session) review() {
	now := s.shard.now.Mono
	if s.tendAt != 0 && now >= s.tendAt {
		s.tendAt = now + tendEvery
		s.tend()
		s.catchUp()
	}
	switch limit := s.srv.config.StallTimeout; {
	case s.queue.Empty():
		s.tendAt = 0
		s.shard.load.book(s, 0)
		return
	case s.tendAt == 0:
		s.tendAt, s.movedAt = now+tendEvery, now
	case now-s.movedAt >= limit && !s.inCrowd():
		s.close(proto.Errorf(proto.CodeTooSlow, "events waited, and the client took none for %v", limit))
	}
	if !s.inCrowd() {
		s.shard.agenda.wakeBy(s, s.tendAt)
	}
}

// inCrowd reports whether it is the node that the session waits for. It is then reviewed at its turn.
func (s *session) inCrowd() bool {
	return s.shard.crowd.on && (s.isUrgent || s.lanes[proto.Normal].readyAt != 0)
}

// tend climbs the pressure ladder. It may run during a fan-out, so it leaves
// closing the session to sendMain.
func (s *session) tend() {
	outcome := s.queue.Tend(s.shard.now, s.shard.load.strain)
	for _, d := range outcome.Deferred {
		s.deferKeys(d)
	}
	if len(outcome.Deferred) > 0 {
		s.pull()
	}
	if s.overflowed = outcome.Overflow; s.overflowed {
		s.markUrgent()
	}
	s.shard.load.book(s, s.queue.Bytes())
}
