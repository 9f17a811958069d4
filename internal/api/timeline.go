package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/internal/feed"
)

// PostRequest is a new post.
type PostRequest struct {
	Author         string          `json:"author"`
	Data           json.RawMessage `json:"data"                      doc:"Any JSON value, kept as its bytes."`
	Visibility     string          `json:"visibility,omitempty"      doc:"The default is everyone, or listed if there is a to." enum:"everyone,followers,listed"`
	To             []string        `json:"to,omitempty"              doc:"Who may see a listed post."`
	Mentions       []string        `json:"mentions,omitempty"        doc:"Users whose timelines get the post, whether or not they follow its author."`
	IdempotencyKey string          `json:"idempotency_key,omitempty" doc:"A repeat by the same author within a day stores nothing, and answers with the first id."`
}

// UnmarshalJSON takes the place of huma's validation, which would read the data's numbers.
func (r *PostRequest) UnmarshalJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	type plain PostRequest
	return feed.DecodeJSON(text, (*plain)(r))
}

// PostResult is the answer to a new post.
type PostResult struct {
	ID        string `json:"id"`
	Duplicate bool   `json:"duplicate,omitempty" doc:"The idempotency key had been used."`
}

// Post is a post as its readers get it.
type Post struct {
	ID         string    `json:"id"                   doc:"Later posts have higher ids, as text and as numbers."`
	Author     string    `json:"author"`
	Time       time.Time `json:"time"`
	Visibility string    `json:"visibility,omitempty" doc:"Absent if everyone may see it." enum:"followers,listed"`
	Mentions   []string  `json:"mentions,omitempty"`
	Data       any       `json:"data"`
}

// PostPage is a run of posts, newest first.
type PostPage struct {
	Posts []Post `json:"posts"          nullable:"false"`
	Next  string `json:"next,omitempty" doc:"The cursor of the next page. Absent at the end."`
}

// PageInput selects a page of a user's timeline or posts.
type PageInput struct {
	ID        string `path:"id"          doc:"The user's id, percent-encoded."`
	Graph     string `query:"graph"      doc:"The relation graph. The default is following."`
	Limit     int    `query:"limit"      default:"10" minimum:"1" maximum:"100"`
	Cursor    string `query:"cursor"     doc:"The next of the page before."`
	NewerThan string `query:"newer_than" doc:"A post's id. The pages end just above it."`
}

func (in *PageInput) query() feed.Query {
	return feed.Query{Graph: in.Graph, Limit: in.Limit, Cursor: in.Cursor, NewerThan: in.NewerThan}
}

type postsInput struct {
	PageInput
	Viewer string `query:"viewer" doc:"Leave out the posts that this user may not see. If it is given but empty, leave out all that are not for everyone."`
}

// Resolve tells an empty viewer, who is logged out, from none.
func (in *postsInput) Resolve(ctx huma.Context) []error {
	if u := ctx.URL(); !u.Query().Has("viewer") {
		in.Viewer = in.ID
	}
	return nil
}

type postIDInput struct {
	ID string `path:"id"`
}

type pairInput struct {
	ID    string `path:"id"    doc:"The user who acts, percent-encoded."`
	Other string `path:"other" doc:"The other user, percent-encoded."`
}

type followInput struct {
	ID    string `path:"id"     doc:"The follower, percent-encoded."`
	Other string `path:"other"  doc:"The followee, percent-encoded."`
	Graph string `query:"graph" doc:"The relation graph. The default is following."`
}

type importInput struct {
	Graph   string `query:"graph"          doc:"The relation graph. The default is following."`
	RawBody []byte `contentType:"text/csv"`
}

// Imported is the answer to an import.
type Imported struct {
	Follows     int `json:"follows"                doc:"Rows imported, counting any that were there already."`
	SelfFollows int `json:"self_follows,omitempty" doc:"Rows left out because a user follows themselves."`
}

type done = answer[struct{}]

// registerFeed adds a call that needs a store.
func registerFeed[I, O any](a *API, to huma.API, op huma.Operation, handle func(context.Context, *I) (*O, error)) {
	register(to, op, func(ctx context.Context, in *I) (*O, error) {
		if a.cfg.Feed == nil {
			return nil, feed.ErrNoStore()
		}
		return handle(ctx, in)
	})
}

