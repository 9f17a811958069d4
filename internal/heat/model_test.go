package heat

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"
)

// model keeps every interaction, and scores every item from them each time.
type model map[string]*modelItem

type modelItem struct {
	published time.Time
	gravity   float64
	events    []Interaction
}

var modelWeights = map[string]float64{Like: 1, "comment": 2, "picture_comment": 3, "share": 4}

func (m model) interact(in Interaction) Outcome {
	it := m[in.Item]
	sameDevice := func(e Interaction) bool { return e.Kind == in.Kind && e.Device == in.Device }
	sameLiker := func(e Interaction) bool { return e.Kind == Like && in.Kind == Like && e.User == in.User }
	if in.Undo {
		i := slices.IndexFunc(it.events, func(e Interaction) bool { return sameLiker(e) || sameDevice(e) && e.User == in.User })
		if i < 0 {
			return NotFound
		}
		it.events = slices.Delete(it.events, i, i+1)
		return Undone
	}
	if slices.ContainsFunc(it.events, sameDevice) || slices.ContainsFunc(it.events, sameLiker) {
		return Duplicate
	}
	it.events = append(it.events, in)
	return Counted
}

func (it *modelItem) pointsBefore(t time.Time) (sum float64) {
	for _, e := range it.events {
		if e.Time < t.UnixMilli() {
			sum += modelWeights[e.Kind]
		}
	}
	return sum
}

func (m model) list(l List, now time.Time) (all []Entry) {
	const period = 5 * time.Minute
	for id, it := range m {
		at := now.Truncate(period)
		p0, p1, p2 := it.pointsBefore(at.Add(-2*period)), it.pointsBefore(at.Add(-period)), it.pointsBefore(at)
		acceleration := (p2 - p1) - (p1 - p0)
		base := max(it.pointsBefore(now.Add(time.Hour))-1, 0) / math.Pow(now.Sub(it.published).Hours()+2, it.gravity)
		if l == Top {
			all = append(all, Entry{id, base * (1 + 0.25*acceleration/(p2-p0+10))})
		} else if acceleration > 0 {
			all = append(all, Entry{id, acceleration})
		}
	}
	slices.SortFunc(all, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(b.Score, a.Score), m[b.ID].published.Compare(m[a.ID].published), cmp.Compare(a.ID, b.ID))
	})
	return all[:min(len(all), 100)]
}

func TestTheTop100IsThatOfBruteForce(t *testing.T) {
	r := rules(func(s *Settings) { s.HeatRate, s.HeatStep, s.HeatTypeGravity = 0, 0, map[string]float64{"video": 2.6} })
	kinds := slices.Sorted(maps.Keys(modelWeights))
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 1))
		b, m, now := NewBoard(r), model{}, noon
		for step := range 60 {
			now = now.Add(time.Duration(random.ExpFloat64()*200_000) * time.Millisecond)
			for range 250 {
				id := fmt.Sprint("item", int(900*math.Pow(random.Float64(), 2)))
				switch roll := random.IntN(100); {
				case m[id] == nil || roll == 0:
					about := Item{PublishedAt: now.Add(-time.Duration(random.IntN(3e7)) * time.Millisecond), Type: []string{"", "video"}[random.IntN(2)]}
					b.Put(id, about, now)
					m[id] = cmp.Or(m[id], new(modelItem))
					m[id].published, m[id].gravity = about.PublishedAt, map[string]float64{"": 1.8, "video": 2.6}[about.Type]
				case roll == 1:
					b.Remove(id)
					delete(m, id)
				default:
					in := act(kinds[random.IntN(len(kinds))], id, fmt.Sprint(random.IntN(20)), fmt.Sprint(random.IntN(30)))
					in.Time, in.Undo = now.UnixMilli()-int64(random.IntN(2)*random.IntN(1e6)), roll < 25
					if got, want := b.do(now, in)[0], m.interact(in); got != want {
						t.Fatalf("seed %d, step %d: %+v was %v, want %v", seed, step, in, got, want)
					}
				}
			}
			for l := range lists {
				got, want := b.Best(l, 100, now), m.list(l, now)
				if !slices.EqualFunc(got, want, func(a, b Entry) bool { return a.ID == b.ID && math.Abs(a.Score-b.Score) <= 1e-9*b.Score }) {
					t.Fatalf("seed %d, step %d: %v is\n%v, want\n%v", seed, step, l, got, want)
				}
			}
		}
	}
}

// The log is cut at each sweep's start, as a home cuts it, and the board changes during sweeps.
func TestALogLoadsAsTheBoardThatWroteIt(t *testing.T) {
	r := rules(func(s *Settings) { s.HeatStep = 15 })
	random := rand.New(rand.NewPCG(1, 2))
	b, now := NewBoard(r), noon
	var (
		log       [][]byte
		sweep     func() (struct{}, bool)
		start     int
		cuts, saw int
	)
	for step := range 90 {
		now = now.Add(time.Duration(random.IntN(120)) * time.Second)
		for range 60 {
			id := fmt.Sprint(int(700 * math.Pow(random.Float64(), 4)))
			switch roll := random.IntN(60); {
			case roll < 10:
				b.Put(id, Item{PublishedAt: noon, Audience: int64(roll)}, now)
			case roll == 10:
				b.Remove(id)
			case roll < 14:
				if b.Decide(fmt.Sprint(random.IntN(4)), roll == 11, now) == nil {
					saw++
				}
			default:
				in := act([]string{Like, "share"}[roll%2], id, fmt.Sprint(random.IntN(200)), fmt.Sprint(random.IntN(200)))
				in.Time, in.Undo = now.UnixMilli()-int64(random.IntN(2e6)), roll > 50
				b.do(now, in)
			}
		}
		log = append(log, b.Chunk())
		if sweep == nil {
			var stop func()
			sweep, stop = iter.Pull(b.Sweep(now, false))
			defer stop()
			start = len(log)
		} else if _, more := sweep(); !more {
			log, sweep = append(log, b.Chunk())[start:], nil
			cuts++
		}
		if step%6 != 0 {
			continue
		}
		loaded := reload(r, now, log...)
		for id, it := range b.items {
			it.burst = burst{} // not stored
			if got, want := loaded.explain(id, now), b.explain(id, now); !reflect.DeepEqual(got, want) {
				t.Fatalf("step %d: loaded %+v, want %+v", step, got, want)
			}
		}
		for key, m := range b.marks {
			if loaded.marks[key] != m {
				t.Fatalf("step %d: a mark is lost", step)
			}
		}
		if len(loaded.items) != len(b.items) || loaded.itemBytes != b.itemBytes || loaded.serial != b.serial ||
			!maps.Equal(loaded.accounts, b.accounts) || len(loaded.queue) != len(b.queue) {
			t.Fatalf("step %d: the loaded board differs", step)
		}
	}
	if cuts < 3 || saw < 3 {
		t.Errorf("only %d cuts and %d decisions were tested", cuts, saw)
	}
}
