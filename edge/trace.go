package edge

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

var outcomes = [...]monitor.Outcome{
	queue.Coalesced: monitor.Coalesced, queue.Shed: monitor.Shed, queue.Expired: monitor.Expired, queue.Deferred: monitor.Deferred,
}

// Retrace has a user's sessions take up or drop the user's trace in
// Config.Traces, and describes them.
func (srv *Server) Retrace(user string) []monitor.Session {
	var (
		mu    sync.Mutex
		found []monitor.Session
	)
	srv.visit(srv.users.sessionsOf(user), func(s *session) {
		// A session that has yet to be opened looks for its trace then.
		if s.subs != nil && !s.closing() {
			s.setTrace(srv.config.Traces.Of(user))
			mu.Lock()
			defer mu.Unlock()
			found = append(found, s.describe())
		}
	})
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(found)
}

func (s *session) setTrace(t *monitor.Trace) {
	if t == s.trace {
		return
	}
	sh := s.shard
	sh.traced = slices.DeleteFunc(sh.traced, func(other *session) bool { return other == s })
	if s.trace = t; t == nil {
		s.queue.Watch(nil)
		return
	}
	sh.traced = append(sh.traced, s)
	s.queue.Watch(func(m *proto.Message, fate queue.Fate) { s.noteEvent(outcomes[fate], m, "") })
}

func (s *session) id() string { return fmt.Sprintf("%06x", s.client>>1&0xffffff) }

func (s *session) describe() monitor.Session {
	d := monitor.Session{
		ID: s.id(), Node: s.srv.config.Node, Transport: transportNames[s.link.Transport()], Device: s.grants.Load().Device,
		Subscriptions: []string{}, QueuedBytes: s.queue.Bytes(), RTTMS: monitor.Millis(s.link.Path().smoothedRTT), Stale: s.staleAt != 0,
	}
	for id, sub := range s.subs {
		if id != proto.UserSub {
			d.Subscriptions = append(d.Subscriptions, sub.pattern)
		}
	}
	slices.Sort(d.Subscriptions)
	return d
}

// note adds a step to the session's trace, if it has one.
func (s *session) note(step monitor.Step) {
	if s.trace == nil {
		return
	}
	if _, own := proto.TopicUser(step.Topic); own {
		step.Topic = ""
	}
	step.Session = s.id()
	s.trace.Add(step)
}

// noteEvent is small enough to be inlined, so an untraced session pays one branch.
func (s *session) noteEvent(outcome monitor.Outcome, m *proto.Message, detail string) {
	if s.trace != nil {
		s.note(eventStep(outcome, m, detail))
	}
}

// noteWithheld notes live events that are left to a read from their home.
func (s *session) noteWithheld(events ...*proto.Message) {
	for _, m := range events {
		if s.trace != nil && !isNotice(m) {
			s.noteEvent(monitor.Deferred, m, "the subscription is catching up")
		}
	}
}

func eventStep(outcome monitor.Outcome, m *proto.Message, detail string) monitor.Step {
	if m.N == math.MaxUint64 {
		return monitor.Step{Outcome: outcome, Priority: m.Priority.String(), Detail: "read from the inbox"}
	}
	step := monitor.Step{
		Outcome: outcome, Topic: m.Topic, Key: m.Slot.Key, Priority: m.Priority.String(), Detail: detail,
		Cursor: proto.Cursor{m.Stamp}.String(), AgeMS: monitor.Millis(max(time.Since(m.Time()), 0)),
	}
	if _, own := proto.TopicUser(m.Topic); own && step.Key == proto.InboxKey {
		step.Key, step.Cursor, step.Detail = "", "", "news of the inbox"
	}
	return step
}

// tracedSink notes what a traced session's queue sends.
type tracedSink struct{ *frames }

func (t tracedSink) Event(sub uint64, m *proto.Message) int {
	t.s.noteEvent(monitor.Sent, m, "")
	return t.frames.Event(sub, m)
}

func (t tracedSink) Gap(sub uint64, topic string, gap proto.Gap) int {
	step := monitor.Step{Outcome: monitor.Gap, Topic: topic, Priority: t.lane.String(), Detail: gap.Reason.String()}
	if topic == "" {
		step.Topic = t.s.subs[sub].pattern
	}
	if gap.Count > 0 {
		step.Detail = fmt.Sprintf("%d %s", gap.Count, gap.Reason)
	}
	t.s.note(step)
	return t.frames.Gap(sub, topic, gap)
}

// sink is what the lane's queue is popped into.
func (f *frames) sink() queue.Sink {
	if f.s.trace != nil {
		return tracedSink{f}
	}
	return f
}

// coalesceWitness notes the events that are coalesced before fan-out. It is nil
// unless the shard has a traced session.
func (sh *shard) coalesceWitness() func(delivery) {
	if len(sh.traced) == 0 {
		return nil
	}
	sessions := map[*route][]*session{}
	for _, s := range sh.traced {
		for _, sub := range s.subs {
			sessions[sub.route] = append(sessions[sub.route], s)
		}
	}
	return func(d delivery) {
		for _, s := range sessions[d.route] {
			s.noteEvent(monitor.Coalesced, d.m, "the node is short of CPU")
		}
	}
}
