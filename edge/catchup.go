package edge

import (
	"slices"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Replay, snapshots and keys put off under pressure are one mechanism: the
// subscription ignores live events and pulls pages from the homes, as its lane
// has room, until a page reaches the present.
const (
	pageBytes = 32 << 10
	maxReads  = 8 // under way for one lane of a session
	// maxHeld is how many live events may wait for an answer from the homes.
	// Past that they are dropped, and fetched by one more read.
	maxHeld = 4096
)

// The two kinds of event, which fall behind separately.
const (
	unkeyed = iota
	keyed
)

// track is one kind of event on one lane.
type track struct {
	behind bool
	at     proto.Cursor // what has been pulled, and so need not be queued live
}

// lag is the state of a subscription that is unconfirmed, behind, or only just caught up.
type lag [proto.Lanes]struct {
	tracks [2]track
	// held are the live events that came while the homes were being asked.
	held    []*proto.Message
	reading bool
	// spoilt says that the answer under way can't take the lane up to the present.
	spoilt bool
	// rewound says that a track moved back after the question was asked.
	rewound bool
}

// catching is a session's list of subscriptions that are behind or not yet live.
type catching struct {
	subs  map[*subscription]struct{}
	turns [proto.Lanes][]*subscription
	reads [proto.Lanes]int
}

func isNotice(m *proto.Message) bool { return m.Lost != proto.NoGap }

func kind(m *proto.Message) int {
	if m.Keyed() {
		return keyed
	}
	return unkeyed
}

func (l *lag) behindOn(p proto.Priority) bool {
	return l[p].tracks[unkeyed].behind || l[p].tracks[keyed].behind
}

func (l *lag) behind() bool {
	return l != nil && (l.behindOn(proto.High) || l.behindOn(proto.Normal) || l.behindOn(proto.Low))
}

// limit holds cursor back to the tracks that are behind.
func (l *lag) limit(cursor proto.Cursor) proto.Cursor {
	for p := 0; l != nil && p < proto.Lanes; p++ {
		for _, t := range l[p].tracks {
			if t.behind {
				cursor = cursor.Limit(t.at)
			}
		}
	}
	return cursor
}

// passed reports whether fan-out has got past all that was pulled.
func (l *lag) passed(mark proto.Cursor) bool {
	for p := range l {
		for _, t := range l[p].tracks {
			if t.behind || slices.ContainsFunc(mark, func(s proto.Stamp) bool { return s.N < t.at.At(s.Origin) }) {
				return false
			}
		}
	}
	return true
}

// withhold reports whether a live event must stay out of the queue.
func (sub *subscription) withhold(m *proto.Message) bool {
	lane := &sub.lag[m.Priority]
	t := lane.tracks[kind(m)]
	switch {
	case isNotice(m) && sub.confirmed:
		return false
	case !sub.confirmed, t.behind && lane.reading:
		if len(lane.held) >= maxHeld {
			sub.s.noteWithheld(lane.held...)
			// A notice can't be fetched again, and one tells of a gap as well as many.
			if i := slices.IndexFunc(lane.held, isNotice); i >= 0 {
				wide := *lane.held[i]
				wide.Topic, wide.Unkeyed = "", false
				lane.held = []*proto.Message{&wide}
			} else {
				lane.held = nil
			}
			lane.spoilt = true
		}
		lane.held = append(lane.held, m)
		return true
	case t.behind, t.at.Covers(m.Stamp):
		sub.s.noteWithheld(m)
		return true
	}
	if sub.throttle == nil && sub.lag.passed(sub.s.shard.mark) {
		sub.lag = nil
	}
	return false
}

// begin starts a confirmed subscription, live or behind.
func (sub *subscription) begin(start topic.Start) {
	l := sub.lag
	missed := !slices.Equal(start.From, start.Now)
	for _, p := range proto.ByUrgency {
		lane := &l[p]
		for i := range lane.tracks {
			lane.tracks[i] = track{behind: missed || lane.spoilt, at: start.From}
		}
		if sub.snapshot {
			lane.tracks[keyed] = track{behind: true, at: proto.Cursor{{}}}
		}
		lane.spoilt = false
	}
	held := slices.Concat(l[proto.High].held, l[proto.Normal].held, l[proto.Low].held)
	sub.s.watchOver(sub)
	for _, p := range proto.ByUrgency {
		if l[p].held = nil; l.behindOn(p) {
			sub.s.catching.turns[p] = append(sub.s.catching.turns[p], sub)
		}
	}
	for _, m := range held {
		sub.offer(m)
	}
	if sub.lag != nil && !missed && l.passed(sub.s.shard.mark) {
		sub.lag = nil // nothing was pulled, and no event from before the start is on its way
	}
	if !sub.lag.behind() {
		sub.announce()
	}
	sub.s.pull()
}

func (s *session) watchOver(sub *subscription) {
	if s.catching == nil {
		s.catching = &catching{subs: map[*subscription]struct{}{}}
	}
	s.catching.subs[sub] = struct{}{}
}

// deferKeys makes a subscription fetch the keys that its queue had no room for.
func (s *session) deferKeys(d queue.Deferral) {
	sub := s.subs[d.Sub]
	if sub.lag == nil {
		sub.lag = new(lag)
	}
	if sub.throttle != nil {
		d.Oldest = min(d.Oldest, sub.throttle.Oldest())
	}
	lane, at := &sub.lag[d.Lane], s.shard.below(d.Oldest)
	if lane.tracks[keyed].behind {
		at = at.Limit(lane.tracks[keyed].at)
	}
	// The client has dropped its marks below its cursor, and would see repeats.
	if sub.live {
		at = s.checkpoint.Advance(at)
	}
	if sub.live || !sub.snapshot {
		at = sub.start.Advance(at)
	}
	s.watchOver(sub)
	if !sub.lag.behindOn(d.Lane) {
		s.catching.turns[d.Lane] = append(s.catching.turns[d.Lane], sub)
	}
	lane.tracks[keyed], lane.rewound = track{behind: true, at: at}, lane.reading
}

// catchUp pulls more, and tells the subscriptions that have become live.
func (s *session) catchUp() {
	c := s.catching
	if c == nil {
		return
	}
	sent := s.queue.Pulled(proto.High)+s.queue.Pulled(proto.Normal)+s.queue.Pulled(proto.Low) == 0
	// Going through the list after every page would take quadratic time.
	if sent && (len(c.subs) <= 2*maxReads || c.reads == [proto.Lanes]int{}) {
		for sub := range c.subs {
			if sub.route == nil || !sub.lag.behind() {
				sub.announce()
			}
		}
	}
	s.pull()
}

// announce takes a subscription that has caught up off the list.
func (sub *subscription) announce() {
	s := sub.s
	delete(s.catching.subs, sub)
	if sub.route != nil && !sub.live {
		sub.live = true
		s.control(&proto.Live{Sub: sub.id, Sent: s.sent(), Incomplete: sub.incomplete})
	}
}

func (s *session) pull() {
	c := s.catching
	for _, p := range proto.ByUrgency {
		for len(c.turns[p]) > 0 && c.reads[p] < maxReads && s.queue.Pulled(p) < 2*pageBytes {
			sub := c.turns[p][0]
			if c.turns[p] = c.turns[p][1:]; sub.route != nil {
				sub.read(p)
			}
		}
	}
	if len(c.subs) == 0 && c.reads == [proto.Lanes]int{} {
		s.catching = nil
	}
}

func (sub *subscription) read(p proto.Priority) {
	s, lane := sub.s, &sub.lag[p]
	q := topic.Query{Pattern: sub.pattern, Lane: p, Since: sub.start, Room: pageBytes}
	if t := lane.tracks[unkeyed]; t.behind {
		q.History = t.at
	}
	if t := lane.tracks[keyed]; t.behind {
		q.State = t.at
	}
	lane.reading = true
	s.catching.reads[p]++
	s.srv.config.Homes.Read(q, func(page topic.Page) {
		s.shard.post(func() {
			if s.closing() {
				return
			}
			if s.catching.reads[p]--; sub.route != nil {
				sub.receive(p, page)
			}
			s.catchUp()
		})
	})
}

func (sub *subscription) receive(p proto.Priority, page topic.Page) {
	s, lane := sub.s, &sub.lag[p]
	held, rewound, more := lane.held, lane.rewound, page.More || lane.spoilt || lane.rewound
	lane.held, lane.reading, lane.spoilt, lane.rewound = nil, false, false, false
	if more {
		s.catching.turns[p] = append(s.catching.turns[p], sub)
	}
	if rewound {
		s.noteWithheld(held...)
		return
	}
	sub.incomplete = sub.incomplete || page.Incomplete && sub.snapshot
	for _, m := range page.Events {
		if m.Mute != s.client {
			s.queue.PushPulled(sub.id, m)
			s.announceWork(p)
		}
	}
	for i, t := range lane.tracks {
		if t.behind {
			lane.tracks[i] = track{behind: more, at: t.at.Advance(page.Upto)}
		}
	}
	for _, m := range held {
		sub.offer(m)
	}
}
