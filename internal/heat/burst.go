package heat

// A burst is a run of an item's fresh points that come fast enough to make a step
// within a minute. A board that knows no accounts yet can't hold it for being fresh,
// so it leaves it out of the score until it has made the step, or has slowed down.
// It is not stored.
type burst struct {
	// until is when its points would be no faster than that pace.
	start, until int64
	points       millipoints
}

// hurry adds fresh points to the item's burst. allowed is the size of its step.
func (b *Board) hurry(it *item, at int64, points millipoints, allowed float64) {
	// A board's first minute is exempt, so that seeding it shows at once.
	if b.seasoned >= matureAt || at < b.opened+minute || at <= b.now-minute {
		return
	}
	u := &it.burst
	if at > u.until {
		*u = burst{start: at}
	}
	u.points += points
	u.until = u.start + int64(min(u.points.points()/allowed, 1)*float64(minute))
}

// waiting is the part of the item's points that is left out of its score for now.
func (b *Board) waiting(it *item) millipoints {
	if u := &it.burst; b.now < u.until && float64(u.until-u.start) > freshShare*float64(minute) {
		return min(u.points, it.points)
	}
	return 0
}

// takeBack keeps an undone interaction from being taken off the score twice.
func (u *burst) takeBack(s slot, points millipoints) {
	if s.fresh && s.sample >= sampleAt(u.start) {
		u.points = max(u.points-points, 0)
	}
}
