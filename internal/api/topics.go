package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/codec"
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

type rawAnswer struct {
	ContentType string `header:"Content-Type" hidden:"true"`
	Body        []byte
}

func (a *API) registerTopics(to huma.API) {
	register(to, huma.Operation{
		OperationID: "topic", Method: http.MethodGet, Path: "/v1/topics/{topic}",
		Summary:   "Get a topic's cursor and current state",
		Responses: responses(to, schemaOf[TopicState](to)),
	}, a.topic)
}

// topic splices its answer together, because a JSON encoder would reformat the payloads.
func (a *API) topic(ctx context.Context, in *topicInput) (*rawAnswer, error) {
	if err := a.cfg.Limits.CheckTopic(in.Topic); err != nil {
		return nil, err
	}
	snapshot, err := a.cfg.Homes.State(ctx, in.Topic)
	if err != nil {
		return nil, err
	}
	b := fmt.Appendf(nil, `{"cursor":"%s","incomplete":%t,"state":[`, snapshot.Cursor, snapshot.Incomplete)
	var dec codec.Decoder
	for i, m := range snapshot.Events {
		if i > 0 {
			b = append(b, ',')
		}
		if b, err = appendValue(b, m, &dec); err != nil {
			return nil, fmt.Errorf("a stored event: %s", err.Error()) // not the caller's fault, whatever its code
		}
	}
	return &rawAnswer{jsonType[0], append(b, "]}\n"...)}, nil
}

func appendValue(b []byte, m *proto.Message, dec *codec.Decoder) ([]byte, error) {
	body, _, err := codec.Split(m.Frame, proto.MaxServerFrame)
	if err != nil {
		return nil, err
	}
	frame, err := dec.Decode(body)
	if err != nil {
		return nil, err
	}
	e := frame.(*proto.Event)
	v := Value{Key: e.Key, Sender: e.Sender, Own: e.Flags&proto.OwnKey != 0, Priority: m.Priority.String(), Time: m.Time().UTC()}
	// Space around a value would be lost to whoever reads the answer.
	isJSON := json.Valid(e.Data) && utf8.Valid(e.Data) && len(bytes.TrimSpace(e.Data)) == len(e.Data)
	if !isJSON {
		v.DataBase64 = append([]byte{}, e.Data...)
	}
	text, err := json.Marshal(v)
	if err != nil || !isJSON {
		return append(b, text...), err
	}
	b = append(append(b, text[:len(text)-1]...), `,"data":`...)
	return append(append(b, e.Data...), '}'), nil
}
