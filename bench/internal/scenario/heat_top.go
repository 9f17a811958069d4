package scenario

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/internal/heat"
)

var heatTop = Scenario{
	Name: "heat-top", Group: "heat", Systems: native, Run: runHeatTop,
	Table: report.Table{
		Title: "The top 100 of a million items",
		Columns: []report.Column{
			{Key: "board", Title: "Mean, ms"}, {Key: "worst", Title: "Slowest, ms"},
			{Key: "all", Title: "Scoring them all, ms"}, {Key: "times", Title: "Times faster"},
		},
		Targets: []report.Target{{Text: "20× faster than scoring them all", For: native, Key: "times", Is: report.AtLeast, Limit: report.Fixed(20)}},
	},
}

// flatItem is all that scoring needs, laid out for a fast scan.
type flatItem struct {
	published int64
	points    float64
	gained    [4]float32 // by sample, counted from the one before the start
}

// twins is a board, and the same items in a flat array.
type twins struct {
	board  *heat.Board
	flat   []flatItem
	rules  *heat.Rules
	random *rand.Rand
	start  time.Time
}

func (w *twins) sample(t time.Time) int { return 2 + int(t.Sub(w.start)/(5*time.Minute)) }

// like has n new accounts like items of skewed popularity, which has nothing to do with their age.
func (w *twins) like(n int, now time.Time) error {
	batch := make([]heat.Interaction, n)
	for i := range batch {
		item := int(math.Pow(w.random.Float64(), 3) * float64(len(w.flat)))
		batch[i] = heat.Interaction{Item: strconv.Itoa(item), Kind: heat.Like, User: heat.ID(w.random.Uint64())}
		w.flat[item].points++
		w.flat[item].gained[w.sample(now)]++
	}
	_, err := w.board.Interact(batch, now, nil)
	w.board.Chunk()
	return err
}

// scoreAll keeps only what beats the 100th so far, so its time is nearly all scoring.
func (w *twins) scoreAll(now time.Time) []float64 {
	top, at, last := make([]float64, 100), now.UnixMilli(), w.sample(now)-1
	for i := range w.flat {
		it := &w.flat[i]
		v, before := float64(it.gained[last]), float64(it.gained[last-1])
		score := max(it.points-1, 0) / math.Pow(float64(at-it.published)/3.6e6+2, w.rules.HeatGravity)
		if score *= 1 + w.rules.HeatMomentum*(v-before)/(v+before+10); score > top[99] {
			place, _ := slices.BinarySearchFunc(top, score, func(a, b float64) int { return cmp.Compare(b, a) })
			top = slices.Insert(top[:99], place, score)
		}
	}
	return top
}

// runHeatTop times the call behind GET …/top, in this process, as simulated time passes a sample's boundary.
func runHeatTop(_ context.Context, c *cell.Cell) error {
	const reads = 40
	rules, err := heat.NewRules(heat.DefaultSettings())
	if err != nil {
		return err
	}
	w := &twins{heat.NewBoard(rules), make([]flatItem, 1_000_000), rules, rand.New(rand.NewPCG(1, 0)), time.Unix(1_800_000_000, 0)}
	for i := range w.flat {
		published := w.start.Add(-time.Duration(w.random.IntN(48*3600)) * time.Second)
		w.flat[i].published = published.UnixMilli()
		w.board.Put(strconv.Itoa(i), heat.Item{PublishedAt: published, Audience: 1e8}, w.start)
	}
	if err := w.like(2_000_000, w.start); err != nil {
		return err
	}
	runtime.GC()
	var board, worst, all time.Duration
	for read := range reads {
		now := w.start.Add(time.Duration(read+1) * 10 * time.Second)
		if err := w.like(10_000, now); err != nil {
			return err
		}
		began := time.Now()
		page, err := w.board.Page(heat.Top, 100, "", now)
		took := time.Since(began)
		want := w.scoreAll(now)
		board, worst, all = board+took, max(worst, took), all+time.Since(began)-took
		if err != nil || !slices.EqualFunc(page.Items, want, func(e heat.Entry, score float64) bool { return math.Abs(e.Score-score) <= 1e-9*score }) {
			return cmp.Or(err, fmt.Errorf("read %d differs from scoring them all", read))
		}
	}
	c.Values["board"], c.Values["worst"] = board.Seconds()*1000/reads, worst.Seconds()*1000
	c.Values["all"], c.Values["times"] = all.Seconds()*1000/reads, float64(all)/float64(board)
	return nil
}
