// Package monitor is what an operator watches a node with: traces of single
// users, and a census of topics. Both run only while somebody keeps asking.
package monitor

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// Lease is how long a trace or a census goes on after it was last asked for.
	Lease = 30 * time.Second
	// MaxTraces is how many users may be traced at once.
	MaxTraces = 16
	// keptSteps is how far a reader may fall behind on one node.
	keptSteps = 4096
)

// Traces are a node's running traces. The zero value has none, and so has nil.
type Traces struct {
	mu     sync.Mutex
	byUser atomic.Pointer[map[string]*Trace] // copied on write; nil while empty
}

// Trace is the latest steps of one user on one node.
type Trace struct {
	// Guarded by Traces.mu.
	expiry *time.Timer
	until  time.Time

	mu sync.Mutex
	// Steps are numbered from the time of the start in microseconds, so a position
	// in an earlier trace is below first.
	first, next uint64
	ring        []Step
}

// Of returns the user's trace, or nil. With no traces it costs one load.
func (ts *Traces) Of(user string) *Trace {
	if ts == nil {
		return nil
	}
	if all := ts.byUser.Load(); all != nil {
		return (*all)[user]
	}
	return nil
}

// Renew starts the user's trace, or keeps it going for another Lease. The call
// that starts it has its ended called, once Of no longer returns the trace.
func (ts *Traces) Renew(user string, ended func()) (*Trace, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.Of(user)
	if t == nil {
		all := ts.copy()
		if len(all) >= MaxTraces {
			return nil, proto.Errorf(proto.CodeLimit, "%d users are being traced, which is the most at once", MaxTraces).After(Lease)
		}
		start := uint64(time.Now().UnixMicro())
		t = &Trace{first: start, next: start}
		t.expiry = time.AfterFunc(Lease, func() {
			if ts.expire(user, t) {
				ended()
			}
		})
		all[user] = t
		ts.byUser.Store(&all)
	}
	t.until = time.Now().Add(Lease)
	return t, nil
}

func (ts *Traces) copy() map[string]*Trace {
	all := map[string]*Trace{}
	if old := ts.byUser.Load(); old != nil {
		maps.Copy(all, *old)
	}
	return all
}

// expire ends a trace, unless it has been renewed.
func (ts *Traces) expire(user string, t *Trace) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if left := time.Until(t.until); left > 0 {
		t.expiry.Reset(left)
		return false
	}
	all := ts.copy()
	if delete(all, user); len(all) == 0 {
		ts.byUser.Store(nil)
	} else {
		ts.byUser.Store(&all)
	}
	return true
}

// Add records a step at the present time, in place of the oldest if the trace is full.
func (t *Trace) Add(s Step) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.Time = time.Now().UTC(); len(t.ring) < keptSteps {
		t.ring = append(t.ring, s)
	} else {
		t.ring[(t.next-t.first)%keptSteps] = s
	}
	t.next++
}

// Page is part of a trace.
type Page struct {
	Steps []Step
	// Next is the position to read from next time.
	Next uint64
	// Missed counts the steps that were replaced before they were read.
	Missed uint64
	// Interrupted says that the position was in a trace that has since ended.
	Interrupted bool
}

// Read returns the steps from a position on. Position 0 asks for all that are kept.
func (t *Trace) Read(from uint64) Page {
	t.mu.Lock()
	defer t.mu.Unlock()
	page, oldest := Page{Next: t.next}, t.next-uint64(len(t.ring))
	switch {
	case from == 0:
		from = oldest
	case from < t.first || from > t.next:
		page.Interrupted, from = true, oldest
	case from < oldest:
		page.Missed, from = oldest-from, oldest
	}
	for ; from < t.next; from++ {
		page.Steps = append(page.Steps, t.ring[(from-t.first)%keptSteps])
	}
	return page
}
