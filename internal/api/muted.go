package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/proto"
)

// Muted lists the categories that a user has muted.
type Muted struct {
	Muted []string `json:"muted" nullable:"false"`
}

type categoryInput struct {
	ID       string `path:"id"       doc:"The user's id, percent-encoded."`
	Category string `path:"category" doc:"The category, percent-encoded."`
}

func (a *API) registerMuted(to huma.API) {
	const path = "/v1/users/{id}/muted"
	register(to, huma.Operation{
		OperationID: "muted", Method: http.MethodGet, Path: path,
		Summary: "List the categories that a user has muted",
	}, a.muted)
	register(to, huma.Operation{
		OperationID: "mute", Method: http.MethodPut, Path: path + "/{category}",
		Summary: "Mute a category for a user",
	}, a.setMuted(true))
	register(to, huma.Operation{
		OperationID: "unmute", Method: http.MethodDelete, Path: path + "/{category}",
		Summary: "Unmute a category for a user",
	}, a.setMuted(false))
}

func (a *API) muted(ctx context.Context, in *userInput) (*answer[Muted], error) {
	if err := proto.CheckName("user", in.ID); err != nil {
		return nil, err
	}
	categories, err := a.cfg.Inbox.Muted(ctx, in.ID)
	return &answer[Muted]{Muted{categories}}, err
}

func (a *API) setMuted(muted bool) func(context.Context, *categoryInput) (*answer[Muted], error) {
	return func(ctx context.Context, in *categoryInput) (*answer[Muted], error) {
		if err := cmp.Or(proto.CheckName("user", in.ID), proto.CheckName("category", in.Category)); err != nil {
			return nil, err
		}
		categories, err := a.cfg.Inbox.SetMuted(ctx, in.ID, in.Category, muted)
		return &answer[Muted]{Muted{categories}}, err
	}
}
