package api

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/buzz/buzz/proto"
)

const statusRefused = "refused"

// Outcome is what became of an event for one topic or user.
type Outcome struct {
	Status string     `json:"status"           enum:"published,duplicate,online,offline,refused" doc:"refused appears only in a problem's results."`
	Cursor string     `json:"cursor,omitempty" doc:"The event's position. A subscription from it gets what follows."`
	Code   proto.Code `json:"code,omitempty"   doc:"Why it was refused."`
}

// Result answers one event. For several users, its status is the first of
// refused, online, offline and duplicate that any of them has.
type Result struct {
	Outcome
	Users map[string]Outcome `json:"users,omitempty" doc:"The outcome for each of the event's users."`
}

func (s *send) outcome() Outcome {
	if s.err != nil {
		return Outcome{Status: statusRefused, Code: proto.AsError(s.err).Code}
	}
	return Outcome{Status: s.receipt.Status.String(), Cursor: proto.Cursor{s.receipt.Stamp}.String()}
}

// events yields the sends of each event.
func (c *call) events() iter.Seq[[]*send] {
	return func(yield func([]*send) bool) {
		for rest := c.sends; len(rest) > 0; {
			n := max(rest[0].group, 1)
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

var precedence = []string{proto.Duplicate.String(), proto.Offline.String(), proto.Online.String(), statusRefused}

func resultOf(event []*send) Result {
	r := Result{Outcome: event[0].outcome()}
	if event[0].group == 0 {
		return r
	}
	r.Users = make(map[string]Outcome, len(event))
	for _, s := range event {
		o := s.outcome()
		r.Users[s.User] = o
		if slices.Index(precedence, o.Status) >= slices.Index(precedence, r.Status) {
			r.Outcome = o
		}
	}
	return r
}

func (c *call) results() []Result {
	var all []Result
	for event := range c.events() {
		all = append(all, resultOf(event))
	}
	return all
}

// appendResults writes the answer to a call that was accepted whole.
func (c *call) appendResults(b []byte) []byte {
	if c.array {
		b = append(b, '[')
	}
	for event := range c.events() {
		if event[0] != c.sends[0] {
			b = append(b, ',')
		}
		if event[0].group > 0 {
			text, _ := json.Marshal(resultOf(event)) // strings and maps of them can't fail
			b = append(b, text...)
			continue
		}
		// Neither a status nor a cursor needs escaping.
		o := event[0].outcome()
		b = append(append(b, `{"status":"`...), o.Status...)
		b = append(append(b, `","cursor":"`...), o.Cursor...)
		b = append(b, `"}`...)
	}
	if c.array {
		b = append(b, ']')
	}
	return append(b, '\n')
}
