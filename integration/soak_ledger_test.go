//go:build linux

package integration

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// ledger records what a soak has sent and what each subscription has had.
type ledger struct {
	t testing.TB

	mu                         sync.Mutex // guards the streams and the readers too
	streams                    []*stream
	accepted, deliveries, gaps int
}

// stream is a numbered series of events. Each is tried once, when the one before has its answer.
type stream struct {
	topic, user    string
	keyed, durable bool
	sent           []attempt
}

type attempt struct {
	at       time.Time
	accepted bool
}

func (s *stream) String() string {
	return fmt.Sprintf("%s%s (durable: %t)", s.topic, s.user, s.durable)
}

// payload has bytes that are not text, so that any re-encoding shows.
func payload(n int) []byte {
	return fmt.Appendf(nil, "%d \x00\xff%s", n, strings.Repeat("\xc3", n%50))
}

func (l *ledger) publish(s *stream, through *peerNode) {
	l.mu.Lock()
	n := len(s.sent)
	s.sent = append(s.sent, attempt{at: time.Now()})
	l.mu.Unlock()

	event := object{"topic": s.topic, "data_base64": payload(n)}
	if s.user != "" {
		event = object{"user": s.user, "data_base64": payload(n), "durable": s.durable}
	} else if s.keyed {
		event["key"], event["priority"] = "k", proto.ByUrgency[n%proto.Lanes].String()
	}
	if through.try("POST", "/v1/publish", event, nil) == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.sent[n].accepted = true
		l.accepted++
	}
}

// reader is one subscription, or one user's own events.
type reader struct {
	*ledger
	name  string
	since time.Time // when it was first confirmed
	views []*view
}

// view is what a reader has had of one stream.
type view struct {
	*stream
	got     map[int]bool
	newest  int
	gapAt   time.Time
	audited int
}

func (l *ledger) reader(name string, follows func(*stream) bool) *reader {
	r := &reader{ledger: l, name: name}
	for _, s := range l.streams {
		if follows(s) {
			r.views = append(r.views, &view{stream: s, got: map[int]bool{}, newest: -1})
		}
	}
	return r
}

func (r *reader) confirmed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() {
		r.since = time.Now()
	}
}

func (r *reader) event(e client.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deliveries++
	for _, v := range r.views {
		if v.topic != e.Topic || v.durable != e.Durable {
			continue
		}
		var n int
		_, _ = fmt.Sscan(string(e.Data), &n)
		switch {
		case n >= len(v.sent) || string(e.Data) != string(payload(n)):
			r.t.Errorf("promise 9: %s got %q on %v", r.name, e.Data, v)
		case v.got[n] && !v.durable:
			r.t.Errorf("promise 1: %s got %d of %v twice", r.name, n, v)
		case !v.got[n] && n < v.newest && v.sent[n].accepted: // one that had no answer may land late
			r.t.Errorf("promise 2: %s got %d of %v after %d", r.name, n, v, v.newest)
		}
		v.got[n], v.newest = true, max(v.newest, n)
		return
	}
	r.t.Errorf("%s got an event of %q", r.name, e.Topic)
}

func (r *reader) gap(g client.Gap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gaps++
	for _, v := range r.views {
		if g.Topic == v.topic || !proto.Exact(g.Topic) {
			v.gapAt = time.Now()
		}
	}
}

// audit settles the events that were sent before a time. lost counts those that
// only a gap accounts for, and owed names the first that nothing does yet.
func (r *reader) audit(before time.Time) (lost int, owed string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.views {
		if v.newest < 0 || v.sent[v.newest].at.Before(before) {
			return lost, fmt.Sprintf("%s gets nothing more of %v after %d", r.name, v, v.newest)
		}
		for ; v.sent[v.audited].at.Before(before); v.audited++ {
			switch sent := v.sent[v.audited]; {
			case !sent.accepted, v.got[v.audited], v.keyed:
			case v.durable:
				return lost, fmt.Sprintf("promise 7: %s lacks %d of %v", r.name, v.audited, v)
			case r.since.IsZero(), sent.at.Before(r.since):
			case v.gapAt.After(sent.at):
				lost++
			default:
				return lost, fmt.Sprintf("promises 1 and 3: %s lacks %d of %v, sent at %s, and has had no gap since",
					r.name, v.audited, v, sent.at.Format(time.StampMilli))
			}
		}
	}
	return lost, ""
}
