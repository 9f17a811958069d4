package feed

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
)

// gated holds up the first Get from the feeds table until it is opened.
type gated struct {
	store.Store
	gets atomic.Int64
	open chan struct{}
}

func (g *gated) Get(ctx context.Context, t store.Table, keys []store.Key, from store.Freshness) ([]*store.Row, error) {
	if t == store.Feeds && g.gets.Add(1) == 1 {
		<-g.open
	}
	return g.Store.Get(ctx, t, keys, from)
}

func TestReadersShareAQueryAndEachGetsItsOwnRows(t *testing.T) {
	storetest.Each(t, func(t *testing.T, c store.Config) {
		db, users := &gated{Store: storetest.Open(t, c), open: make(chan struct{})}, names("u", 8)
		ids := newRig(t, db.Store, Pull, shared).postAll(users...)
		r := newRig(t, db, Pull, shared)
		var readers sync.WaitGroup
		read := func(i int) {
			readers.Go(func() {
				page, err := r.Timeline(t.Context(), users[i], Query{})
				if err != nil || len(page.Posts) != 1 || page.Posts[0].ID != ids[len(ids)-1-i] {
					t.Errorf("%s has %v, %v", users[i], idsIn(page), err)
				}
			})
		}
		for read(0); db.gets.Load() == 0 && !t.Failed(); {
			time.Sleep(time.Millisecond)
		}
		for i := range users { // the first reads twice, and its rows are wanted twice
			read(i)
		}
		for read(0); r.accountReads.len() < len(users)+1 && !t.Failed(); {
			time.Sleep(time.Millisecond)
		}
		close(db.open)
		readers.Wait()
		if gets, most := db.gets.Load(), int64(2+len(users)+2); gets > most {
			t.Errorf("%d queries, not two for accounts and at most one a reader for posts", gets)
		}
	})
}
