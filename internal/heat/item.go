package heat

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Times are in milliseconds since 1970.
const (
	minute = int64(time.Minute / time.Millisecond)
	hour   = 60 * minute
	day    = 24 * hour

	samplePeriod = 5 * minute
)

// calm is added to an item's recent points when its acceleration is scaled by
// them, so that one like after none is not full momentum.
const calm = 10

func sampleAt(t int64) int32 { return int32(t / samplePeriod) }

// standing says whether a tally's points count. The values are stored.
type standing uint8

const (
	accepted standing = iota
	held
	rejected
	approved
)

func (s standing) counts() bool { return s == accepted || s == approved }

// slot is what the interactions of one tally share.
type slot struct {
	sample int32
	round  uint16 // the item's decisions before them
	kind   uint8
	fresh  bool // from accounts with no history
}

// A tally counts interactions. It is the unit that is held, approved or rejected.
type tally struct {
	slot
	n        uint32
	standing standing
}

// The reasons for which an interaction leaves no tally, in their stored order.
const (
	sameDevice = iota
	sameAccount
	tooFast
	undone
	dropReasons
)

type item struct {
	id string
	// serial is never used again, so an item that is removed and put back has no marks.
	serial uint64
	contentType
	published int64 // 0 until the item is put, and until then it is on no list
	audience  int64
	touched   int64

	tallies []tally     // by sample
	points  millipoints // of the tallies that count
	dropped [dropReasons]uint32

	burst   burst
	review  *review
	round   uint16
	cleared int32 // an approval covers the samples before this one

	unsaved int32        // 1 + the index of the first tally to save, or 0 if nothing has changed
	place   [lists]int32 // 1 + its index in each ranking, or 0
	removed bool
}

// from is the index of the first tally of a sample or a later one.
func (it *item) from(sample int32) int {
	i, _ := slices.BinarySearchFunc(it.tallies, sample, func(t tally, s int32) int { return cmp.Compare(t.sample, s) })
	return i
}

// find returns the index of s's tally, or where it belongs.
func (it *item) find(s slot) (int, bool) {
	i := it.from(s.sample)
	for ; i < len(it.tallies) && it.tallies[i].sample == s.sample; i++ {
		if it.tallies[i].slot == s {
			return i, true
		}
	}
	return i, false
}

func (b *Board) worth(t *tally) millipoints { return millipoints(t.n) * b.weights[t.kind] }

// gain is the points that count in the samples from first to last.
func (b *Board) gain(it *item, first, last int32) float64 {
	var sum millipoints
	for i := len(it.tallies) - 1; i >= 0 && it.tallies[i].sample >= first; i-- {
		if t := &it.tallies[i]; t.sample <= last && t.standing.counts() {
			sum += b.worth(t)
		}
	}
	return sum.points()
}

func (b *Board) age(it *item) float64 { return float64(max(b.now-it.published, 0)) / float64(hour) }

func (b *Board) decay(it *item) float64 { return math.Pow(b.age(it)+2, it.gravity) }

func (b *Board) base(it *item, points millipoints) float64 {
	if p := points.points(); p > 1 {
		return (p - 1) / b.decay(it)
	}
	return 0
}

// momentum compares the last two whole sample periods. factor multiplies the base score.
func (b *Board) momentum(it *item) (velocity, acceleration, factor float64) {
	last := sampleAt(b.now) - 1
	velocity = b.gain(it, last, last)
	before := b.gain(it, last-1, last-1)
	acceleration = velocity - before
	return velocity, acceleration, 1 + b.rules.HeatMomentum*acceleration/(velocity+before+calm)
}

// value is what a list is ordered by.
func (b *Board) value(l List, it *item) float64 {
	_, acceleration, factor := b.momentum(it)
	switch waiting := b.waiting(it); {
	case l == Top:
		return b.base(it, it.points-waiting) * factor
	case waiting > 0: // some of it may have been sampled
		return 0
	}
	return acceleration
}

// ceiling is a value that the item can't pass, now or later, until it is changed.
func (b *Board) ceiling(l List, it *item) float64 {
	recent := b.gain(it, sampleAt(b.now)-1, math.MaxInt32)
	if l == Rising {
		return recent
	}
	return b.base(it, it.points) * (1 + b.rules.HeatMomentum*recent/(recent+calm))
}
