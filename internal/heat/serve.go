package heat

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/buzz/buzz/proto"
)

// Serve answers a call at a board's home.
func (s *Service) Serve(ctx context.Context, _ string, req []byte) ([]byte, error) {
	if len(req) == 0 || s.cfg.Store == nil {
		return nil, proto.Errorf(proto.CodeUnavailable, "the board's home has no --store, or got an empty call")
	}
	o := op(req[0])
	if o == opInteract {
		return s.serveBatch(ctx, req[1:])
	}
	var r request
	if err := json.Unmarshal(req[1:], &r); err != nil {
		return nil, err
	}
	if o == opRelease {
		s.release(ctx, r.Board, r.Writer)
		return nil, nil
	}
	h, err := s.home(ctx, r.Board, o == opPut)
	if err != nil {
		return nil, err
	}
	var (
		board  *Board
		result any
	)
	apply := func(b *Board, now time.Time) (err error) {
		board = b
		result, err = r.apply(o, b, now)
		return err
	}
	switch {
	case h == nil: // reading a board that is not there must not make it
		err = apply(NewBoard(s.cfg.Rules), time.Now())
	case o == opPut:
		err = h.grow(apply)
	default:
		if err = h.with(apply); err == nil && (o == opRemove || o == opDecide) {
			err = h.save(context.WithoutCancel(ctx), board)
		}
	}
	if errors.Is(err, errFenced) {
		h.stop()
		err = errMoving
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

func (r *request) apply(o op, b *Board, now time.Time) (any, error) {
	switch o {
	case opPage:
		return b.Page(r.List, r.Limit, r.Cursor, now)
	case opReviews:
		return b.Reviews(r.Limit, r.Cursor)
	case opRemove:
		b.Remove(r.Item)
		return nil, nil
	case opPut:
		b.Put(r.Item, r.About, now)
	case opDecide:
		if err := b.Decide(r.Item, r.Approve, now); err != nil {
			return nil, err
		}
	case opExplain:
	default:
		return nil, proto.Errorf(proto.CodeNotFound, "the board's home runs a version of buzz without this call")
	}
	return b.Explain(r.Item, now)
}

func (s *Service) serveBatch(ctx context.Context, req []byte) ([]byte, error) {
	name, batch, err := s.decodeBatch(req)
	if err != nil || len(batch) == 0 {
		return nil, err
	}
	h, err := s.home(ctx, name, true)
	if err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, 0, len(batch))
	err = h.grow(func(b *Board, now time.Time) (err error) {
		outcomes, err = b.Interact(batch, now, outcomes)
		return err
	})
	answer := make([]byte, len(outcomes))
	for i, o := range outcomes {
		answer[i] = byte(o)
	}
	return answer, err
}
