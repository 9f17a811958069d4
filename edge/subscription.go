package edge

import (
	"math"
	"slices"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// subscriptions are a session's. They belong to its shard.
type subscriptions struct {
	subs        map[uint64]*subscription
	lastSub     uint64
	unconfirmed int
	// catching is nil unless a subscription is behind or has yet to be told that it is live.
	catching *catching
	// throttled have keys that are resting under a max_rate.
	throttled    []*subscription
	throttleFull bool
}

type subscription struct {
	s  *session
	id uint64
	// lag is nil while events simply go to the queue.
	lag      *lag
	throttle *queue.Throttle

	pattern string
	route   *route // nil once it has ended
	place   int    // in route.subs
	start   proto.Cursor
	// snapshot says that current state was asked for; live, that the client has been told.
	confirmed, snapshot, live, incomplete bool
}

func (s *session) subscribe(f *proto.Subscribe) {
	if s.closing() {
		return
	}
	count := len(s.subs)
	if s.user != nil {
		count--
	}
	if limit := s.srv.config.MaxSubscriptions; count >= limit {
		s.refuseSubscription(f.Sub, proto.Errorf(proto.CodeLimit, "the session has %d subscriptions; max-subscriptions is %d", count, limit))
		return
	}
	sub := &subscription{s: s, id: f.Sub, pattern: f.Pattern, snapshot: f.Flags&proto.WithState != 0, lag: new(lag)}
	if f.KeyInterval > 0 {
		sub.throttle = queue.NewThrottle(f.KeyInterval, &s.shard.stats.Stats)
	}
	if s.subs == nil {
		s.subs = map[uint64]*subscription{}
	}
	s.subs[f.Sub], s.lastSub = sub, f.Sub
	s.unconfirmed++
	if graph, ok := proto.TopicGraph(f.Pattern); ok {
		sub.watchTimeline(graph, len(f.Cursor) > 0)
		return
	}
	s.srv.routes.add(s.shard, sub)
	sub.enter()
	s.srv.config.Homes.Watch(f.Pattern, f.Cursor, func(start topic.Start) {
		s.shard.post(func() { sub.confirm(start) })
	})
}

func (sub *subscription) confirm(start topic.Start) {
	s := sub.s
	if sub.route == nil {
		return
	}
	sub.confirmed, sub.start = true, start.From
	s.unconfirmed--
	s.control(&proto.Subscribed{Sub: sub.id, Cursor: start.From, Gap: start.Gap, Forget: start.Forget})
	if sub.id != proto.UserSub {
		s.note(monitor.Step{Outcome: monitor.Subscribed, Topic: sub.pattern})
	}
	if start.Gap != proto.NoGap {
		s.note(monitor.Step{Outcome: monitor.Gap, Topic: sub.pattern, Detail: start.Gap.String()})
	}
	if sub.begin(start); sub.id == proto.UserSub {
		s.sayReady()
	}
}

func (s *session) unsubscribe(id uint64) {
	sub := s.subs[id]
	if sub == nil {
		return
	}
	delete(s.subs, id)
	s.note(monitor.Step{Outcome: monitor.Unsubscribed, Topic: sub.pattern})
	if !sub.confirmed {
		s.unconfirmed--
	}
	s.detach(sub)
	s.queue.Remove(id)
	s.throttled = slices.DeleteFunc(s.throttled, func(other *subscription) bool { return other == sub })
	s.catchUp()
}

func (s *session) detach(sub *subscription) {
	if r := sub.route; r.stop != nil {
		r.stop()
		r.subs = nil
	} else {
		sub.exit()
		s.srv.routes.remove(sub)
		s.srv.config.Homes.Unwatch(sub.pattern)
	}
	sub.route = nil
}

// offer gives the subscription a live event.
func (sub *subscription) offer(m *proto.Message) {
	s := sub.s
	switch {
	case m.Mute == s.client:
		s.noteEvent(monitor.Own, m, "")
	case sub.lag != nil && sub.withhold(m):
	case sub.throttle != nil && !sub.pass(m):
	default:
		s.push(sub.id, m)
	}
}

// pass applies the subscriber's max_rate.
func (sub *subscription) pass(m *proto.Message) bool {
	if !m.Keyed() || m.Priority == proto.High {
		return true
	}
	s := sub.s
	_, listed := sub.throttle.Due()
	passed, stale := sub.throttle.Pass(m, s.shard.now.Mono, !s.throttleFull)
	if stale != nil {
		s.noteEvent(monitor.Coalesced, stale, "the subscription has a max rate")
	}
	if due, active := sub.throttle.Due(); active && !listed {
		s.throttled = append(s.throttled, sub)
		s.shard.agenda.wakeBy(s, min(due, s.shard.now.Mono+loadWindow))
	}
	return passed
}

// releaseThrottled queues the events whose keys have rested long enough.
func (s *session) releaseThrottled() {
	now, bytes := s.shard.now.Mono, 0
	s.throttled = slices.DeleteFunc(s.throttled, func(sub *subscription) bool {
		for m := sub.throttle.Next(now); m != nil; m = sub.throttle.Next(now) {
			if sub.lag == nil || !sub.withhold(m) {
				s.push(sub.id, m)
			}
		}
		due, active := sub.throttle.Due()
		if active {
			bytes += sub.throttle.Bytes()
			s.shard.agenda.wakeBy(s, min(max(due, now+tendEvery/5), now+loadWindow))
		}
		return !active
	})
	s.throttleFull = bytes > 4*s.srv.config.Queue.QueueBytes
}

// below returns the shard's mark, held back to before the stamp n.
func (sh *shard) below(n uint64) proto.Cursor {
	if n == math.MaxUint64 {
		return sh.mark
	}
	return sh.mark.Limit(proto.Cursor{{N: n - 1}})
}

// position is the cursor up to which every event of the session has been sent,
// superseded or reported.
func (s *session) position() proto.Cursor {
	oldest := s.queue.Oldest()
	for _, sub := range s.throttled {
		oldest = min(oldest, sub.throttle.Oldest())
	}
	cursor := s.shard.below(oldest)
	if s.catching != nil {
		for sub := range s.catching.subs {
			cursor = sub.lag.limit(cursor)
		}
	}
	return cursor
}
