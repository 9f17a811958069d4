package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// maxPooled keeps one large call from pinning its buffers.
const maxPooled = 1 << 20

// Event describes a publish for OpenAPI. The handler reads these fields in
// parse.go, without reflection.
type Event struct {
	Topic      string   `json:"topic,omitempty"       doc:"The topic. Give one of topic, user and users."`
	User       string   `json:"user,omitempty"        doc:"The user whose sessions get the event."`
	Users      []string `json:"users,omitempty"       doc:"Several users, who each get it once."`
	Data       any      `json:"data,omitempty"        doc:"Any JSON value. Its exact bytes are the payload."`
	DataBase64 []byte   `json:"data_base64,omitempty" doc:"A binary payload, in place of data."`
	Priority   string   `json:"priority,omitempty"    enum:"high,normal,low" default:"normal"`
	Key        string   `json:"key,omitempty"         doc:"A newer event with the same topic and key may replace this one. The newest is the topic's current state."`
	TTL        string   `json:"ttl,omitempty"         doc:"How long the event is worth delivering." example:"2s"`
	ID         string   `json:"id,omitempty"          doc:"A repeat of this id to the same topic or user answers duplicate and delivers nothing."`
	Delete     bool     `json:"delete,omitempty"      doc:"Remove key from the topic's current state. Takes no data."`
	Durable    bool     `json:"durable,omitempty"     doc:"For a user: keep the event in their inbox until it is acknowledged."`
	Category   string   `json:"category,omitempty"    doc:"For a user: a name that they can mute."`
}

func oneOrMany(one *huma.Schema) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{one, {Type: huma.TypeArray, Items: one}}}
}

func (a *API) registerPublish(to huma.API) {
	to.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "publish", Method: http.MethodPost, Path: publishPath,
		Summary:     "Publish an event, or an array of events in order",
		Description: "Nothing is published unless every event is valid. An error without `results` means that no event was accepted.",
		RequestBody: &huma.RequestBody{Required: true, Content: jsonContent(oneOrMany(schemaOf[Event](to)))},
		Responses:   responses(to, oneOrMany(schemaOf[Result](to))),
	})
	a.mux.HandleFunc(publishCall, a.servePublish)
}

// call is one publish request. Calls are pooled, so that a request allocates
// little beyond its strings.
type call struct {
	parser
	body    bytes.Buffer
	out     []byte
	pending sync.WaitGroup
}

// send is an event on its way to one topic or user.
type send struct {
	topic.Publication
	// group is the number of the event's users, on the first send of an event that lists them.
	group int

	receipt topic.Receipt
	err     error
	done    func(topic.Receipt, error) // made once, and kept when the send is reused
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (a *API) servePublish(w http.ResponseWriter, r *http.Request) {
	c := calls.Get().(*call)
	defer c.release()
	if err := c.read(w, r, a.cfg.MaxBatchBytes); err != nil {
		problemOf(err).write(w)
		return
	}
	if p := a.publish(r.Context(), c); p != nil {
		p.write(w)
		return
	}
	w.Header()["Content-Type"] = jsonType
	w.Header().Set("Content-Length", strconv.Itoa(len(c.out))) // so that a flush completes the answer
	_, _ = w.Write(c.out)
	a.takeOver(w, r)
}

// publish carries out the call in c.body, and leaves its answer in c.out.
func (a *API) publish(ctx context.Context, c *call) *Problem {
	if err := c.parse(&c.body, a.cfg.Limits, a.cfg.MaxBatchEvents); err != nil {
		return problemOf(err)
	}
	a.handOver(ctx, c)
	p := c.problem()
	if p == nil {
		c.out = c.appendResults(c.out[:0])
	}
	return p
}

func (c *call) release() {
	if c.body.Cap() <= maxPooled {
		calls.Put(c)
	}
}

func (c *call) read(w http.ResponseWriter, r *http.Request, limit int) error {
	body := r.Body
	if r.ContentLength < 0 {
		body = http.MaxBytesReader(w, body, int64(limit))
	}
	if r.ContentLength <= int64(limit) {
		c.body.Reset()
		c.body.Grow(int(r.ContentLength) + bytes.MinRead)
		_, err := c.body.ReadFrom(body)
		if err == nil {
			return nil
		}
		if _, over := errors.AsType[*http.MaxBytesError](err); !over {
			return proto.Errorf(proto.CodeInvalid, "the body was cut short")
		}
	}
	return proto.Errorf(proto.CodeTooLarge, "the body is over max-batch-bytes, which is %d", limit)
}

// handOver publishes the sends in order and waits for their receipts. Once one
// is not admitted, neither are the rest, so that a retry keeps the order.
func (a *API) handOver(ctx context.Context, c *call) {
	var refused error
	for _, s := range c.sends {
		if refused == nil {
			refused = a.cfg.Edge.Admit(ctx, &s.Publish)
		}
		if refused != nil {
			s.err = refused
			continue
		}
		if s.done == nil {
			s.done = func(receipt topic.Receipt, err error) {
				s.receipt, s.err = receipt, err
				c.pending.Done()
			}
		}
		c.pending.Add(1)
		a.cfg.publish(&s.Publication, s.done)
	}
	c.pending.Wait()
}

// problem is nil if every send was accepted. A partial success is an error
// too, so that a caller who checks only the status loses nothing.
func (c *call) problem() *Problem {
	var p *Problem
	accepted := 0
	for _, s := range c.sends {
		if s.err == nil {
			accepted++
		} else if p == nil {
			p = problemOf(s.err)
		}
	}
	if p != nil && accepted > 0 {
		p.Detail = fmt.Sprintf("only %d of %d events were accepted, as results shows: %s", accepted, len(c.sends), p.Detail)
		p.Results = c.results()
	}
	return p
}
