package heat

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// town is a board with history: 400 regulars, and ten stories of up to 300 likes from the last hours.
func town() *Board {
	b := NewBoard(rules())
	for d := range 3 {
		b.do(noon.AddDate(0, 0, d-4), likes(fmt.Sprint("old", d), "regular", 0, 400)...)
	}
	for i := range 10 {
		id, born := fmt.Sprint("story", i), noon.Add(-time.Duration(2+i)*time.Hour)
		b.Put(id, Item{PublishedAt: born}, noon)
		batch := likes(id, "regular", 0, 300-10*i)
		for j := range batch {
			batch[j].Time = born.UnixMilli() + int64(j)*20_000
		}
		b.do(noon, batch...)
	}
	return b
}

// surge sends 20,000 likes in ten minutes, and looks at the top after each second.
func surge(b *Board, audience int64, who func(n int) Interaction) (secondsOnTop int) {
	b.Put("surge", Item{PublishedAt: noon, Audience: audience}, noon)
	for second := range 600 {
		now := noon.Add(time.Duration(second) * time.Second)
		for n := second * 20_000 / 600; n < (second+1)*20_000/600; n++ {
			b.do(now, who(n))
		}
		if b.Best(Top, 1, now)[0].ID == "surge" {
			secondsOnTop++
		}
	}
	return secondsOnTop
}

var afterSurge = noon.Add(10 * time.Minute)

func bot(n int) Interaction { return like("surge", fmt.Sprint("bot", n)) }

func TestScriptedSurgesNeverReachTheTop(t *testing.T) {
	for name, c := range map[string]struct {
		audience int64
		who      func(int) Interaction
		points   float64
		held     int64
	}{
		"a few devices":                  {0, func(n int) Interaction { return act(Like, "surge", fmt.Sprint("bot", n), fmt.Sprint(n%5)) }, 5, 0},
		"fresh accounts":                 {0, bot, 0, 20_000},
		"fresh accounts, a large author": {5_000_000, bot, 0, 20_000},
	} {
		b := town()
		onTop := surge(b, c.audience, c.who)
		if e := b.explain("surge", afterSurge); onTop > 0 || e.Points != c.points || e.Discounted.Held != c.held {
			t.Errorf("%s: %d seconds on top, and then %+v", name, onTop, e)
		}
	}
}

// village is a board that is a minute old at noon, and knows no accounts. It has one story.
func village() *Board {
	b, opened := NewBoard(rules()), noon.Add(-time.Minute)
	b.Put("story", Item{PublishedAt: noon.Add(-2 * time.Hour)}, opened)
	b.do(opened, likes("story", "u", 0, 300)...)
	return b
}

func TestASurgeNeverLeadsANewBoard(t *testing.T) {
	b := village()
	if onTop, e := surge(b, 0, bot), b.explain("surge", afterSurge); onTop > 0 || e.Discounted.Held != 20_000 {
		t.Errorf("%d seconds on top, and then %+v", onTop, e)
	}

	// A backend may send it in batches, and it may cross a sample's boundary before it is held.
	b, began := reload(rules(), noon, village().Chunk()), noon.Add(5*time.Minute-7*time.Second)
	b.Put("surge", Item{PublishedAt: noon}, began)
	for second := range 30 {
		now := began.Add(time.Duration(second) * time.Second)
		if second%6 == 0 {
			b.do(now, likes("surge", "bot", second*200, 200)...)
		}
		if top, rising := b.Best(Top, 1, now), b.Best(Rising, 1, now); top[0].ID == "surge" || len(rising) > 0 && rising[0].ID == "surge" {
			t.Fatalf("after %d seconds, top is %v and rising %v", second, top, rising)
		}
	}
}

