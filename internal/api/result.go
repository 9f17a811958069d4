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
	Status string     `json:"status"           enum:"published,duplicate,online,offline,stored,muted,refused" doc:"refused appears only in a problem's results."`
	Cursor string     `json:"cursor,omitempty" doc:"The event's position. A subscription from it gets what follows. For a durable event, its position in the inbox."`
	Online *bool      `json:"online,omitempty" doc:"With stored: whether the user has a session."`
	Code   proto.Code `json:"code,omitempty"   doc:"Why it was refused."`
}

// Result answers one event. For several users, its status is the first of
// refused, stored, online, offline, duplicate and muted that any of them has,
// and it is online if any is.
type Result struct {
	Outcome
	Users map[string]Outcome `json:"users,omitempty" doc:"The outcome for each of the event's users."`
}

func (s *send) outcome() Outcome {
	if s.err != nil {
		return Outcome{Status: statusRefused, Code: proto.AsError(s.err).Code}
	}
	o := Outcome{Status: s.receipt.Status.String()}
	if s.receipt.Status != proto.Muted {
		o.Cursor = proto.Cursor{s.receipt.Stamp}.String()
	}
	if s.receipt.Status == proto.Stored {
		o.Online = &s.receipt.Online
	}
	return o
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

var precedence = []string{
	proto.Muted.String(), proto.Duplicate.String(), proto.Offline.String(), proto.Online.String(), proto.Stored.String(), statusRefused,
}

func resultOf(event []*send) Result {
	r := Result{Outcome: event[0].outcome()}
	if event[0].group == 0 {
		return r
	}
	r.Users = make(map[string]Outcome, len(event))
	for _, s := range event {
		o := s.outcome()
		r.Users[s.User] = o
		rank := slices.Index(precedence, o.Status) - slices.Index(precedence, r.Status)
		if rank > 0 || rank == 0 && (o.Online == nil || *o.Online) {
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
		if event[0].group > 0 || event[0].ViaInbox() {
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
