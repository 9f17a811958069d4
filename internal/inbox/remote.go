package inbox

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// The names of the calls between nodes.
const (
	sendCall   = "inbox.send"
	queryCall  = "inbox.query"
	forgetCall = "inbox.forget-mutes"
)

const forwardTimeout = 10 * time.Second

// Handler answers another node's call.
type Handler = func(ctx context.Context, key string, req []byte) ([]byte, error)

// Handlers are what every node must answer, by name.
func (s *Service) Handlers() map[string]Handler {
	return map[string]Handler{
		sendCall:  atHome(s, s.receive),
		queryCall: atHome(s, s.answer),
		forgetCall: func(_ context.Context, _ string, user []byte) ([]byte, error) {
			s.mutes.Invalidate(string(user))
			return nil, nil
		},
	}
}

func atHome[Q, A any](s *Service, answer func(context.Context, string, Q) (A, error)) Handler {
	return func(ctx context.Context, key string, req []byte) ([]byte, error) {
		if s.cfg.Store == nil {
			return nil, errNoStore()
		}
		var q Q
		if err := json.Unmarshal(req, &q); err != nil {
			return nil, err
		}
		user, _ := proto.TopicUser(key)
		a, err := answer(ctx, user, q)
		if err != nil {
			return nil, err
		}
		return json.Marshal(a)
	}
}

func callHome[A any](ctx context.Context, s *Service, name, user string, q any) (a A, err error) {
	data, err := json.Marshal(q)
	if err == nil {
		data, err = s.cfg.Homes.Call(ctx, name, proto.UserTopic(user), data)
	}
	if err == nil {
		err = json.Unmarshal(data, &a)
	}
	return a, err
}

// forward passes sends to the user's home. The next batch waits, which keeps the order.
// The home's jobs don't: it may move here meanwhile, or be waiting for this node in turn.
func (b *box) forward(sends []*send) {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		b.passOn(sends)
	}()
	for {
		for batch := b.nextForHome(nil); batch != nil; batch = b.nextForHome(batch) {
			b.work(batch)
		}
		select {
		case <-answered:
			return
		case <-b.called:
		}
	}
}

func (b *box) passOn(sends []*send) {
	defer b.forwarding.take(sends)()
	ctx, cancel := context.WithTimeout(context.Background(), forwardTimeout)
	defer cancel()
	outcomes, err := callHome[[]outcome](ctx, b.Service, sendCall, b.user, sends)
	if err == nil && len(outcomes) != len(sends) {
		err = proto.Errorf(proto.CodeInternal, "the user's home answered %d of %d sends", len(outcomes), len(sends))
	}
	if err != nil {
		fail(sends, err)
		return
	}
	for i, o := range outcomes {
		o.answer(sends[i])
	}
}

func (s *Service) receive(_ context.Context, user string, sends []*send) ([]outcome, error) {
	var pending sync.WaitGroup
	outcomes := make([]outcome, len(sends))
	for i, m := range sends {
		pending.Add(1)
		m.arrived, m.done = true, func(r topic.Receipt, err error) {
			if outcomes[i].Receipt = r; err != nil {
				outcomes[i].Err = proto.AsError(err)
			}
			pending.Done()
		}
		if err := s.enqueue(user, job{send: m}); err != nil {
			m.done(topic.Receipt{}, err)
		}
	}
	pending.Wait()
	return outcomes, nil
}
