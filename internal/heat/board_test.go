package heat

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestWhatCountsOnce(t *testing.T) {
	b := NewBoard(rules())
	b.Put("a", Item{PublishedAt: noon.Add(-2 * time.Hour)}, noon)
	for i, step := range []struct {
		seconds int
		in      Interaction
		want    Outcome
	}{
		{0, act(Like, "a", "ann", "phone"), Counted},
		{0, act(Like, "a", "bob", "phone"), Duplicate},
		{0, act(Like, "a", "ann", "laptop"), Duplicate},
		{0, act(Like, "b", "ann", "phone"), Unlisted},
		{30, act("comment", "a", "ann", "phone"), Counted},
		{50, act("comment", "a", "ann", "laptop"), Counted},
		{59, act("share", "a", "ann", "phone"), RateLimited},
		{61, act("share", "a", "ann", "phone"), Counted},
		{62, act("share", "a", "ann", "laptop"), RateLimited},
		{63, undo(act("share", "a", "bob", "phone")), NotFound},
		{63, undo(act(Like, "a", "ann", "laptop")), Undone},
		{63, undo(act(Like, "a", "ann", "phone")), NotFound},
		{63, act(Like, "a", "ann", "phone"), RateLimited},
		{63, act(Like, "a", "bob", "phone"), Counted},
		{63, Interaction{Item: "a", Kind: "picture_comment", User: 7}, Counted},
		{63, Interaction{Item: "a", Kind: "picture_comment", User: 7}, Duplicate},
	} {
		if got := b.do(noon.Add(time.Duration(step.seconds)*time.Second), step.in)[0]; got != step.want {
			t.Errorf("step %d is %v, want %v", i, got, step.want)
		}
	}
	e := b.explain("a", noon.Add(time.Hour))
	if want := (Discounted{SameDevice: 2, SameAccount: 1, RateLimited: 3, Undone: 1}); e.Discounted != want {
		t.Errorf("discounted %+v", e.Discounted)
	}
	if e.Points != 12 || e.Kinds["comment"] != (KindPoints{2, 2, 4}) || e.Score != 11/math.Pow(5, 1.8) {
		t.Errorf("explanation %+v", e)
	}
	if top := b.Best(Top, 10, noon); len(top) != 1 {
		t.Errorf("an item that was never put is listed: %v", top)
	}
}

func TestAnAcceleratingItemRanksAboveAFadingOne(t *testing.T) {
	for weight, want := range map[float64]string{0.25: "up", 0: "down"} { // a tie goes to the lower id
		b, now := NewBoard(rules(func(s *Settings) { s.HeatMomentum = weight })), noon.Add(10*time.Minute)
		for id, first := range map[string]int{"up": 10, "down": 40} {
			b.Put(id, Item{PublishedAt: noon}, now)
			batch := likes(id, "u", 0, 50)
			for i := range batch {
				batch[i].Time = noon.UnixMilli() + int64(bit(i >= first))*samplePeriod
			}
			b.do(now, batch...)
		}
		if top := b.Best(Top, 2, now); top[0].ID != want || weight == 0 && top[0].Score != 49/math.Pow(2+1.0/6, 1.8) {
			t.Errorf("with weight %v, the top is %v", weight, top)
		}
		if rising := b.Best(Rising, 2, now); !slices.Equal(rising, []Entry{{"up", 30}}) {
			t.Errorf("rising is %v", rising)
		}
	}
}

