package api

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/proto"
)

// RevokedToken says for how long a token's id is refused.
type RevokedToken struct {
	ExpiresAt time.Time `json:"expires_at,omitzero" required:"false" doc:"When the token expires, after which its id is forgotten. The default is in ten years."`
}

type tokenInput struct {
	ID   string `path:"id" doc:"The token's jti claim, percent-encoded."`
	Body *RevokedToken
}

func (a *API) registerRevocations(to huma.API) {
	register(to, huma.Operation{
		OperationID: "refresh-user", Method: http.MethodPost, Path: "/v1/users/{id}/refresh",
		Summary: "Make a user's tokens stale, so that their SDKs fetch new credentials",
	}, a.onUser(a.cfg.Revoker.Refresh))
	register(to, huma.Operation{
		OperationID: "revoke-user", Method: http.MethodPost, Path: "/v1/users/{id}/revoke",
		Summary: "Revoke all of a user's tokens so far, and close their sessions",
	}, a.onUser(a.cfg.Revoker.RevokeUser))
	register(to, huma.Operation{
		OperationID: "revoke-token", Method: http.MethodPost, Path: "/v1/tokens/{id}/revoke",
		Summary: "Revoke one token, and close its sessions",
	}, a.revokeToken)
}

// onUser answers with where the user was connected before the action.
func (a *API) onUser(act func(context.Context, string) error) func(context.Context, *userInput) (*answer[UserStatus], error) {
	return func(ctx context.Context, in *userInput) (*answer[UserStatus], error) {
		status, err := a.user(ctx, in)
		if err != nil {
			return nil, err
		}
		return status, act(ctx, in.ID)
	}
}

func (a *API) revokeToken(ctx context.Context, in *tokenInput) (*answer[RevokedToken], error) {
	if err := proto.CheckName("token id", in.ID); err != nil {
		return nil, err
	}
	until := time.Now().Add(proto.MaxDuration).UTC()
	if in.Body != nil && !in.Body.ExpiresAt.IsZero() {
		until = in.Body.ExpiresAt
	}
	if time.Until(until) <= 0 {
		return nil, invalid("expires_at is in the past, so the token has expired already")
	}
	return &answer[RevokedToken]{RevokedToken{until}}, a.cfg.Revoker.RevokeToken(ctx, in.ID, until)
}
