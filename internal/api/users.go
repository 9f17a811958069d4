package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/proto"
)

// UserStatus says where a user is connected.
type UserStatus struct {
	Online bool     `json:"online"`
	Nodes  []string `json:"nodes" nullable:"false" doc:"The nodes that hold the user's sessions."`
}

type userInput struct {
	ID string `path:"id" doc:"The user's id, percent-encoded."`
}

func (a *API) registerUsers(to huma.API) {
	register(to, huma.Operation{
		OperationID: "user", Method: http.MethodGet, Path: "/v1/users/{id}",
		Summary: "Say whether a user is online, and where",
	}, a.user)
}

func (a *API) user(_ context.Context, in *userInput) (*answer[UserStatus], error) {
	if err := proto.CheckName("user", in.ID); err != nil {
		return nil, err
	}
	nodes := append([]string{}, a.cfg.Homes.Locate(in.ID)...)
	return &answer[UserStatus]{UserStatus{Online: len(nodes) > 0, Nodes: nodes}}, nil
}