func TestTheFutureIsNow(t *testing.T) {
	b := NewBoard(rules(func(s *Settings) { s.HeatGravity, s.HeatMomentum = maxGravity, 1 }))
	future := Item{PublishedAt: noon.AddDate(7000, 0, 0), Audience: math.MaxInt64}
	b.Put("a", future, noon)
	batch := likes("a", "u", 0, 3)
	batch[0].Time, batch[1].Time, batch[2].UserSince = math.MaxInt64, 1, math.MaxInt64
	b.do(noon, batch...)
	b.Put("a", future, noon.Add(5*time.Minute))
	e := b.explain("a", noon) // the clock has gone back, too
	if !e.PublishedAt.Equal(noon) || e.Momentum.Velocity != 2 || !(e.Score > 0 && e.Score < 1) {
		t.Errorf("%+v", e)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for flag, change := range map[string]func(*Settings){
		"--heat-gravity":      func(s *Settings) { s.HeatGravity = math.NaN() },
		"--heat-momentum":     func(s *Settings) { s.HeatMomentum = 1.5 },
		"--heat-weights":      func(s *Settings) { s.HeatWeights = map[string]float64{"save": math.Inf(1)} },
		"--heat-type-gravity": func(s *Settings) { s.HeatTypeGravity = map[string]float64{"video": -1} },
	} {
		s := DefaultSettings()
		change(&s)
		if _, err := NewRules(s); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestPagesHoldStillWhileTheBoardMoves(t *testing.T) {
	b := NewBoard(rules())
	for i := range 25 {
		b.Put(fmt.Sprint(i), Item{PublishedAt: noon}, noon)
		b.do(noon, likes(fmt.Sprint(i), "u", 0, i)...)
	}
	want := b.Best(Top, 25, noon)
	page := must(b.Page(Top, 10, "", noon))
	got, second := page.Items, page.Next
	b.do(noon, likes(want[20].ID, "v", 0, 100)...)
	b.Remove(want[15].ID)
	for range 3 * manyLists {
		must(b.Page(Top, 10, "", noon))
	}
	for page.Next != "" {
		page = must(b.Page(Top, 10, page.Next, noon.Add(time.Minute)))
		got = append(got, page.Items...)
	}
	if want = slices.Delete(want, 15, 16); !slices.Equal(got, want) || len(b.pages.lists) > manyLists {
		t.Errorf("paged %v, want %v; %d lists are kept", got, want, len(b.pages.lists))
	}
	for _, cursor := range []string{second, "x", "1-1"} {
		if _, err := b.Page(Top, 10, cursor, noon.Add(3*time.Minute)); err == nil {
			t.Errorf("cursor %q was taken", cursor)
		}
	}
}

func TestColdThingsGo(t *testing.T) {
	b := NewBoard(rules())
	sweep := func(now time.Time, shed bool) {
		for range b.Sweep(now, shed) {
		}
	}
	for i := range 80 {
		b.Put(fmt.Sprint(i), Item{PublishedAt: noon}, noon)
		b.do(noon, likes(fmt.Sprint(i), "u", 0, i)...)
	}
	sweep(noon, true)
	if b.items["2"] != nil || b.items["12"] == nil || len(b.items) != 69 {
		t.Errorf("shedding left %d items, and not the warmest", len(b.items))
	}
	b.do(noon.AddDate(0, 0, 6), like("12", "late"))
	sweep(noon.AddDate(0, 0, 8), false)
	if len(b.items) != 1 || len(b.marks) != 2*13 {
		t.Errorf("%d items and %d marks are left", len(b.items), len(b.marks))
	}
	sweep(noon.AddDate(0, 0, 40), false)
	if lasting, passing := b.Bytes(); lasting+passing != 0 {
		t.Errorf("%d and %d bytes are left", lasting, passing)
	}
}

func TestAFloodOfAccountsShedsItsOwnKind(t *testing.T) {
	b := NewBoard(rules(func(s *Settings) { s.HeatStep = 0 }))
	for _, id := range []string{"a", "b", "c"} {
		b.do(noon, likes(id, "regular", 0, 20)...)
	}
	b.do(noon, likes("a", "bot", 0, 800)...)
	b.Remove("a")
	for _, shed := range []bool{false, true} {
		for range b.Sweep(noon, shed) {
		}
	}
	for _, in := range likes("", "regular", 0, 20) {
		if b.accounts[in.User].n != establishedAfter || len(b.accounts) > 730 || len(b.items) != 2 {
			t.Fatalf("%d accounts and %d items are left, and a regular has %+v", len(b.accounts), len(b.items), b.accounts[in.User])
		}
	}
}

// The chunks in testdata were written by the first release. They are never rewritten.
func storedChunks() [][]byte {
	return [][]byte{must(os.ReadFile("testdata/v1-0.chunk")), must(os.ReadFile("testdata/v1-1.chunk"))}
}

func TestTheFirstFormatLoads(t *testing.T) {
	now := noon.Add(5 * time.Minute)
	b := reload(rules(), now, storedChunks()...)
	story, surge := b.explain("story", now), b.explain("surge", now)
	if story.Points != 5 || story.Type != "video" || story.Audience != 7 || !story.PublishedAt.Equal(noon.Add(-time.Hour)) ||
		story.Momentum.Velocity != 5 || story.Discounted != (Discounted{SameDevice: 1, Undone: 1}) {
		t.Errorf("story: %+v", story)
	}
	if surge.Review == nil || surge.Review.HeldPoints != 12 || len(b.items) != 2 || b.accounts[UserID([]byte("ann"))].n != 3 {
		t.Errorf("surge: %+v", surge)
	}
	got := b.do(now, act(Like, "story", "ann", "new"), act("share", "story", "new", "tablet"), like("story", "bob"), undo(like("story", "ann")))
	if !slices.Equal(got, []Outcome{Duplicate, Duplicate, Counted, Undone}) {
		t.Errorf("outcomes %v", got)
	}
}

func FuzzLoad(f *testing.F) {
	for _, chunk := range storedChunks() {
		f.Add(chunk)
	}
	r := rules()
	f.Fuzz(func(t *testing.T, chunk []byte) {
		b := NewBoard(r)
		if b.Load(chunk) != nil {
			return
		}
		b.Loaded(noon)
		for _, e := range b.Best(Top, 10, noon) {
			if math.IsNaN(e.Score) || math.IsInf(e.Score, 0) {
				t.Fatal(e)
			}
		}
	})
}

func TestWhatARemovalLeftBehindIsShedBeforeLiveItems(t *testing.T) {
	b := NewBoard(rules())
	for _, id := range []string{"a", "b", "spam"} {
		b.Put(id, Item{PublishedAt: noon}, noon)
	}
	b.do(noon, likes("spam", "bot", 0, 1000)...)
	b.Remove("spam")
	for name, b := range map[string]*Board{"loaded": reload(rules(), noon, b.Chunk()), "running": b} {
		for want := 2; want > 0; want-- {
			clear(b.accounts)
			for range b.Sweep(noon, true) {
			}
			if len(b.items) != want || len(b.marks) != 0 {
				t.Errorf("%s: %d items and %d marks are left, not %d and 0", name, len(b.items), len(b.marks), want)
			}
		}
	}
}
