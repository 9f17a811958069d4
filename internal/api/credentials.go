package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/proto"
)

// CredentialsRequest says whom a token is for and what it allows.
type CredentialsRequest struct {
	User        string          `json:"user,omitempty"         doc:"Required, except for a logged-out session on a node with public topics."`
	Device      string          `json:"device,omitempty"       doc:"Which of the user's devices this is."`
	Subscribe   []string        `json:"subscribe,omitempty"    doc:"Patterns that the user may subscribe to."`
	Publish     []string        `json:"publish,omitempty"      doc:"Patterns that the user may publish normal and low events to."`
	PublishHigh []string        `json:"publish_high,omitempty" doc:"Patterns that the user may publish events of any priority to."`
	SharedKeys  []string        `json:"shared_keys,omitempty"  doc:"Patterns on which the user's keys and ids are everybody's, not the user's own."`
	Info        json.RawMessage `json:"info,omitempty" doc:"Any JSON value of up to 1 KiB, which others see of the user in a topic's presence."`
	TTL         string          `json:"ttl,omitempty"          doc:"How long the token lasts." default:"1h"`
}

type credentialsInput struct {
	Body CredentialsRequest
	host string
}

// Resolve implements huma.Resolver.
func (in *credentialsInput) Resolve(ctx huma.Context) []error {
	in.host = (&url.URL{Host: ctx.Host()}).Hostname()
	return nil
}

func (a *API) registerCredentials(to huma.API) {
	register(to, huma.Operation{
		OperationID: "credentials", Method: http.MethodPost, Path: "/v1/credentials",
		Summary: "Make all that an SDK needs to connect",
	}, a.credentials)
}

func (a *API) credentials(_ context.Context, in *credentialsInput) (*answer[proto.Credentials], error) {
	r := &in.Body
	ttl, err := parseTTL(r.TTL)
	if err != nil {
		return nil, err
	}
	var c proto.Credentials
	if c.Endpoints, err = a.cfg.Endpoints(in.host); err != nil {
		return nil, err
	}
	patterns := len(r.Subscribe) + len(r.Publish) + len(r.PublishHigh) + len(r.SharedKeys)
	if loggedOut := a.cfg.Public && r.User == "" && patterns == 0; !loggedOut {
		var expires time.Time
		c.Token, expires, err = a.cfg.Auth.Mint(proto.Grants{
			User: r.User, Device: r.Device,
			Subscribe: r.Subscribe, Publish: r.Publish, PublishHigh: r.PublishHigh, SharedKeys: r.SharedKeys,
			Info: string(r.Info),
		}, ttl)
		c.ExpiresAt = expires.UTC()
	}
	return &answer[proto.Credentials]{c}, err
}
