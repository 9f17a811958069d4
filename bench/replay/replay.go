package main

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/buzz/buzz/internal/heat"
)

// What a replay counts.
const (
	votes            = "votes"
	votesAndComments = "votes and comments"
)

const (
	// firstGap is the time over which the first page's points are taken to have come.
	firstGap = 30 * time.Minute
	// warmUp is left out of the correlation: the first page's stories are older than they seem.
	warmUp = 24 * time.Hour
	// The file names no voters. One in newcomers is a new account, and the rest are long-standing.
	newcomers = 5
)

type result struct {
	correlation float64
	// unknown counts the stories on the first page, and stories the rest.
	stories, held, unknown, heldUnknown int
}

// sighting is the most that has been seen of a story.
type sighting struct {
	story
	at      time.Time
	unknown bool
}

// replay takes a story's first appearance as its birth, and spreads what it gains between two sightings at random over that time.
func replay(pages []page, counting string, momentum float64) (r result, err error) {
	settings := heat.DefaultSettings()
	settings.HeatMomentum = momentum
	rules, err := heat.NewRules(settings)
	if err != nil {
		return r, err
	}
	board, random, seen := heat.NewBoard(rules), rand.New(rand.NewPCG(1, 0)), map[string]*sighting{}
	previous, compared := pages[0].at.Add(-firstGap), 0
	for n, p := range pages {
		var batch []heat.Interaction
		for _, s := range p.stories {
			if seen[s.id] == nil {
				seen[s.id] = &sighting{at: previous, unknown: n == 0}
				board.Put(s.id, heat.Item{PublishedAt: p.at}, p.at)
			}
			was := seen[s.id]
			batch = gain(batch, random, s.id, heat.Like, s.points-was.points, was.at, p.at)
			if counting == votesAndComments {
				batch = gain(batch, random, s.id, "comment", s.comments-was.comments, was.at, p.at)
			}
			was.at, was.points, was.comments = p.at, max(was.points, s.points), max(was.comments, s.comments)
		}
		slices.SortStableFunc(batch, func(a, b heat.Interaction) int { return cmp.Compare(a.Time, b.Time) })
		if _, err := board.Interact(batch, p.at, nil); err != nil {
			return r, err
		}
		if previous = p.at; p.at.Sub(pages[0].at) >= warmUp && len(p.stories) > 1 {
			r.correlation += spearman(scores(board, p))
			compared++
		}
	}
	r.correlation /= float64(compared)
	for _, s := range seen {
		*pick(s, &r.unknown, &r.stories)++
	}
	for _, review := range board.Flagged() {
		*pick(seen[review.Item], &r.heldUnknown, &r.held)++
	}
	return r, nil
}

func pick(s *sighting, unknown, known *int) *int {
	if s.unknown {
		return unknown
	}
	return known
}

func gain(batch []heat.Interaction, random *rand.Rand, item, kind string, n int, from, to time.Time) []heat.Interaction {
	for range n {
		in := heat.Interaction{Item: item, Kind: kind, User: heat.ID(random.Uint64()), Time: from.UnixMilli() + random.Int64N(to.Sub(from).Milliseconds())}
		if random.IntN(newcomers) > 0 {
			in.UserSince = from.AddDate(-1, 0, 0).UnixMilli()
		}
		batch = append(batch, in)
	}
	return batch
}

func scores(board *heat.Board, p page) (all []float64) {
	for _, s := range p.stories {
		e, _ := board.Explain(s.id, p.at) // every story has been put
		all = append(all, e.Score)
	}
	return all
}

// spearman is the correlation between the order of scores as given and their order from highest to lowest.
// Ties share their mean rank, so that the given order can't break them in its own favour.
func spearman(scores []float64) float64 {
	middle := float64(len(scores)-1) / 2
	var both, given, scored float64
	for i, score := range scores {
		rank := -0.5
		for _, other := range scores {
			rank += float64(1+cmp.Compare(other, score)) / 2
		}
		x, y := float64(i)-middle, rank-middle
		both, given, scored = both+x*y, given+x*x, scored+y*y
	}
	if scored == 0 {
		return 0
	}
	return both / math.Sqrt(given*scored)
}
