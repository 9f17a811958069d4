package feed

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

// activate gives users timelines in the store.
func (r *rig) activate(users ...string) {
	for _, user := range users {
		for range heavyReads {
			r.page(user, Query{})
		}
	}
	r.settle()
}

// cases each get users of their own, named after them.
var cases = map[string]func(r *rig, reader, author string){
	"25 posts in one instant page as 25": func(r *rig, reader, author string) {
		r.follow(reader, author)
		instant := time.Now()
		r.now = func() time.Time { return instant }
		var ids []ID
		for range 25 {
			ids = slices.Insert(ids, 0, r.post(author))
		}
		r.same("home", r.home(reader, Query{}), ids)
	},
	"deleting 15 of the newest 20 of 60 leaves 45": func(r *rig, reader, author string) {
		r.follow(reader, author)
		r.activate(reader)
		ids := r.postAll(slices.Repeat([]string{author}, 60)...)
		r.settle()
		r.same("home", r.home(reader, Query{}), ids)
		for _, id := range ids[2:17] {
			r.ok(r.Delete(r.t.Context(), id))
		}
		r.same("home", r.home(reader, Query{}), slices.Delete(ids, 2, 17))
	},
	"a follow shows older posts": func(r *rig, reader, author string) {
		ids := r.postAll(author, author)
		r.follow(reader, "quiet")
		r.activate(reader)
		r.follow(reader, author)
		r.same("home", r.home(reader, Query{}), ids)
	},
	"an unfollow or a block beats queued fan-out": func(r *rig, reader, author string) {
		r.follow(reader, author, author+"2")
		r.activate(reader)
		r.postAll(author, author+"2")
		r.ok(r.SetFollow(r.t.Context(), "", reader, author, false))
		r.ok(r.SetBlock(r.t.Context(), author+"2", reader, true))
		r.same("before fan-out", r.home(reader, Query{}), nil)
		r.settle()
		r.restart()
		r.same("after fan-out", r.home(reader, Query{}), nil)
	},
	"authors see their own post at once": func(r *rig, reader, author string) {
		r.follow(author, reader)
		r.activate(author)
		id := r.post(author)
		r.same("home", r.home(author, Query{}), []ID{id})
	},
	"crossing the threshold loses nothing": func(r *rig, reader, author string) {
		var ids []ID
		for _, fan := range append([]string{reader}, names(reader, 5)...) {
			r.follow(fan, author)
			r.activate(fan)
			ids = slices.Insert(ids, 0, r.post(author))
			r.settle()
		}
		r.restart()
		r.same("home", r.home(reader, Query{}), ids)
		if famous := r.known.isCelebrity(author); famous != (r.cfg.FeedMode == Hybrid) {
			r.t.Errorf("the author is a celebrity: %v", famous)
		}
	},
	"mentions by a followed author come once": func(r *rig, reader, author string) {
		r.follow(reader, author)
		c := &change{kind: posted, Post: Post{Author: author, Data: []byte("1"), Visibility: Everyone, Mentions: []string{reader}}}
		must(r.submit(r.t.Context(), slices.Repeat([]*change{c}, 150)...))
		r.restart()
		if got := len(r.home(reader, Query{Limit: 100})); got != 150 {
			r.t.Errorf("the timeline has %d posts", got)
		}
	},
}

func TestCases(t *testing.T) {
	storetest.Each(t, func(t *testing.T, c store.Config) {
		db := storetest.Open(t, c)
		for _, mode := range modes {
			for name, run := range cases {
				t.Run(fmt.Sprint(mode, "/", name), func(t *testing.T) {
					r := newRig(t, db, mode, func(cfg *Config) { cfg.Shared = c.Store != "" })
					run(r, fmt.Sprint("reader ", mode, name), fmt.Sprint("author ", mode, name))
				})
			}
		}
	})
}

func TestAPageReadsFewOutboxesAndACachedOneNone(t *testing.T) {
	r, authors := newRig(t, inMemory(t), Pull), names("a", 130)
	r.follow("reader", authors...)
	ids := r.postAll(slices.Repeat(authors, 3)...)
	r.restart()
	r.same("first page", idsIn(r.page("reader", Query{})), ids[:10])
	if n := r.spy.boxesRead.Load(); n == 0 || n > 10 {
		t.Errorf("a page of 10 read %d outboxes", n)
	}
	r.same("home", r.home("reader", Query{}), ids)
	ids = slices.Insert(ids, 0, r.post("a7"))
	r.spy.calls.Store(0)
	r.same("page 10", idsIn(r.page("reader", Query{Cursor: ids[89].String()})), ids[90:100])
	if n := r.spy.calls.Load(); n != 0 {
		t.Errorf("a cached page made %d calls to the store", n)
	}

	r.activate("reader")
	ids = append(r.postAll(authors...), ids...)
	r.restart()
	r.spy.boxesRead.Store(0)
	r.same("first page, with saved pages far behind", idsIn(r.page("reader", Query{})), ids[:10])
	if n := r.spy.boxesRead.Load(); n > 10 {
		t.Errorf("that page read %d outboxes", n)
	}
	r.same("home again", r.home("reader", Query{}), ids)
}

