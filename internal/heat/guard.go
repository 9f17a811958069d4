package heat

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// An account is established once it has had establishedAfter interactions and the first is a day old,
	// or once the app says that it is trustedAge old.
	establishedAfter = 3
	trustedAge       = 7 * day
	// matureAt is how many interactions by established accounts a board needs before it
	// holds being fresh against an account. On a new board, everybody is.
	matureAt = 1000

	// audienceShare is the points that each of an author's followers may bring in one window.
	audienceShare = 0.05
	// growth is how many times the points of the window before may be added to the next without making a step.
	growth = 2
	// freshShare is the part of an item's step by which fresh accounts may outweigh established ones.
	freshShare = 0.1
	// approvalLasts is how many samples past the last one held an approval covers.
	approvalLasts = int32(hour / samplePeriod)
)

// account is a user's history on one board, in minutes since 1970.
type account struct {
	first, last uint32
	n           uint8 // up to establishedAfter
}

func (a account) established(in *Interaction) bool {
	return a.n == establishedAfter && in.Time-int64(a.first)*minute >= day ||
		in.UserSince != 0 && in.Time-in.UserSince >= trustedAge
}

// remember adds an interaction that counted to its account's history.
func (b *Board) remember(in *Interaction, was account, fresh bool) {
	if !fresh && b.seasoned < matureAt {
		b.seasoned++
	}
	a := account{first: uint32(in.Time / minute), last: uint32(b.now / day * day / minute), n: min(was.n+1, establishedAfter)}
	if was.n > 0 {
		a.first = min(a.first, was.first)
	}
	if a != was {
		b.accounts[in.User] = a
		b.journal.account(in.User, a)
	}
}

// review says why an item is in the queue.
type review struct {
	since  int64
	reason string
}

// judge looks for a step in the window that is a sample and the one before it. It holds
// the window's suspect points, those that came before the step was plain as well.
func (b *Board) judge(it *item, at int64, s slot) {
	sample := s.sample
	if it.step == 0 || sample < it.cleared {
		return
	}
	var all, fresh, before float64
	first := it.from(sample - 3)
	end := first
	for ; end < len(it.tallies) && it.tallies[end].sample <= sample; end++ {
		t := &it.tallies[end]
		if points := b.worth(t).points(); t.sample >= sample-1 {
			if all += points; t.fresh {
				fresh += points
			}
		} else if t.standing.counts() {
			before += points
		}
	}
	allowed := it.step + audienceShare*float64(it.audience) + growth*before
	tooMany := all > allowed
	tooFresh := b.seasoned >= matureAt && fresh-(all-fresh) > freshShare*it.step
	if !tooMany && !tooFresh {
		if s.fresh {
			b.hurry(it, at, b.weights[s.kind], allowed)
		}
		return
	}
	// Where fresh accounts alone make the step, established ones keep their points.
	onlyFresh := b.seasoned >= matureAt && all-fresh <= allowed
	holding := false
	for i := first; i < end; i++ {
		if t := &it.tallies[i]; t.sample >= sample-1 && t.standing == accepted && (t.fresh || !onlyFresh) {
			b.stand(it, i, held)
			holding, it.burst = true, burst{}
		}
	}
	if !holding || it.review != nil {
		return
	}
	reason := fmt.Sprintf("%.0f points within ten minutes, where its type, audience and pace allow %.0f", all, allowed)
	if tooFresh {
		reason = fmt.Sprintf("%.0f of %.0f points within ten minutes came from accounts with no history", fresh, all)
	}
	it.review = &review{b.now, reason}
	b.queue[it] = struct{}{}
	b.flagged = append(b.flagged, it)
}

// stand changes the standing of the item's tally i.
func (b *Board) stand(it *item, i int, s standing) {
	t := &it.tallies[i]
	if t.standing.counts() {
		it.points -= b.worth(t)
	}
	if t.standing = s; s.counts() {
		it.points += b.worth(t)
	}
	b.touch(it, i)
}

// Decide takes an item out of the review queue, and counts or discards its held points.
func (b *Board) Decide(id string, approve bool, now time.Time) error {
	b.advance(now)
	it := b.items[id]
	if it == nil || it.review == nil {
		return proto.Errorf(proto.CodeNotFound, "item %q is not under review", id)
	}
	for i, t := range it.tallies {
		switch {
		case t.standing != held:
		case approve:
			b.stand(it, i, approved)
			it.cleared = max(it.cleared, t.sample+1+approvalLasts)
		default:
			b.stand(it, i, rejected)
		}
	}
	it.review = nil
	it.round++
	delete(b.queue, it)
	b.rank(it)
	return nil
}

// Review is an item in the review queue.
type Review struct {
	Item       string    `json:"item"`
	Since      time.Time `json:"since"`
	Reason     string    `json:"reason"`
	HeldPoints float64   `json:"held_points"`
}

// ReviewPage is part of the review queue, oldest first.
type ReviewPage struct {
	Reviews []Review `json:"reviews"        nullable:"false"`
	Next    string   `json:"next,omitempty" doc:"The cursor of the next page. The last page has none."`
}

func (b *Board) describe(it *item) Review {
	var points millipoints
	for i := range it.tallies {
		if t := &it.tallies[i]; t.standing == held {
			points += b.worth(t)
		}
	}
	return Review{it.id, time.UnixMilli(it.review.since).UTC(), it.review.reason, points.points()}
}

// Reviews lists the review queue.
func (b *Board) Reviews(limit int, cursor string) (ReviewPage, error) {
	since, serial, err := parseCursor(cursor)
	if err != nil {
		return ReviewPage{}, err
	}
	compare := func(it *item, since, serial uint64) int {
		return cmp.Or(cmp.Compare(uint64(it.review.since), since), cmp.Compare(it.serial, serial))
	}
	var waiting []*item
	for it := range b.queue {
		if compare(it, since, serial) > 0 {
			waiting = append(waiting, it)
		}
	}
	slices.SortFunc(waiting, func(x, y *item) int { return compare(x, uint64(y.review.since), y.serial) })
	page := ReviewPage{Reviews: []Review{}}
	if len(waiting) > limit {
		waiting = waiting[:limit]
		page.Next = formatCursor(uint64(waiting[limit-1].review.since), waiting[limit-1].serial)
	}
	for _, it := range waiting {
		page.Reviews = append(page.Reviews, b.describe(it))
	}
	return page, nil
}

// Flagged returns the items that have joined the review queue since the last call, and are still in it.
func (b *Board) Flagged() []Review {
	var news []Review
	seen := map[*item]bool{}
	for _, it := range b.flagged {
		if _, waiting := b.queue[it]; waiting && !seen[it] {
			news, seen[it] = append(news, b.describe(it)), true
		}
	}
	b.flagged = nil
	return news
}

func formatCursor(a, b uint64) string {
	return strconv.FormatUint(a, 36) + "-" + strconv.FormatUint(b, 36)
}

func parseCursor(cursor string) (a, b uint64, err error) {
	if cursor == "" {
		return 0, 0, nil
	}
	first, second, _ := strings.Cut(cursor, "-")
	if a, err = strconv.ParseUint(first, 36, 64); err == nil {
		b, err = strconv.ParseUint(second, 36, 64)
	}
	if err != nil {
		return 0, 0, proto.Errorf(proto.CodeInvalid, "cursor %.60q is not the next of an earlier page", cursor)
	}
	return a, b, nil
}
