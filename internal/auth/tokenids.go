package auth

import (
	"hash/maphash"
	"maps"
	"sync"
)

// maxTokenIDs keeps the revoked ids under about 40 MB.
const maxTokenIDs = 1_000_000

// tokenIDs holds the ids of revoked tokens, by hash, until those expire. A
// collision can cost a client a new token, but never revives a revoked one.
type tokenIDs struct {
	seed maphash.Seed

	mu    sync.RWMutex
	until map[uint64]int64 // in microseconds
}

func newTokenIDs() *tokenIDs { return &tokenIDs{seed: maphash.MakeSeed(), until: map[uint64]int64{}} }

// add reports whether id is new.
func (t *tokenIDs) add(id string, until int64) bool {
	key := maphash.String(t.seed, id)
	t.mu.Lock()
	defer t.mu.Unlock()
	was, known := t.until[key]
	t.until[key] = max(was, until)
	return !known
}

func (t *tokenIDs) has(id string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return id != "" && len(t.until) > 0 && t.until[maphash.String(t.seed, id)] != 0
}

func (t *tokenIDs) full() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.until) >= maxTokenIDs
}

func (t *tokenIDs) expire(now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.until, func(_ uint64, until int64) bool { return until < now })
}
