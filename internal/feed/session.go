package feed

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/buzz/buzz/proto"
)

// ErrNoStore is the answer of a cluster that has no shared store.
func ErrNoStore() error {
	return proto.Errorf(proto.CodeInvalid, "a cluster keeps timelines only in a shared store: start its nodes with --store mongodb://…")
}

// Request answers a session that asks for a page of its own user's timeline.
// data is a Query in JSON, or empty.
func (f *Feed) Request(ctx context.Context, from *proto.Grants, data []byte) ([]byte, error) {
	if from.User == "" {
		return nil, proto.Errorf(proto.CodeForbidden, "a logged-out session has no timeline")
	}
	var q Query
	if len(data) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&q); err != nil {
			return nil, proto.Errorf(proto.CodeInvalid, "the timeline's query: %.200s", err)
		}
	}
	page, err := f.Timeline(ctx, from.User, q)
	if err != nil {
		return nil, err
	}
	return page.JSON(), nil
}
