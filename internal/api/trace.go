package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Trace is what has happened to a user since a cursor, on all nodes.
type Trace struct {
	Steps       []monitor.Step    `json:"steps"    nullable:"false" doc:"Oldest first, by the nodes' clocks."`
	Sessions    []monitor.Session `json:"sessions" nullable:"false" doc:"The user's sessions now."`
	Next        string            `json:"next"                  doc:"The cursor for the next call."`
	Missed      uint64            `json:"missed,omitempty"      doc:"How many steps were not read in time."`
	Interrupted bool              `json:"interrupted,omitempty" doc:"A node's trace ended since the cursor, and has begun again."`
	Failures    []Failure         `json:"failures,omitempty"    doc:"The nodes that this answer leaves out."`
}

// Failure is why a node did not answer.
type Failure struct {
	Node   string `json:"node"`
	Detail string `json:"detail"`
}

type traceInput struct {
	User   string `query:"user" required:"true"`
	Cursor string `query:"cursor" doc:"The next of the call before."`
}

func (a *API) registerTrace(to huma.API) {
	register(to, huma.Operation{
		OperationID: "trace", Method: http.MethodGet, Path: "/v1/trace",
		Summary:     "Trace what becomes of a user's events",
		Description: "The first call starts the trace on every node. It ends 30 seconds after the last.",
	}, func(ctx context.Context, in *traceInput) (*answer[Trace], error) {
		if err := proto.CheckName("user", in.User); err != nil {
			return nil, err
		}
		return answered(a.cfg.Monitor.Trace(ctx, in.User, in.Cursor))
	})
}

// traceSend has a send's outcome noted, unless it is one that the user's sessions will note.
func traceSend(t *monitor.Trace, p *topic.Publication, done func(topic.Receipt, error)) func(topic.Receipt, error) {
	step := monitor.Step{Key: p.Key, Priority: p.Priority.String()}
	if p.Category != "" {
		step.Detail = "category " + p.Category
	}
	return func(receipt topic.Receipt, err error) {
		if step.Outcome = monitor.Outcome(receipt.Status.String()); err != nil {
			step.Outcome, step.Detail = monitor.Refused, proto.AsError(err).Error()
		} else if receipt.Status != proto.Muted {
			step.Cursor = proto.Cursor{receipt.Stamp}.String()
		}
		if err != nil || receipt.Status != proto.Online {
			t.Add(step)
		}
		done(receipt, err)
	}
}
