package inbox

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

// heir is a node that becomes everybody's home while its calls wait for one.
type heir struct {
	*lone
	home atomic.Bool
}

func (h *heir) Owns(string) bool { return h.home.Load() }

func (h *heir) Call(ctx context.Context, name, key string, req []byte) (answer []byte, err error) {
	time.Sleep(time.Second)
	h.home.Store(true)
	answers := make(chan []byte, 1)
	go func() { answers <- must(h.lone.Call(ctx, name, key, req)) }()
	select {
	case answer = <-answers:
		return answer, nil
	case <-ctx.Done():
		return nil, errCancelled()
	}
}

func TestSendsFollowAHomeThatMovesToTheirNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, inMemory(t), shared, func(c *Config) { c.Homes = &heir{lone: c.Homes.(*lone)} })
		first := post(s, proto.Publish{})
		synctest.Wait()
		second := post(s, proto.Publish{})
		if a, b := <-first, <-second; a.err != nil || b.err != nil || a.Stamp.N >= b.Stamp.N {
			t.Errorf("got %+v and %+v", a, b)
		}
	})
}

// meddled is a store whose writes go through a function.
type meddled struct {
	store.Store
	around func(write func() error) error
}

func (m meddled) Write(ctx context.Context, t store.Table, ops []store.Op, d store.Durability) (refused []int, err error) {
	err = m.around(func() (err error) {
		refused, err = m.Store.Write(ctx, t, ops, d)
		return err
	})
	return refused, err
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestSendsThatWaitStayWithinTheirBudget(t *testing.T) {
	const budget, size, users = 4 << 20, 256 << 10, 100
	for _, same := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			gate := make(chan struct{})
			db := meddled{inMemory(t), func(func() error) error { <-gate; return nil }}
			s := start(t, db, func(c *Config) { c.Backlog, c.Workers = budget, users })
			var sending sync.WaitGroup
			var refused atomic.Int32
			data, before := make([]byte, size), liveHeap()
			for i := range users {
				if sending.Add(1); !same {
					data[0]++
				}
				s.Send(&topic.Publication{Publish: proto.Publish{User: fmt.Sprint(i), Flags: proto.Durable, Data: data}}, func(_ topic.Receipt, err error) {
					if err != nil {
						refused.Add(1)
					}
					sending.Done()
				})
				synctest.Wait()
			}
			held := liveHeap() - before
			close(gate)
			sending.Wait()
			if synctest.Wait(); held > 2*budget || same != (refused.Load() == 0) {
				t.Errorf("with the same payload %v: %d bytes were held, and %d sends refused", same, held, refused.Load())
			}
			if l := &s.backlog; l.jobs != 0 || l.bytes != 0 || len(l.payloads) != 0 {
				t.Errorf("the backlog ends as %+v", l)
			}
		})
	}
}

// late makes a store whose writes happen, and are reported as timed out while timingOut is set.
func late(t *testing.T, timingOut *atomic.Bool) store.Store {
	return meddled{inMemory(t), func(write func() error) error {
		if err := write(); err != nil || !timingOut.Load() {
			return err
		}
		return errCancelled()
	}}
}

func TestAMuteThatWasStoredHoldsThoughItTimedOut(t *testing.T) {
	var timingOut atomic.Bool
	s := start(t, late(t, &timingOut))
	<-post(s, proto.Publish{Category: "offers"})
	timingOut.Store(true)
	if _, err := s.SetMuted(t.Context(), user, "offers", true); err == nil {
		t.Error("the error was lost")
	}
	if a := <-post(s, proto.Publish{Category: "offers"}); a.Status != proto.Muted {
		t.Errorf("got %+v", a)
	}
}

func TestAFailureOfTheStoreLeavesAnAlarm(t *testing.T) {
	heard := make(chan struct{}, 1)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { heard <- struct{}{} }))
	defer server.Close()
	hooks := must(webhook.New(webhook.Settings{
		WebhookURL: server.URL, WebhookSecret: strings.Repeat("abcd", 8), WebhookUnacknowledged: time.Minute, WebhookQueue: 1,
	}, slog.New(slog.DiscardHandler)))
	defer hooks.Close()
	synctest.Test(t, func(t *testing.T) {
		var timingOut atomic.Bool
		s := start(t, late(t, &timingOut), func(c *Config) { c.Hooks = hooks })
		time.Sleep(2 * sweepFirst)
		timingOut.Store(true)
		<-post(s, proto.Publish{})
		timingOut.Store(false)
		time.Sleep(2 * time.Minute)
		if l := must(load(s.cfg.Store, user, &s.cfg.Settings)); l.announced != 1 {
			t.Fatal("the message was not reported")
		}
	})
	if !t.Failed() {
		<-heard
	}
}
