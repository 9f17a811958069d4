package heat

import "time"

// Explanation shows how an item's score comes about: score = base × momentum.factor,
// and base = max(points − waiting − 1, 0) / decay.
type Explanation struct {
	ID          string     `json:"id"`
	PublishedAt *time.Time `json:"published_at,omitempty" doc:"Absent if the item has had interactions but was never put. It is then on no list."`
	Type        string     `json:"type,omitempty"`
	Audience    int64      `json:"audience"`

	Score      float64               `json:"score"`
	Points     float64               `json:"points"`
	Waiting    float64               `json:"waiting,omitempty" doc:"Points of a burst on a new board, which are not in the score yet."`
	Kinds      map[string]KindPoints `json:"kinds"      doc:"What counts, by kind."`
	Discounted Discounted            `json:"discounted" doc:"How many interactions don't count, by reason."`
	AgeHours   float64               `json:"age_hours"`
	Gravity    float64               `json:"gravity"`
	Decay      float64               `json:"decay"      doc:"(age_hours + 2) ^ gravity"`
	Base       float64               `json:"base"       doc:"(points − waiting − 1) / decay, and not below 0"`
	Momentum   Momentum              `json:"momentum"`
	Review     *Review               `json:"review,omitempty"`
}

// KindPoints is what one kind of interaction adds to an item.
type KindPoints struct {
	Count  int64   `json:"count"`
	Weight float64 `json:"weight"`
	Points float64 `json:"points"`
}

// Discounted counts the interactions that add nothing.
type Discounted struct {
	SameDevice  int64 `json:"same_device"`
	SameAccount int64 `json:"same_account"`
	RateLimited int64 `json:"rate_limited"`
	Undone      int64 `json:"undone"`
	Held        int64 `json:"held"`
	Rejected    int64 `json:"rejected"`
}

// Momentum is how an item's points are moving.
type Momentum struct {
	Velocity     float64 `json:"velocity"     doc:"Points gained between the last two samples, which are five minutes apart."`
	Acceleration float64 `json:"acceleration" doc:"The velocity less the one before."`
	Factor       float64 `json:"factor"       doc:"score = base × factor"`
}

// Explain works out one item's score.
func (b *Board) Explain(id string, now time.Time) (Explanation, error) {
	b.advance(now)
	it, err := b.existing(id)
	if err != nil {
		return Explanation{}, err
	}
	e := Explanation{
		ID: id, Type: it.name, Audience: it.audience, Points: it.points.points(), Gravity: it.gravity,
		Waiting: b.waiting(it).points(), Kinds: map[string]KindPoints{},
		Discounted: Discounted{
			SameDevice: int64(it.dropped[sameDevice]), SameAccount: int64(it.dropped[sameAccount]),
			RateLimited: int64(it.dropped[tooFast]), Undone: int64(it.dropped[undone]),
		},
	}
	e.Momentum.Velocity, e.Momentum.Acceleration, e.Momentum.Factor = b.momentum(it)
	if it.published != 0 {
		e.PublishedAt = new(time.UnixMilli(it.published).UTC())
		e.AgeHours, e.Decay, e.Base, e.Score = b.age(it), b.decay(it), b.base(it, it.points-b.waiting(it)), b.value(Top, it)
	}
	if it.review != nil {
		e.Review = new(b.describe(it))
	}
	for _, t := range it.tallies {
		switch n := int64(t.n); {
		case t.standing == held:
			e.Discounted.Held += n
		case t.standing == rejected:
			e.Discounted.Rejected += n
		case n > 0:
			n += e.Kinds[b.kinds[t.kind]].Count
			weight := b.weights[t.kind]
			e.Kinds[b.kinds[t.kind]] = KindPoints{n, weight.points(), (weight * millipoints(n)).points()}
		}
	}
	return e, nil
}
