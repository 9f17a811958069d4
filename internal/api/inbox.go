package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/proto"
)

// InboxPage is a part of a user's inbox.
type InboxPage struct {
	Messages []InboxMessage `json:"messages"       nullable:"false" doc:"Oldest first."`
	Gaps     []InboxGap     `json:"gaps,omitempty" doc:"Messages in this part that are gone."`
	Cursor   string         `json:"cursor"         doc:"The end of this part. Acknowledging it acknowledges all of it."`
	Next     string         `json:"next,omitempty" doc:"The cursor of the next part, if there is one."`
}

// InboxMessage is a durable message.
type InboxMessage struct {
	Cursor     string    `json:"cursor"`
	Time       time.Time `json:"time"`
	Priority   string    `json:"priority" enum:"high,normal,low"`
	ID         string    `json:"id,omitempty"`
	Key        string    `json:"key,omitempty"`
	Category   string    `json:"category,omitempty"`
	Data       any       `json:"data,omitempty"       doc:"The payload, byte for byte, if it is a JSON value."`
	DataBase64 []byte    `json:"data_base64,omitzero" required:"false" doc:"Any other payload."`
}

// InboxGap stands for messages that are gone.
type InboxGap struct {
	Cursor string `json:"cursor"`
	Reason string `json:"reason"          enum:"expired,evicted"`
	Count  uint64 `json:"count,omitempty" doc:"Absent if it is not known."`
}

// InboxAck acknowledges all messages up to a position.
type InboxAck struct {
	Cursor string `json:"cursor"           minLength:"1" doc:"A message's, or a page's."`
	Device string `json:"device,omitempty" doc:"As in a token. Without it, only the user's highest acknowledgement moves."`
}

type inboxInput struct {
	ID     string `path:"id"      doc:"The user's id, percent-encoded."`
	Device string `query:"device" doc:"List what this device has not acknowledged. Without it, what none has."`
	Cursor string `query:"cursor" doc:"Start after this position."`
	Limit  int    `query:"limit"  default:"100" minimum:"1" maximum:"1000"`
}

type ackInput struct {
	ID   string `path:"id" doc:"The user's id, percent-encoded."`
	Body InboxAck
}

func (a *API) registerInbox(to huma.API) {
	register(to, huma.Operation{
		OperationID: "inbox", Method: http.MethodGet, Path: "/v1/users/{id}/inbox",
		Summary:   "List a user's unacknowledged durable messages",
		Responses: responses(to, schemaOf[InboxPage](to)),
	}, a.inbox)
	register(to, huma.Operation{
		OperationID: "acknowledge", Method: http.MethodPost, Path: "/v1/users/{id}/inbox/ack",
		Summary: "Acknowledge a user's durable messages up to a cursor",
	}, a.acknowledge)
}

func inboxCursor(n uint64) string { return proto.Cursor{{N: n}}.String() }

// checkInbox checks the names of an inbox, and reads a position in it.
func checkInbox(user, device, cursor string) (n uint64, err error) {
	c, err := proto.ParseCursor(cursor)
	if len(c) > 1 || len(c) == 1 && c[0].Origin != 0 {
		err = invalid("%.60q is not a cursor of an inbox", cursor)
	} else if len(c) == 1 {
		n = c[0].N
	}
	return n, cmp.Or(proto.CheckName("user", user), proto.CheckName("device", device), err)
}

func (a *API) inbox(ctx context.Context, in *inboxInput) (*huma.StreamResponse, error) {
	after, err := checkInbox(in.ID, in.Device, in.Cursor)
	if err != nil {
		return nil, err
	}
	letters, err := a.cfg.Inbox.List(ctx, in.ID, in.Device, after, in.Limit)
	if err != nil {
		return nil, err
	}
	page, err := encodeInbox(letters)
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		ctx.SetHeader("Content-Type", jsonType[0])
		_, _ = ctx.BodyWriter().Write(page)
	}}, err
}

// encodeInbox writes an InboxPage.
func encodeInbox(letters []proto.Letter) (b []byte, err error) {
	end := letters[len(letters)-1]
	b = fmt.Appendf(b, `{"cursor":"%s","messages":[`, inboxCursor(end.N))
	var gaps []InboxGap
	for _, l := range letters[:len(letters)-1] {
		if l.Gap != proto.NoGap {
			gaps = append(gaps, InboxGap{inboxCursor(l.N), l.Gap.String(), l.Count})
			continue
		}
		if b[len(b)-1] != '[' {
			b = append(b, ',')
		}
		m := InboxMessage{
			Cursor: inboxCursor(l.N), Time: proto.Stamp{N: l.N}.Time().UTC(),
			Priority: l.Priority.String(), ID: l.ID, Key: l.Key, Category: l.Category,
		}
		if b, err = appendWithPayload(b, m, l.Data); err != nil {
			return nil, err
		}
	}
	b = append(b, ']')
	if len(gaps) > 0 {
		text, _ := json.Marshal(gaps) // strings and numbers can't fail
		b = append(append(b, `,"gaps":`...), text...)
	}
	if end.Flags&proto.MoreWaits != 0 {
		b = fmt.Appendf(b, `,"next":"%s"`, inboxCursor(end.N))
	}
	return append(b, "}\n"...), nil
}

func (a *API) acknowledge(ctx context.Context, in *ackInput) (*answer[InboxAck], error) {
	n, err := checkInbox(in.ID, in.Body.Device, in.Body.Cursor)
	if err != nil {
		return nil, err
	}
	return &answer[InboxAck]{in.Body}, a.cfg.Inbox.Ack(ctx, in.ID, in.Body.Device, n)
}
