package edge

import (
	"context"
	"time"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/proto"
)

// quic-go finds a path's packet size with sizeProbes probes, probeRoundTrips apart.
const (
	sizeProbes      = 4
	probeRoundTrips = 5
	probeMargin     = 200 * time.Millisecond
)

// Timeline starts a subscription to a user's home timeline, and may block. From
// its return until ctx ends it gives deliver the events, with rising stamps, or
// calls lost to end the subscription.
type Timeline func(ctx context.Context, user, graph string, deliver func(*proto.Message), lost func(error)) error

// watchTimeline gives sub a route that is in no index, since its events are
// chosen for its user. They have no history, so resuming always reports a gap.
func (sub *subscription) watchTimeline(graph string, resuming bool) {
	s, sh := sub.s, sub.s.shard
	ctx, stop := context.WithCancel(s.srv.ctx)
	r := &route{shard: sh, subs: []*subscription{sub}, stop: stop}
	sub.route, sub.lag = r, nil
	lost := func(err error) {
		sh.post(func() {
			if sub.route != nil {
				s.unsubscribe(sub.id)
				s.refuseSubscription(sub.id, err)
			}
		})
	}
	// Followers share one frame, which so counts for nothing against publishers.
	deliver := func(m *proto.Message) { sh.inbox.putSized(m, r, 0) }
	go func() {
		if err := s.srv.config.Timeline(ctx, s.user.name, graph, deliver, lost); err != nil {
			lost(err)
			return
		}
		sh.post(func() { sub.confirmTimeline(resuming) })
	}()
}

func (sub *subscription) confirmTimeline(resuming bool) {
	s := sub.s
	if sub.route == nil {
		return
	}
	sub.confirmed, sub.live = true, true
	s.unconfirmed--
	// The cursor only lets the next connection say that it is resuming.
	confirmation := &proto.Subscribed{Sub: sub.id, Cursor: s.srv.config.Homes.Delivered()}
	if resuming {
		confirmation.Gap = proto.Reset
	}
	s.note(monitor.Step{Outcome: monitor.Subscribed, Topic: sub.pattern})
	s.control(confirmation)
	s.control(&proto.Live{Sub: sub.id, Sent: s.sent()})
	s.warm()
}

// warm does now what a QUIC connection leaves for its first events: opening the lane,
// and finding the path's packet size, which each end probes for only when it is awake.
// A celebrity's post would otherwise set that off on every new follower's connection at once.
func (s *session) warm() {
	l, ok := s.link.(*quicLink)
	if lane := &s.lanes[proto.Normal]; ok && lane.idle() && l.streams[proto.Normal] == nil {
		lane.writer.Store(writerBusy)
		go s.write(lane, s.shard.frames.begin(s, proto.Normal).detach())
		s.rouse(sizeProbes)
	}
}

func (s *session) rouse(times int) {
	time.AfterFunc(probeRoundTrips*s.link.Path().smoothedRTT+probeMargin, func() {
		s.shard.post(func() {
			if s.ping(); times > 1 && !s.closing() {
				s.rouse(times - 1)
			}
		})
	})
}