func (r *rig) rowsIn(t store.Table) (n int) {
	r.ok(store.Each(r.t.Context(), r.db, t, store.Page{Limit: 1000}, store.Latest, func(store.Row) error { n++; return nil }))
	return n
}

func TestOnlyActiveUsersArePushedToAndIdleOnesExpire(t *testing.T) {
	r := newRig(t, inMemory(t), Push)
	r.follow("active", "author")
	r.follow("absent", "author")
	r.follow("lapsed", "author")
	r.now = func() time.Time { return time.Now().Add(-121 * time.Hour) }
	r.activate("lapsed")
	r.now = time.Now
	r.activate("active")
	ids := r.postAll("author", "author")
	r.restart() // fan-out resumes from the store
	r.settle()
	if n := r.rowsIn(store.Timelines); n != 3 {
		t.Fatalf("there are %d rows, not one follower and two ids", n)
	}
	for _, user := range []string{"active", "absent", "lapsed"} {
		r.same(user, r.home(user, Query{}), ids)
	}
	r.settle()
	r.post("author")
	r.settle()
	if n, read := r.rowsIn(store.Timelines), r.spy.pushedRead.Load(); n != 3+5 || read != 2 {
		t.Fatalf("after the others returned there are %d rows, and %d had been read", n, read)
	}
}

func TestAWriterThatDiesHalfwayLeavesAllOrNothing(t *testing.T) {
	for step := range int64(3) {
		db := inMemory(t)
		dying, other := newRig(t, db, Hybrid, shared), newRig(t, db, Hybrid, shared)
		other.follow("reader", "author")
		ear := other.watch("reader", "")
		p := Post{Author: "author", Data: []byte("1"), Mentions: []string{"stranger"}}
		dying.spy.writesLeft.Store(step + 1)
		if _, err := dying.Post(t.Context(), p, "key"); err == nil {
			t.Fatal("the post did not fail")
		}
		other.same("while it is not applied", other.home("reader", Query{}), nil)
		other.ok(other.recover(t.Context()))
		stored := len(other.home("stranger", Query{})) == 1
		again := must(other.Post(t.Context(), p, "key"))
		if stored != (step > 0) || again.Duplicate != stored {
			t.Errorf("after write %d failed: stored is %v, and the repeat gave %+v", step+1, stored, again)
		}
		other.same("reader", other.home("reader", Query{}), []ID{again.ID})
		dying.same("stranger", dying.home("stranger", Query{}), []ID{again.ID})
		if other.drain(); len(ear.events) != 1 {
			t.Errorf("the listener got %v", ear.events)
		}
	}
}

func TestALateWriterUndoesNothing(t *testing.T) {
	r, ctx := newRig(t, inMemory(t), Hybrid, shared), t.Context()
	r.follow("reader", "left", "kept")
	r.ok(r.SetBlock(ctx, "reader", "kept", true))
	ids := r.postAll("left", "kept", "kept")
	early := must(r.db.Scan(ctx, store.FeedJournal, store.Range{Parts: []string{journalPart}, To: "\xff", Limit: 10}, store.Latest))
	r.ok(r.SetFollow(ctx, "", "reader", "left", false))
	r.ok(r.SetBlock(ctx, "reader", "kept", false))
	r.ok(r.Delete(ctx, ids[0]))
	for _, row := range early {
		p := newPlan(r.Feed, position{})
		r.ok(p.redo(ctx, must(decodeRecord(&row))))
		r.ok(r.apply(ctx, p))
	}
	r.restart()
	r.same("home", r.home("reader", Query{}), ids[1:2])
}

func TestPollingForNewerPostsMissesNoneWhileNodesRace(t *testing.T) {
	storetest.Each(t, func(t *testing.T, c store.Config) {
		db, authors := storetest.Open(t, c), names("a", 6)
		nodes := []*rig{newRig(t, db, Hybrid, shared), newRig(t, db, Hybrid, shared), newRig(t, db, Hybrid, shared, smallCaches)}
		nodes[0].follow("reader", authors...)
		answered := make(chan ID)
		var writers sync.WaitGroup
		for i, author := range authors {
			writers.Go(func() {
				for n := 0; n < 10 && t.Context().Err() == nil; {
					if receipt, err := nodes[i%2].Post(t.Context(), Post{Author: author, Data: []byte("1")}, fmt.Sprint(n)); err == nil {
						answered <- receipt.ID
						n++
					}
				}
			})
		}
		var got, want []ID
		for range 60 {
			q, id := Query{}, <-answered
			if want = append(want, id); len(got) > 0 {
				q.NewerThan = got[0].String()
			}
			if got = append(nodes[2].home("reader", q), got...); !slices.Contains(got, id) {
				t.Errorf("post %s has been answered, and is missing", id)
			}
		}
		writers.Wait()
		nodes[2].same("all that was polled", got, newest(want, 60))
	})
}

