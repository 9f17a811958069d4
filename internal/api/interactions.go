package api

import (
	"bytes"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/proto"
)

// Interaction describes one for OpenAPI. The handler reads these fields without reflection.
type Interaction struct {
	Item      string    `json:"item"`
	User      string    `json:"user,omitempty"      doc:"Give user, device or both. One stands for the other if that is missing."`
	Device    string    `json:"device,omitempty"`
	Kind      string    `json:"kind"                doc:"like, comment, picture_comment, share, or a kind from --heat-weights."`
	Time      time.Time `json:"time,omitzero"       doc:"When it happened. Unset, or in the future, means now."`
	UserSince time.Time `json:"user_since,omitzero" doc:"When the account was made, if the app vouches for it."`
	Undo      bool      `json:"undo,omitempty"      doc:"Take back the interaction with this item, user, device and kind."`
}

// InteractionResult is what became of an Interaction.
type InteractionResult struct {
	Status string `json:"status" enum:"counted,unlisted,held,duplicate,rate_limited,undone,not_found"`
}

var interactionFields = []string{"item", "user", "device", "kind", "time", "user_since", "undo"}

func (a *API) registerInteractions(to huma.API) {
	const path = boardPath + "/interactions"
	to.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "interact", Method: http.MethodPost, Path: path,
		Summary:     "Report an interaction, or an array of them in order",
		Description: "A call is applied whole or not at all. After a 4xx, nothing was counted. After a 503, send it again: nothing counts twice.",
		Parameters:  []*huma.Param{{Name: "board", In: "path", Required: true, Schema: &huma.Schema{Type: huma.TypeString}}},
		RequestBody: &huma.RequestBody{Required: true, Content: jsonContent(oneOrMany(schemaOf[Interaction](to)))},
		Responses:   responses(to, oneOrMany(schemaOf[InteractionResult](to))),
	})
	a.mux.HandleFunc("POST "+path, a.serveInteractions)
}

// interactionCall is one request. Like a publish call, it is pooled.
type interactionCall struct {
	call
	rules *heat.Rules
	batch []heat.Interaction
}

var interactionCalls = sync.Pool{New: func() any { return new(interactionCall) }}

func (a *API) serveInteractions(w http.ResponseWriter, r *http.Request) {
	c := interactionCalls.Get().(*interactionCall)
	defer func() {
		if c.body.Cap() <= maxPooled {
			interactionCalls.Put(c)
		}
	}()
	var outcomes []heat.Outcome
	err := c.read(w, r, a.cfg.MaxBatchBytes)
	if err == nil {
		err = c.parseInteractions(&c.body, a.cfg.Boards.Rules(), a.cfg.MaxBatchEvents)
	}
	if err == nil {
		outcomes, err = a.cfg.Boards.Interact(r.Context(), r.PathValue("board"), c.batch)
	}
	if err != nil {
		problemOf(err).write(w)
		return
	}
	c.out = append(c.out[:0], '[')
	for i, o := range outcomes {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		c.out = append(append(append(c.out, `{"status":"`...), o.String()...), `"}`...)
	}
	w.Header()["Content-Type"] = jsonType
	if c.array {
		_, _ = w.Write(append(c.out, ']'))
	} else {
		_, _ = w.Write(c.out[1:])
	}
}

func (c *interactionCall) parseInteractions(body *bytes.Buffer, rules *heat.Rules, most int) error {
	if !utf8.Valid(body.Bytes()) {
		return invalid("the body is not UTF-8")
	}
	c.rules, c.batch, c.maxEvents = rules, c.batch[:0], most
	return c.oneOrMany(body, "interaction", c.readInteraction)
}

func (c *interactionCall) readInteraction() error {
	if len(c.batch) == c.maxEvents {
		return c.tooMany()
	}
	c.batch, c.seen = append(c.batch, heat.Interaction{}), 0
	in := &c.batch[len(c.batch)-1]
	err := c.each('{', "an interaction must be a JSON object", func() error { return c.readInteractionField(in) })
	if err == nil && (in.Item == "" || in.Kind == "" || in.User == 0 && in.Device == 0) {
		return invalid("an interaction needs an item, a kind, and a user or a device")
	}
	return err
}

func (c *interactionCall) readInteractionField(in *heat.Interaction) error {
	i, err := c.readName(interactionFields)
	if err != nil {
		return err
	}
	name, next := interactionFields[i], c.dec.PeekKind()
	switch {
	case next == 'n':
		return c.dec.SkipValue()
	case name == "undo":
		if err := c.dec.SkipValue(); err != nil || next == 't' || next == 'f' {
			in.Undo = next == 't'
			return err
		}
		return invalid("undo must be true or false")
	}
	text, err := c.readString(name)
	switch {
	case err != nil:
		return err
	case len(text) == 0 && (name == "user" || name == "device"): // or everybody would share it
		return nil
	case len(text) > proto.MaxName:
		return proto.CheckName(name, string(text))
	}
	switch name {
	case "item":
		in.Item = string(text)
	case "user":
		in.User = heat.UserID(text)
	case "device":
		in.Device = heat.DeviceID(text)
	case "kind":
		in.Kind, err = c.rules.Kind(text)
	case "time":
		in.Time, err = parseMillis(name, text)
	case "user_since":
		in.UserSince, err = parseMillis(name, text)
	}
	return err
}

func parseMillis(name string, text []byte) (int64, error) {
	var t time.Time
	if t.UnmarshalText(text) != nil {
		return 0, invalid("%s %.40q is not an RFC 3339 time", name, text)
	}
	return t.UnixMilli(), heat.CheckTime(name, t)
}