func (a *API) registerPosts(to huma.API) {
	pages := func() map[string]*huma.Response { return responses(to, schemaOf[PostPage](to)) }
	registerFeed(a, to, huma.Operation{
		OperationID: "post", Method: http.MethodPost, Path: "/v1/posts", Summary: "Store a post, and push it to followers",
		MaxBodyBytes: int64(a.cfg.Limits.MaxPayload) + 1<<20, SkipValidateBody: true,
		Metadata: map[string]any{bodyLimit: "max-payload and 1 MiB"},
	}, a.post)
	registerFeed(a, to, huma.Operation{
		OperationID: "delete-post", Method: http.MethodDelete, Path: "/v1/posts/{id}", Summary: "Delete a post, if it is there",
	}, a.deletePost)
	registerFeed(a, to, huma.Operation{
		OperationID: "timeline", Method: http.MethodGet, Path: "/v1/users/{id}/timeline", Summary: "Read a user's home timeline", Responses: pages(),
	}, func(ctx context.Context, in *PageInput) (*huma.StreamResponse, error) {
		return writePage(a.cfg.Feed.Timeline(ctx, in.ID, in.query()))
	})
	registerFeed(a, to, huma.Operation{
		OperationID: "posts", Method: http.MethodGet, Path: "/v1/users/{id}/posts", Summary: "Read a user's own posts", Responses: pages(),
	}, func(ctx context.Context, in *postsInput) (*huma.StreamResponse, error) {
		return writePage(a.cfg.Feed.Posts(ctx, in.ID, in.Viewer, in.query()))
	})
}

func (a *API) registerRelations(to huma.API) {
	for _, way := range []struct{ method, follow, block string }{{http.MethodPut, "follow", "block"}, {http.MethodDelete, "unfollow", "unblock"}} {
		on := way.method == http.MethodPut
		registerFeed(a, to, huma.Operation{
			OperationID: way.follow, Method: way.method, Path: "/v1/users/{id}/following/{other}", Summary: "Have a user " + way.follow + " another",
		}, func(ctx context.Context, in *followInput) (*done, error) {
			return new(done), a.cfg.Feed.SetFollow(ctx, in.Graph, in.ID, in.Other, on)
		})
		registerFeed(a, to, huma.Operation{
			OperationID: way.block, Method: way.method, Path: "/v1/users/{id}/blocked/{other}", Summary: "Have a user " + way.block + " another",
		}, func(ctx context.Context, in *pairInput) (*done, error) {
			return new(done), a.cfg.Feed.SetBlock(ctx, in.ID, in.Other, on)
		})
	}
	registerFeed(a, to, huma.Operation{
		OperationID: "import-follows", Method: http.MethodPost, Path: "/v1/follows",
		Summary: "Import follows from CSV with the columns follower and followee", MaxBodyBytes: int64(a.cfg.MaxBatchBytes),
		Metadata: map[string]any{bodyLimit: "max-batch-bytes"},
	}, a.importFollows)
}

func (a *API) post(ctx context.Context, in *struct{ Body PostRequest }) (*answer[PostResult], error) {
	r := &in.Body
	p := feed.Post{Author: r.Author, Data: r.Data, Visibility: feed.Visibility(r.Visibility), To: r.To, Mentions: r.Mentions}
	receipt, err := a.cfg.Feed.Post(ctx, p, r.IdempotencyKey)
	return &answer[PostResult]{PostResult{ID: receipt.ID.String(), Duplicate: receipt.Duplicate}}, err
}

func (a *API) deletePost(ctx context.Context, in *postIDInput) (*done, error) {
	id, err := feed.ParseID(in.ID)
	if err != nil {
		return nil, err
	}
	return new(done), a.cfg.Feed.Delete(ctx, id)
}

// writePage goes round the JSON encoder, which would reformat the posts' data.
func writePage(page feed.Page, err error) (*huma.StreamResponse, error) {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		ctx.SetHeader("Content-Type", jsonType[0])
		_, _ = ctx.BodyWriter().Write(append(page.JSON(), '\n')) // fails only if the caller has gone
	}}, err
}

// importFollows reads the whole file first, so that a bad row imports nothing.
func (a *API) importFollows(ctx context.Context, in *importInput) (*answer[Imported], error) {
	var edges []feed.Edge
	self, err := feed.ReadCSV(bytes.NewReader(in.RawBody), func(e feed.Edge) error {
		edges = append(edges, e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &answer[Imported]{Imported{Follows: len(edges), SelfFollows: self}}, a.cfg.Feed.Import(ctx, in.Graph, edges)
}
