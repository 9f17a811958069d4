package traffic

import (
	"context"
	"time"
)

var (
	started   = time.Now()
	startedAt = time.Duration(started.UnixNano())
)

// Now is the time since 1970, so that processes and browsers agree on it, but it
// advances with the monotonic clock. All measurements use it.
func Now() time.Duration { return startedAt + time.Since(started) }

// Sleep waits for d or for ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Await polls done until it holds, and reports whether it did within limit.
func Await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := Now() + limit; !done(); {
		if Now() > deadline || Sleep(ctx, 5*time.Millisecond) != nil {
			return false
		}
	}
	return true
}
