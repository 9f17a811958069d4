package edge

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// maxUnsentPulls is how many bytes may wait on the low lane when a pull is answered.
const maxUnsentPulls = 16 * pageBytes

// pull answers a request with lane frames. They go on the low lane, paced and
// against credit, so that a backlog stands in the way of no live event.
func (r *reader) pull(f *proto.Request, grants *proto.Grants, method Method) error {
	s := r.s
	if s.user == nil {
		return proto.Errorf(proto.CodeForbidden, "a logged-out session can't call %q", f.Method)
	}
	if !r.pulling.CompareAndSwap(false, true) {
		return errPulling()
	}
	data := slices.Clone(f.Data)
	r.call(f.Seq, func(ctx context.Context) (func(), error) {
		defer r.pulling.Store(false)
		frames, err := method(ctx, grants, data)
		return func() { s.queuePulled(f.Seq, f.Method, frames) }, err
	})
	return nil
}

func errPulling() error {
	return proto.Errorf(proto.CodeRateLimited, "earlier pages have yet to be taken").After(100 * time.Millisecond)
}

func (s *session) queuePulled(seq uint64, method string, frames []byte) {
	if s.closing() {
		return
	}
	if len(frames) > 0 && s.queue.Pulled(proto.Low) > maxUnsentPulls {
		s.refuse(seq, errPulling())
		return
	}
	// A topic of their own keeps the frames apart from the user's live events,
	// and their stamp holds no checkpoint back.
	m := proto.Message{Stamp: proto.Stamp{N: math.MaxUint64}, Topic: "$" + method, Priority: proto.Low}
	for {
		_, size, _ := codec.Split(frames, proto.MaxServerFrame)
		if size == 0 {
			break
		}
		one := m
		one.Frame, frames = frames[:size], frames[size:]
		s.queue.PushPulled(proto.UserSub, &one)
		s.announceWork(proto.Low)
	}
	s.control(&proto.Reply{Seq: seq})
}
