package heat

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/buzz/buzz/proto"
)

// CallName is the name under which every node must have Service.Serve.
const CallName = "heat"

// A call to a board that is changing homes is tried this often, and this many times.
const (
	movingPause = 50 * time.Millisecond
	movingTries = 100
)

// errMoving means that nothing was done.
var errMoving = proto.Errorf(proto.CodeUnavailable, "the board is moving to another node").After(tick)

// An op is the first byte of a call. A batch follows opInteract, and a request in JSON the others.
type op byte

const (
	opInteract op = iota
	opPut
	opRemove
	opExplain
	opPage
	opReviews
	opDecide
	opRelease
)

type request struct {
	Board, Item, Cursor, Writer string

	About   Item
	List    List
	Limit   int
	Approve bool
}

func encodeRequest(o op, r request) []byte {
	body, _ := json.Marshal(r) // Put keeps its time within JSON's years
	return append([]byte{byte(o)}, body...)
}

// CheckID says why s can't name an item, a user or a device.
func CheckID(what, s string) error {
	if s == "" {
		return proto.Errorf(proto.CodeInvalid, "the %s is empty", what)
	}
	return proto.CheckName(what, s)
}

func (s *Service) call(ctx context.Context, board string, req []byte) ([]byte, error) {
	if s.cfg.Store == nil {
		return nil, proto.Errorf(proto.CodeInvalid, "a cluster keeps boards only in a shared store: start its nodes with --store mongodb://…")
	}
	if len(board) > MaxBoardName {
		return nil, proto.Errorf(proto.CodeTooLarge, "the board's name is %d bytes; the limit is %d", len(board), MaxBoardName)
	}
	if err := CheckID("board's name", board); err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		answer, err := s.cfg.Homes.Call(ctx, CallName, homeKey(board), req)
		if e, ok := errors.AsType[*proto.Error](err); !ok || e.Message != errMoving.Message || try == movingTries {
			return answer, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(movingPause):
		}
	}
}

func ask[T any](ctx context.Context, s *Service, o op, r request) (result T, err error) {
	if o != opPage && o != opReviews {
		if err := CheckID("item's id", r.Item); err != nil {
			return result, err
		}
	}
	answer, err := s.call(ctx, r.Board, encodeRequest(o, r))
	if err == nil {
		err = json.Unmarshal(answer, &result)
	}
	return result, err
}

// Interact applies a batch of checked interactions, all or none, and says what became of each.
func (s *Service) Interact(ctx context.Context, board string, batch []Interaction) ([]Outcome, error) {
	w := append(make(writer, 0, 64*len(batch)+128), byte(opInteract))
	w.text(board)
	w.numbers(uint64(len(batch)))
	for i := range batch {
		in := &batch[i]
		w.text(in.Item)
		w.text(in.Kind)
		w.hash(uint64(in.User))
		w.hash(uint64(in.Device))
		w.numbers(uint64(in.Time), uint64(in.UserSince), bit(in.Undo))
	}
	answer, err := s.call(ctx, board, w)
	outcomes := make([]Outcome, len(answer))
	for i, o := range answer {
		outcomes[i] = Outcome(o)
	}
	return outcomes, err
}

func (s *Service) decodeBatch(req []byte) (board string, batch []Interaction, err error) {
	r := &reader{rest: req}
	all := string(req) // one allocation for every item's id
	board = r.text()
	batch = make([]Interaction, r.count())
	for i := range batch {
		in := &batch[i]
		size := len(r.bytes())
		end := len(all) - len(r.rest)
		in.Item = all[end-size : end]
		if in.Kind, err = s.cfg.Rules.Kind(r.bytes()); err != nil {
			return "", nil, err
		}
		in.User, in.Device = ID(r.hash()), ID(r.hash())
		in.Time, in.UserSince, in.Undo = int64(r.number()), int64(r.number()), r.number() != 0
	}
	return board, batch, r.err
}

// Put lists an item, or changes it.
func (s *Service) Put(ctx context.Context, board, id string, about Item) (Explanation, error) {
	if err := errors.Join(CheckTime("published_at", about.PublishedAt), proto.CheckName("type", about.Type)); err != nil {
		return Explanation{}, err
	}
	about.PublishedAt = about.PublishedAt.UTC()
	if latest := time.Now().AddDate(1, 0, 0); about.PublishedAt.After(latest) {
		about.PublishedAt = latest
	}
	return ask[Explanation](ctx, s, opPut, request{Board: board, Item: id, About: about})
}

// Remove forgets an item, if it is there, and returns once that is saved.
func (s *Service) Remove(ctx context.Context, board, id string) error {
	_, err := ask[any](ctx, s, opRemove, request{Board: board, Item: id})
	return err
}

// Explain works out an item's score.
func (s *Service) Explain(ctx context.Context, board, id string) (Explanation, error) {
	return ask[Explanation](ctx, s, opExplain, request{Board: board, Item: id})
}

// Page reads a list. limit must be positive.
func (s *Service) Page(ctx context.Context, board string, l List, limit int, cursor string) (Page, error) {
	return ask[Page](ctx, s, opPage, request{Board: board, List: l, Limit: limit, Cursor: cursor})
}

// Reviews reads the review queue. limit must be positive.
func (s *Service) Reviews(ctx context.Context, board string, limit int, cursor string) (ReviewPage, error) {
	return ask[ReviewPage](ctx, s, opReviews, request{Board: board, Limit: limit, Cursor: cursor})
}

// Decide approves or rejects an item's held points, and returns once that is saved.
func (s *Service) Decide(ctx context.Context, board, id string, approve bool) (Explanation, error) {
	return ask[Explanation](ctx, s, opDecide, request{Board: board, Item: id, Approve: approve})
}
