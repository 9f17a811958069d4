package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// Presence is who is in a topic.
type Presence struct {
	Users []Present `json:"users" nullable:"false" doc:"In the order in which they came."`
}

// Present is a user in a topic.
type Present struct {
	User string          `json:"user"`
	Info json.RawMessage `json:"info,omitempty" doc:"From the user's token."`
}

func (a *API) registerPresence(to huma.API) {
	register(to, huma.Operation{
		OperationID: "presence", Method: http.MethodGet, Path: "/v1/topics/{topic}/presence",
		Summary: "List the users who are in a topic",
	}, a.presence)
	register(to, huma.Operation{
		OperationID: "disconnect-user", Method: http.MethodPost, Path: "/v1/users/{id}/disconnect",
		Summary: "Close a user's sessions, on every node, and say where they were",
	}, a.onUser(a.cfg.Disconnect))
}

func (a *API) presence(ctx context.Context, in *topicInput) (*answer[Presence], error) {
	if err := a.cfg.Limits.CheckTopic(in.Topic); err != nil {
		return nil, err
	}
	snapshot, err := a.cfg.Homes.State(ctx, proto.PresenceTopic(in.Topic))
	if err != nil {
		return nil, err
	}
	users := make([]Present, len(snapshot.Events))
	var dec codec.Decoder
	for i, m := range snapshot.Events {
		e, err := eventOf(m, &dec)
		if err != nil {
			return nil, err
		}
		users[i] = Present{User: e.Key, Info: e.Data}
	}
	return &answer[Presence]{Presence{users}}, nil
}
