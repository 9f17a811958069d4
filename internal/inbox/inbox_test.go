package inbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

func TestTwoHomesAtOnceLoseAndRepeatNothing(t *testing.T) {
	storetest.Each(t, func(t *testing.T, c store.Config) {
		const each = 100
		db := storetest.Open(t, c)
		homes := []*Service{start(t, db, shared), start(t, db, shared)}
		var sending sync.WaitGroup
		for h, s := range homes {
			sending.Go(func() {
				for i := range each {
					// Both send every even one, as a backend that retries elsewhere would.
					id := fmt.Sprint(i, " ", h*(i%2))
					a := answered{err: errCancelled()}
					for a.err != nil && proto.AsError(a.err).RetryAfter > 0 {
						a = <-post(s, proto.Publish{ID: id, Data: []byte(id)})
					}
					if a.err != nil {
						t.Error(a.err)
					}
				}
			})
		}
		sending.Wait()
		for _, s := range homes {
			got, _ := drain(t, s, "")
			ids := map[string]bool{}
			for _, l := range got {
				ids[string(l.Data)] = true
			}
			if len(got) != each*3/2 || len(ids) != len(got) {
				t.Errorf("%d messages, %d of them different; want %d", len(got), len(ids), each*3/2)
			}
		}
	})
}

func TestAHomeThatIsOutOfDateDoesNotWriteBelowTheFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := inMemory(t)
		stale, current := start(t, db, shared), start(t, db, shared)
		time.Sleep(2 * sweepFirst)
		<-post(stale, proto.Publish{})
		second := <-post(current, proto.Publish{})
		request(current, "", proto.InboxRequest{Ack: second.Stamp.N})
		time.Sleep(2 * keepFor)
		drain(t, current, "")
		if synctest.Wait(); messageRows(db) > 0 {
			t.Fatal("the acknowledged rows are still there")
		}
		<-post(stale, proto.Publish{Data: []byte("late")})
		if got, _ := drain(t, current, ""); len(got) != 1 || string(got[0].Data) != "late" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestReplacedMessagesGoFromBehindOneThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := inMemory(t)
		s := start(t, db)
		<-post(s, proto.Publish{Data: []byte("first")})
		for i := range 500 {
			<-post(s, proto.Publish{Key: "k", Data: fmt.Append(nil, i)})
			time.Sleep(time.Minute)
		}
		got, gaps := drain(t, start(t, db), "")
		if rows := messageRows(db); rows > 10 || len(gaps) > 0 || len(got) != 2 || string(got[1].Data) != "499" {
			t.Errorf("%d rows hold %+v and %+v", rows, got, gaps)
		}
	})
}

func TestLimitsOnBytesAndDevices(t *testing.T) {
	db := inMemory(t)
	s := start(t, db, func(c *Config) { c.InboxBytes = 10 })
	<-post(s, proto.Publish{Data: make([]byte, 10)})
	if a := <-post(s, proto.Publish{Data: make([]byte, 1)}); a.err == nil || !strings.Contains(a.err.Error(), "inbox-bytes") {
		t.Errorf("got %+v", a)
	}
	for i := range 2 * maxDevices {
		drain(t, s, fmt.Sprint(i))
	}
	if l := must(load(db, user, &s.cfg.Settings)); len(l.devices) != maxDevices {
		t.Errorf("%d devices are stored", len(l.devices))
	}
}

// slow is a store whose scans can be held.
type slow struct {
	store.Store
	hold sync.RWMutex
}

func (s *slow) Scan(ctx context.Context, t store.Table, r store.Range, from store.Freshness) ([]store.Row, error) {
	s.hold.RLock()
	defer s.hold.RUnlock()
	return s.Store.Scan(ctx, t, r, from)
}

func TestASlowStoreDelaysNoCachedCategoryAndBoundsTheRest(t *testing.T) {
	db := &slow{Store: inMemory(t)}
	s := start(t, db, func(c *Config) { c.Workers = 1 })
	must(s.SetMuted(t.Context(), "bob", "offers", true))
	status := func(category string) proto.Status {
		done := make(chan proto.Status, 1)
		s.Send(&topic.Publication{Publish: proto.Publish{User: "bob", Category: category}}, func(r topic.Receipt, _ error) { done <- r.Status })
		return <-done
	}
	status("offers")
	db.hold.Lock()
	held := []<-chan answered{post(s, proto.Publish{})}
	if a, b := status("offers"), status("orders"); a != proto.Muted || b != proto.Offline {
		t.Errorf("got %v and %v", a, b)
	}
	for len(held[len(held)-1]) == 0 && len(held) < 2*maxJobs {
		held = append(held, post(s, proto.Publish{}))
	}
	db.hold.Unlock()
	if a := <-held[len(held)-1]; a.err == nil || proto.AsError(a.err).Code != proto.CodeOverloaded {
		t.Errorf("send %d got %+v", len(held), a)
	}
}

func TestWithNoStoreErrorsNameTheFlag(t *testing.T) {
	s := start(t, nil)
	_, listing := s.List(t.Context(), user, "", 0, 1)
	_, muting := s.SetMuted(t.Context(), user, "c", true)
	for _, err := range []error{(<-post(s, proto.Publish{})).err, listing, muting, s.Ack(t.Context(), user, "", 1)} {
		if err == nil || !strings.Contains(err.Error(), "--store") {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzStoredMessages(f *testing.F) {
	f.Add(appendEntries(nil, []entry{{position: position{n: 5}, id: "i", key: "k", size: 3}, {position: position{n: 6}, key: "k", category: "c", expires: 9}}))
	f.Fuzz(func(t *testing.T, value []byte) {
		var first, second log
		if first.restore(messagesSort(1), value) {
			if !second.restore(messagesSort(1), appendEntries(nil, first.entries)) || !slices.Equal(first.entries, second.entries) {
				t.Errorf("%+v came back as %+v", first.entries, second.entries)
			}
		}
	})
}