func TestANodeThatFellBehindTheJournalStartsAfresh(t *testing.T) {
	db := inMemory(t)
	busy, behind := newRig(t, db, Hybrid, shared), newRig(t, db, Hybrid, shared)
	busy.follow("reader", "author")
	gone := busy.post("author")
	behind.same("at first", behind.home("reader", Query{}), []ID{gone})
	ear := behind.watch("reader", "")
	busy.ok(busy.Delete(t.Context(), gone))
	id := busy.post("author")
	busy.settle()
	busy.ok(busy.trimJournal(t.Context()))
	young := busy.rowsIn(store.FeedJournal)
	busy.now = func() time.Time { return time.Now().Add(journalLife + time.Second) }
	busy.ok(busy.trimJournal(t.Context()))
	if old := busy.rowsIn(store.FeedJournal); young != 4+2 || old != 2 {
		t.Fatalf("with its two marks, the journal had %d rows and then %d", young, old)
	}
	behind.same("afterwards", behind.home("reader", Query{}), []ID{id})
	if behind.drain(); ear.lost == nil {
		t.Error("the listener was not told that it missed posts")
	}
}

func TestRetention(t *testing.T) {
	storetest.Each(t, func(t *testing.T, c store.Config) {
		r := newRig(t, storetest.Open(t, c), Hybrid)
		r.follow("reader", "prolific", "modest", "earlier")
		earlier := r.postAll(slices.Repeat([]string{"earlier"}, 5)...)
		r.settle()
		r.cfg.FeedKeep = 3
		prolific, modest := r.postAll(slices.Repeat([]string{"prolific"}, 8)...), r.postAll("modest", "modest")
		r.settle()
		ear, tomorrow := r.watch("reader", ""), time.Now().Truncate(24*time.Hour).Add(24*time.Hour)
		retainAt := func(hour int) []ID {
			r.now = func() time.Time { return tomorrow.Add(time.Duration(hour) * time.Hour) }
			r.ok(r.retain(t.Context()))
			return r.home("reader", Query{})
		}
		r.same("outside the quiet hours", retainAt(5), slices.Concat(modest, prolific, earlier))
		r.same("within them", retainAt(2), slices.Concat(modest, prolific[:3], earlier))
		scans := r.spy.staleScans.Load()
		retainAt(3)
		if r.drain(); scans == 0 || r.spy.staleScans.Load() != scans || len(ear.events) > 0 {
			t.Errorf("secondaries were read %d times, then %d, and the listener got %v", scans, r.spy.staleScans.Load(), ear.events)
		}
	})
	night := must(parseQuietHours("23:30-1:00"))
	for hour, want := range map[int]bool{23: true, 0: true, 1: false, 22: false} {
		if night.include(time.Date(2030, 1, 1, hour, 45, 0, 0, time.UTC)) != want {
			t.Errorf("%d:45 is within %v: %v", hour, night, !want)
		}
	}
}

func TestLargePostsEndAPageEarly(t *testing.T) {
	r := newRig(t, inMemory(t), Hybrid)
	for range 20 {
		must(r.Post(t.Context(), Post{Author: "a", Data: bytes.Repeat([]byte("1"), 65536)}, ""))
	}
	if first, all := len(r.page("a", Query{Limit: 20}).Posts), len(r.home("a", Query{Limit: 20})); first != 16 || all != 20 {
		t.Errorf("the first page has %d posts, and all have %d", first, all)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	r, ctx := newRig(t, inMemory(t), Hybrid, func(c *Config) { c.MaxFollowing = 2 }), t.Context()
	r.follow("full", "a", "b", "b")
	post := func(p Post) error {
		if p.Data == nil {
			p.Data = []byte("1")
		}
		_, err := r.Post(ctx, p, "")
		return err
	}
	read := func(q Query) error { _, err := r.Timeline(ctx, "a", q); return err }
	for want, err := range map[string]error{
		"id is empty":    post(Post{}),
		"any JSON value": post(Post{Author: "a", Data: []byte("{")}),
		"max-payload":    post(Post{Author: "a", Data: make([]byte, 65537)}),
		"not everyone":   post(Post{Author: "a", Visibility: "friends"}),
		"to goes only":   post(Post{Author: "a", Visibility: Everyone, To: []string{"b"}}),
		"not in to":      post(Post{Author: "a", To: []string{"b"}, Mentions: []string{"c"}}),
		"1000 users":     post(Post{Author: "a", Mentions: names("u", 1001)}),
		"not UTF-8":      post(Post{Author: mentionsOf("a")}),
		"themselves":     r.SetBlock(ctx, "a", "a", true),
		"max-following":  r.SetFollow(ctx, "games", "full", "c", true),
		"limit is 101":   read(Query{Limit: 101}),
		"cursor":         read(Query{Cursor: "12"}),
		"post's id":      read(Query{NewerThan: "x"}),
		"letters":        read(Query{Graph: "a.b"}),
	} {
		if err == nil || !strings.Contains(proto.AsError(err).Message, want) {
			t.Errorf("want an error about %q, got %v", want, err)
		}
	}
}
