package feed

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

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
		if err := DecodeJSON(data, &q); err != nil {
			return nil, proto.Errorf(proto.CodeInvalid, "the timeline's query: %.200s", err)
		}
	}
	page, err := f.Timeline(ctx, from.User, q)
	if err != nil {
		return nil, err
	}
	return page.JSON(), nil
}

// DecodeJSON reads an object into a struct, with errors that name fields and not Go's types.
func DecodeJSON(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s can't be a JSON %s", cmp.Or(e.Field, "it"), e.Value)
	}
	return err
}
