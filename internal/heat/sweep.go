package heat

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

const (
	// accountIdle is how long an account's history is kept after its last interaction.
	accountIdle = 30 * day
	// sweepStep is how many entries a sweep visits between pauses.
	sweepStep = 512
	// Shedding forgets about one in shedPart, judged from a sample of shedSample.
	shedPart   = 8
	shedSample = 1024
)

// Sweep forgets what has aged out, and with shed the coldest of the rest too. It puts
// all that stays in the journal, so that when it ends, the chunks before it are not needed.
// It pauses often, and the board may be used during a pause.
func (b *Board) Sweep(now time.Time, shed bool) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		b.advance(now)
		coldItem, coldAccount := b.cold(shed)
		visited := 0
		goOn := func() bool {
			visited++
			return visited%sweepStep != 0 || yield(struct{}{})
		}
		newest, kept := b.serial, map[uint64]struct{}{}
		for id, it := range b.items {
			if b.now-it.touched > b.rules.HeatIdle.Milliseconds() || coldItem(it) {
				b.Remove(id)
			} else {
				kept[it.serial] = struct{}{}
				b.journal.change(it, 0)
			}
			if !goOn() {
				return
			}
		}
		for key, m := range b.marks {
			if _, ok := kept[m.serial]; ok {
				b.journal.mark(key, m)
			} else if m.serial <= newest {
				delete(b.marks, key)
				b.orphans--
			}
			if !goOn() {
				return
			}
		}
		for id, a := range b.accounts {
			if b.now-int64(a.last)*minute > accountIdle || coldAccount(id, a) {
				delete(b.accounts, id)
			} else {
				b.journal.account(id, a)
			}
			if !goOn() {
				return
			}
		}
	}
}

// cold says what to shed: items or accounts, whichever take more memory,
// unless what removed items left behind frees as much.
func (b *Board) cold(shed bool) (func(*item) bool, func(ID, account) bool) {
	noItem, noAccount := func(*item) bool { return false }, func(ID, account) bool { return false }
	if lasting, _ := b.Bytes(); !shed || int64(b.orphans)*markCost >= lasting/shedPart {
		return noItem, noAccount
	}
	if int64(len(b.accounts)*accountCost) > b.itemBytes+int64(len(b.marks)*markCost) {
		// The least history goes first, so that a flood of new accounts pushes out only its own kind.
		worth := func(id ID, a account) uint64 { return uint64(a.n)<<60 | uint64(a.last)<<28 | uint64(id)>>36 }
		return noItem, lowest(b.accounts, worth, cmp.Compare)
	}
	worth := func(_ string, it *item) place { return place{b.base(it, it.points), it} }
	// Among items with no score, the newest are the likeliest to get one.
	isCold := lowest(b.items, worth, func(p, q place) int { return q.compare(p) })
	return func(it *item) bool { return isCold(it.id, it) }, noAccount
}

// lowest returns a test for being in the lowest part of m, by worth.
func lowest[K comparable, V, W any](m map[K]V, worth func(K, V) W, compare func(W, W) int) func(K, V) bool {
	var sample []W
	for k, v := range m {
		if sample = append(sample, worth(k, v)); len(sample) == shedSample {
			break
		}
	}
	slices.SortFunc(sample, compare)
	return func(k K, v V) bool { return len(sample) > 0 && compare(worth(k, v), sample[len(sample)/shedPart]) <= 0 }
}
