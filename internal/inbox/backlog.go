package inbox

import (
	"bytes"
	"context"
	"hash/maphash"

	"golang.org/x/sync/semaphore"
)

const (
	maxJobs = 32 << 10
	// largePayload is the size from which a payload is held once for all of its users.
	largePayload = 4 << 10
)

// backlog counts the jobs that wait or are under way. Service.mu guards it.
type backlog struct {
	jobs, bytes, budget int
	seed                maphash.Seed
	payloads            map[uint64]*payload // by hash
}

type payload struct {
	data  []byte
	hash  uint64
	sends int
}

// admit reports whether there is room for j, and if so gives its send a payload
// that is not the caller's.
func (l *backlog) admit(j job) bool {
	m := j.send
	if l.jobs >= maxJobs || m != nil && l.bytes >= l.budget {
		return false
	}
	l.jobs++
	l.bytes += j.size()
	switch {
	case m == nil:
	case len(m.Data) < largePayload:
		m.Data = bytes.Clone(m.Data)
	default:
		hash := maphash.Bytes(l.seed, m.Data)
		if m.payload = l.payloads[hash]; m.payload != nil && bytes.Equal(m.payload.data, m.Data) {
			l.bytes -= len(m.Data)
		} else {
			m.payload = &payload{data: bytes.Clone(m.Data), hash: hash}
			l.payloads[hash] = m.payload
		}
		m.Data = m.payload.data
		m.payload.sends++
	}
	return true
}

func (l *backlog) release(j job) {
	l.jobs--
	l.bytes -= j.size()
	if j.send == nil || j.send.payload == nil {
		return
	}
	p := j.send.payload
	if p.sends--; p.sends > 0 {
		l.bytes += len(p.data)
	} else {
		delete(l.payloads, p.hash)
	}
}

// copies bounds the large payloads that are being copied for one user each.
type copies struct {
	room *semaphore.Weighted
	size int64
}

func newCopies(size int64) copies { return copies{semaphore.NewWeighted(size), size} }

// take waits for room for sends. Small ones never wait.
func (c copies) take(sends []*send) (giveBack func()) {
	var size int64
	for _, m := range sends {
		if m.payload != nil {
			size += int64(len(m.Data))
		}
	}
	if size = min(size, c.size); size == 0 {
		return func() {}
	}
	_ = c.room.Acquire(context.Background(), size) // only its context can fail it
	return func() { c.room.Release(size) }
}
