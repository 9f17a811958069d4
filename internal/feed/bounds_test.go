package feed

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store"
)

func TestABlockedAuthorsPostsAreNotRead(t *testing.T) {
	r := newRig(t, inMemory(t), Hybrid)
	r.follow("reader", "friend", "troll")
	id := r.post("friend")
	r.postAll(slices.Repeat([]string{"troll"}, 500)...)
	r.ok(r.SetBlock(t.Context(), "reader", "troll", true))
	r.restart()
	r.spy.keysRead.Store(0)
	r.same("home", r.home("reader", Query{}), []ID{id})
	if n := r.spy.keysRead.Load(); n > 10 {
		t.Errorf("a page of one post read %d rows", n)
	}
}

func TestAPageEndsAfterManyHiddenPosts(t *testing.T) {
	r := newRig(t, inMemory(t), Pull)
	r.follow("reader", "mailer")
	old := r.post("mailer")
	hidden := &change{kind: posted, Post: Post{Author: "mailer", Data: []byte("1"), Visibility: Listed, To: []string{"other"}}}
	must(r.submit(t.Context(), slices.Repeat([]*change{hidden}, maxHidden+500)...))
	fresh := r.post("mailer")
	first := r.page("reader", Query{})
	r.same("first page", idsIn(first), []ID{fresh})
	r.same("the rest", r.home("reader", Query{Cursor: first.Next}), []ID{old})
}

// A delete repeats its post's lists, so enough of them would not fit in one row of the store.
func TestRetentionTrimsPostsThatNameManyUsers(t *testing.T) {
	r := newRig(t, inMemory(t), Pull, func(c *Config) { c.FeedKeep = 1 })
	p := Post{Author: "mailer", Data: []byte("1"), To: names(strings.Repeat("u", 250), maxNamed)}
	var last Receipt
	for range 12 {
		last = must(r.Post(t.Context(), p, ""))
	}
	r.ok(r.trim(t.Context(), "mailer"))
	r.same("home", r.home("mailer", Query{}), []ID{last.ID})
	r.ok(store.Each(t.Context(), r.db, store.FeedJournal, store.Page{Limit: 100}, store.Latest, func(row store.Row) error {
		if len(row.Body) > recordBytes+300_000 {
			t.Errorf("a record has %d bytes", len(row.Body))
		}
		return nil
	}))
}

func TestLivePostsThatFallBehindAreReportedLost(t *testing.T) {
	r := newRig(t, inMemory(t), Hybrid)
	var skew atomic.Int64
	r.now = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
	ear, busy := r.watch("ann", ""), make(chan struct{})
	r.live.tasks.add(func() { <-busy })
	r.post("ann")
	skew.Store(int64(maxLiveLag + time.Second))
	close(busy)
	if r.drain(); ear.lost == nil || len(ear.events) > 0 {
		t.Errorf("the listener got %v, and the error %v", ear.events, ear.lost)
	}
	ear = r.watch("ann", "")
	r.post("ann")
	if r.drain(); ear.lost != nil || len(ear.events) != 1 {
		t.Errorf("a new listener got %v, and the error %v", ear.events, ear.lost)
	}
}