func TestABurstThatMakesNoStepCountsByItself(t *testing.T) {
	b := village()
	if e := b.explain("story", noon.Add(-time.Minute)); e.Waiting != 0 || e.Score == 0 {
		t.Errorf("in the board's first minute: %+v", e)
	}
	b.Put("news", Item{PublishedAt: noon}, noon)
	b.do(noon, likes("news", "early", 0, 40)...)
	now := noon.Add(10 * time.Second)
	b.do(now, likes("news", "u", 0, 200)...)
	b.do(now, undo(like("news", "u0")))
	if e := b.explain("news", now); e.Points != 239 || e.Waiting != 199 || e.Base != 39/e.Decay || b.Best(Top, 1, now)[0].ID != "story" {
		t.Errorf("during the burst: %+v", e)
	}
	now = now.Add(24 * time.Second)
	if e := b.explain("news", now); e.Waiting != 0 || b.Best(Top, 1, now)[0].ID != "news" || b.Flagged() != nil {
		t.Errorf("after the burst: %+v", e)
	}
}

func TestALargeAuthorsFollowersAreNotHeld(t *testing.T) {
	follower := func(n int) Interaction { return like("surge", fmt.Sprint("follower", n)) }
	vouched := func(n int) Interaction {
		in := follower(n)
		in.UserSince = noon.AddDate(-1, 0, 0).UnixMilli()
		return in
	}
	known := town()
	for _, in := range likes("", "follower", 0, 20_000) {
		in.Time = noon.AddDate(0, 0, -3).UnixMilli()
		for range establishedAfter {
			known.remember(&in, known.accounts[in.User], true)
		}
	}
	for name, c := range map[string]struct {
		board    *Board
		audience int64
		who      func(int) Interaction
		points   float64
	}{
		"known to the board":       {known, 1_000_000, follower, 20_000},
		"vouched for":              {town(), 1_000_000, vouched, 20_000},
		"but not a small author's": {town(), 100, vouched, 0},
	} {
		surge(c.board, c.audience, c.who)
		e, first := c.board.explain("surge", afterSurge), c.board.Best(Top, 1, afterSurge)[0].ID == "surge"
		if wantTop := c.points > 0; e.Points != c.points || first != wantTop || (e.Review == nil) != wantTop {
			t.Errorf("%s: first is %v, with %+v", name, first, e)
		}
	}
}

func TestATypeHasItsOwnStep(t *testing.T) {
	b := NewBoard(rules(func(s *Settings) { s.HeatTypeStep = map[string]float64{"video": 2000} }))
	for kind, want := range map[string]float64{"video": 1000, "article": 0} {
		b.Put(kind, Item{PublishedAt: noon, Type: kind}, noon)
		if b.do(noon, likes(kind, "u", 0, 1000)...); b.explain(kind, noon).Points != want {
			t.Errorf("%+v", b.explain(kind, noon))
		}
	}
}

func TestReview(t *testing.T) {
	b := town()
	for _, id := range []string{"good", "bad"} {
		b.Put(id, Item{PublishedAt: noon}, noon)
		b.do(noon, likes(id, "regular", 0, 20)...)
		b.do(noon, likes(id, "new", 0, 200)...)
		b.do(noon, undo(like(id, "new0")))
	}
	first := must(b.Reviews(1, ""))
	second := must(b.Reviews(1, first.Next))
	if queue := slices.Concat(first.Reviews, second.Reviews); len(queue) != 2 || queue[1].Item != "bad" || queue[1].HeldPoints != 199 ||
		second.Next != "" || !slices.Equal(b.Flagged(), queue) || b.Flagged() != nil {
		t.Fatalf("the queue is %+v", queue)
	}
	for id, c := range map[string]struct {
		points float64
		next   Outcome
	}{"good": {219, Counted}, "bad": {20, Held}} {
		if err := b.Decide(id, id == "good", noon); err != nil || b.Decide(id, true, noon) == nil || b.explain(id, noon).Points != c.points {
			t.Errorf("%s: %v, %+v", id, err, b.explain(id, noon))
		}
		if got := b.do(noon, like(id, "new1"), like(id, "another"), like(id, "regular50")); !slices.Equal(got, []Outcome{Duplicate, c.next, Counted}) {
			t.Errorf("%s: after the decision, %v", id, got)
		}
	}
	if e := b.explain("bad", noon); e.Discounted.Rejected != 199 || e.Review.HeldPoints != 1 || b.Best(Top, 1, noon)[0].ID != "good" {
		t.Errorf("%+v", e)
	}
}
