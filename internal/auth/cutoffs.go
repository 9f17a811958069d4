package auth

import (
	"hash/maphash"
	"sync"
	"time"
)

// cutoffsPerGeneration keeps the two generations under about 20 MB.
const cutoffsPerGeneration = 250_000

// cutoffs holds the time of each user's last refresh, in microseconds. When it
// is full, its older generation becomes one cutoff for everybody, so forgetting
// can cost a client a new token but never revives a stale one. The same goes
// for two users whose hashes collide.
type cutoffs struct {
	seed maphash.Seed
	size int

	mu         sync.RWMutex
	young, old map[uint64]int64
	oldUntil   int64 // no cutoff in old is later
	floor      int64
	clock      int64
}

func newCutoffs(size int) *cutoffs {
	return &cutoffs{seed: maphash.MakeSeed(), size: size, young: map[uint64]int64{}}
}

// tick is the time, made to rise with every call so that a mint and a refresh
// are ordered even within one microsecond or when the clock steps back.
func (c *cutoffs) tick() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock = max(c.clock+1, time.Now().UnixMicro())
	return c.clock
}

// pass makes later ticks come after at, which may be from a clock that is ahead.
func (c *cutoffs) pass(at int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock = max(c.clock, at)
}

// cut raises the user's cutoff to at, and reports whether it was lower.
func (c *cutoffs) cut(user string, at int64) bool {
	key := maphash.String(c.seed, user)
	c.mu.Lock()
	defer c.mu.Unlock()
	if at <= max(c.floor, c.old[key], c.young[key]) {
		return false
	}
	if len(c.young) >= c.size {
		c.floor, c.oldUntil = c.oldUntil, c.clock
		c.old, c.young = c.young, map[uint64]int64{}
	}
	c.young[key], c.clock = at, max(c.clock, at)
	return true
}

// of is the time before which the user's tokens are stale, or 0.
func (c *cutoffs) of(user string) int64 {
	key := maphash.String(c.seed, user)
	c.mu.RLock()
	defer c.mu.RUnlock()
	return max(c.floor, c.old[key], c.young[key])
}
