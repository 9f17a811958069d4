package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/internal/heat"
)

const boardPath = "/v1/boards/{board}"

type boardItemInput struct {
	Board string `path:"board"`
	ID    string `path:"id" doc:"The item's id, percent-encoded."`
}

type boardPutInput struct {
	Board string `path:"board"`
	ID    string `path:"id" doc:"The item's id, percent-encoded."`
	Body  heat.Item
}

type boardPageInput struct {
	Board  string `path:"board"`
	Limit  int    `query:"limit" default:"100" minimum:"1" maximum:"1000"`
	Cursor string `query:"cursor" doc:"The next of the page before."`
}

func answered[T any](body T, err error) (*answer[T], error) { return &answer[T]{body}, err }

func (a *API) registerBoards(to huma.API) {
	boards := a.cfg.Boards
	op := func(id, method, path, summary string) huma.Operation {
		return huma.Operation{OperationID: id, Method: method, Path: boardPath + path, Summary: summary}
	}
	register(to, op("put-item", http.MethodPut, "/items/{id}", "List an item on a board, or change it"),
		func(ctx context.Context, in *boardPutInput) (*answer[heat.Explanation], error) {
			return answered(boards.Put(ctx, in.Board, in.ID, in.Body))
		})
	register(to, op("explain-item", http.MethodGet, "/items/{id}", "Explain an item's score"),
		func(ctx context.Context, in *boardItemInput) (*answer[heat.Explanation], error) {
			return answered(boards.Explain(ctx, in.Board, in.ID))
		})
	register(to, op("remove-item", http.MethodDelete, "/items/{id}", "Remove an item and its interactions"),
		func(ctx context.Context, in *boardItemInput) (*struct{}, error) {
			return nil, boards.Remove(ctx, in.Board, in.ID)
		})
	for list, summary := range map[heat.List]string{heat.Top: "List items by score", heat.Rising: "List the items that are accelerating"} {
		register(to, op(list.String(), http.MethodGet, "/"+list.String(), summary),
			func(ctx context.Context, in *boardPageInput) (*answer[heat.Page], error) {
				return answered(boards.Page(ctx, in.Board, list, in.Limit, in.Cursor))
			})
	}
	register(to, op("reviews", http.MethodGet, "/reviews", "List the items whose points are held for review"),
		func(ctx context.Context, in *boardPageInput) (*answer[heat.ReviewPage], error) {
			return answered(boards.Reviews(ctx, in.Board, in.Limit, in.Cursor))
		})
	for verb, summary := range map[string]string{"approve": "Count an item's held points", "reject": "Discard an item's held points"} {
		register(to, op(verb, http.MethodPost, "/reviews/{id}/"+verb, summary),
			func(ctx context.Context, in *boardItemInput) (*answer[heat.Explanation], error) {
				return answered(boards.Decide(ctx, in.Board, in.ID, verb == "approve"))
			})
	}
	a.registerInteractions(to)
}
