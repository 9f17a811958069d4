package traffic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// orderly is how many clients dial at a time when nobody is in a hurry.
	orderly     = 32
	dialTimeout = 30 * time.Second
)

// Audience describes a fleet.
type Audience struct {
	Size int
	// Prefix starts each user's name. Traffic for users goes to those with its own.
	Prefix string
	// Subscriber is what the members have in common. The fleet sets its user and handlers.
	Subscriber
}

// Observer is told of each delivery to a fleet's member.
type Observer func(member int, s Stamp, at time.Duration)

// Drop is the end of a connection.
type Drop struct {
	At  time.Duration
	Why error
}

// Fleet is a number of clients.
type Fleet struct {
	// Gaps counts the servers' gap notices, and Damaged the payloads with no stamp.
	Gaps, Damaged atomic.Int64
	// Dialled counts the connections made.
	Dialled atomic.Int64
	// Dropped counts the members that have lost their connection since they last dialled.
	Dropped   atomic.Int64
	FirstDrop atomic.Pointer[Drop]

	members  []member
	observer atomic.Pointer[Observer]
}

type member struct {
	dial    Dial
	conn    io.Closer
	dropped atomic.Bool
}

// NewFleet gets credentials for an audience, and does not connect it yet.
func NewFleet(ctx context.Context, a Audience, prepare func(ctx context.Context, member int, sub Subscriber) (Dial, error)) (*Fleet, error) {
	f := &Fleet{members: make([]member, a.Size)}
	f.Observe(func(int, Stamp, time.Duration) {})
	return f, f.Each(ctx, orderly, func(ctx context.Context, i int) (err error) {
		f.members[i].dial, err = prepare(ctx, i, f.subscriber(a, i))
		return err
	})
}

func (f *Fleet) subscriber(a Audience, i int) Subscriber {
	sub := a.Subscriber
	sub.User = a.Prefix + strconv.Itoa(i)
	sub.OnEvent = func(data []byte, at time.Duration) {
		if stamp, ok := readStamp(data); ok {
			(*f.observer.Load())(i, stamp, at)
		} else {
			f.Damaged.Add(1)
		}
	}
	sub.OnGap = func() { f.Gaps.Add(1) }
	sub.OnDrop = func(why error) {
		if !f.members[i].dropped.Swap(true) {
			f.Dropped.Add(1)
			f.FirstDrop.CompareAndSwap(nil, &Drop{Now(), why})
		}
	}
	return sub
}

// Size is the number of members.
func (f *Fleet) Size() int { return len(f.members) }

// Observe sends deliveries to o from now on.
func (f *Fleet) Observe(o Observer) { f.observer.Store(&o) }

// Each calls do for every member, for limit of them at a time, until one fails.
func (f *Fleet) Each(ctx context.Context, limit int, do func(ctx context.Context, member int) error) error {
	return each(ctx, len(f.members), limit, do)
}

func each(ctx context.Context, n, limit int, do func(context.Context, int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, i) })
	}
	return errors.Join(group.Wait(), context.Cause(ctx))
}

// Dial connects one member, in place of any connection that it has.
func (f *Fleet) Dial(ctx context.Context, i int) error {
	f.hangUp(i)
	conn, err := f.members[i].dial(ctx)
	if err != nil {
		return fmt.Errorf("connecting client %d: %w", i, err)
	}
	f.members[i].conn = conn
	f.Dialled.Add(1)
	return nil
}

func (f *Fleet) hangUp(i int) {
	m := &f.members[i]
	if m.conn != nil {
		_ = m.conn.Close() // The server may have closed it first.
		m.conn = nil
	}
	if m.dropped.Swap(false) {
		f.Dropped.Add(-1)
	}
}

// Connect dials, a few at a time, the members that have no connection or have lost it.
func (f *Fleet) Connect(ctx context.Context) error {
	var absent []int
	for i := range f.members {
		if m := &f.members[i]; m.conn == nil || m.dropped.Load() {
			absent = append(absent, i)
		}
	}
	return each(ctx, len(absent), orderly, func(ctx context.Context, i int) error {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return f.Dial(ctx, absent[i])
	})
}

// Disconnect closes every member's connection.
func (f *Fleet) Disconnect(ctx context.Context) error {
	return f.Each(ctx, orderly, func(_ context.Context, i int) error {
		f.hangUp(i)
		return nil
	})
}
