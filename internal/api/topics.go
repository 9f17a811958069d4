package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// TopicState is a topic's position and the newest event of each of its keys.
type TopicState struct {
	Cursor     string  `json:"cursor"          doc:"A subscription from this cursor gets every later event."`
	Incomplete bool    `json:"incomplete"      doc:"Keys may be missing, because they were evicted."`
	State      []Value `json:"state" nullable:"false" doc:"Oldest first."`
}

// Value is the newest event of a key.
type Value struct {
	Key        string    `json:"key"`
	Sender     string    `json:"sender,omitempty"     doc:"The user who published it, if a client did."`
	Own        bool      `json:"own,omitempty"        doc:"The key is the sender's own: other senders may have one of the same name."`
	Priority   string    `json:"priority"             enum:"high,normal,low"`
	Time       time.Time `json:"time"`
	Data       any       `json:"data,omitempty"       doc:"The payload, byte for byte, if it is a JSON value."`
	DataBase64 []byte    `json:"data_base64,omitzero" required:"false" doc:"Any other payload."`
}

type topicInput struct {
	Topic string `path:"topic" doc:"The topic, percent-encoded."`
}

func (a *API) registerTopics(to huma.API) {
	register(to, huma.Operation{
		OperationID: "topic", Method: http.MethodGet, Path: "/v1/topics/{topic}",
		Summary:   "Get a topic's cursor and current state",
		Responses: responses(to, schemaOf[TopicState](to)),
	}, a.topic)
}

func (a *API) topic(ctx context.Context, in *topicInput) (*huma.StreamResponse, error) {
	if err := a.cfg.Limits.CheckTopic(in.Topic); err != nil {
		return nil, err
	}
	snapshot, err := a.cfg.Homes.State(ctx, in.Topic)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		ctx.SetHeader("Content-Type", jsonType[0])
		if writeState(ctx.BodyWriter(), snapshot) != nil {
			panic(http.ErrAbortHandler) // so that a part is not taken for the whole
		}
	}}, nil
}

// writeState writes a TopicState a value at a time, because it can be large
// and a JSON encoder would reformat its payloads.
func writeState(w io.Writer, snapshot topic.Snapshot) (err error) {
	b := fmt.Appendf(nil, `{"cursor":"%s","incomplete":%t,"state":[`, snapshot.Cursor, snapshot.Incomplete)
	var dec codec.Decoder
	for i, m := range snapshot.Events {
		if i > 0 {
			b = append(b, ',')
		}
		if b, err = appendValue(b, m, &dec); err != nil {
			return err
		}
		if _, err = w.Write(b); err != nil {
			return err
		}
		b = b[:0]
	}
	_, err = w.Write(append(b, "]}\n"...))
	return err
}

func eventOf(m *proto.Message, dec *codec.Decoder) (*proto.Event, error) {
	body, _, err := codec.Split(m.Frame, proto.MaxServerFrame)
	if err != nil {
		return nil, err
	}
	frame, err := dec.Decode(body)
	if err != nil {
		return nil, err
	}
	return frame.(*proto.Event), nil
}

func appendValue(b []byte, m *proto.Message, dec *codec.Decoder) ([]byte, error) {
	e, err := eventOf(m, dec)
	if err != nil {
		return nil, err
	}
	v := Value{Key: e.Key, Sender: e.Sender, Own: e.Flags&proto.OwnKey != 0, Priority: m.Priority.String(), Time: m.Time().UTC()}
	return appendWithPayload(b, v, e.Data)
}
