package inbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	maxMuted = 1000
	// mutesFor bounds how long a node that missed a change goes on without it.
	mutesFor = 10 * time.Minute
)

// mutes are a user's muted categories, in order.
type mutes struct {
	categories []string
	read       time.Time
}

func (m mutes) weight() uint32 {
	weight := 200
	for _, c := range m.categories {
		weight += 16 + len(c)
	}
	return uint32(weight)
}

// Muted lists the categories that a user has muted, in order.
func (s *Service) Muted(ctx context.Context, user string) ([]string, error) {
	if s.cfg.Store == nil {
		return nil, errNoStore()
	}
	// Calls that race each other may have passed the limit by a few.
	rows, err := s.cfg.Store.Scan(ctx, store.Preferences, store.Range{Parts: []string{user}, Limit: 8 * maxMuted}, store.Latest)
	categories := make([]string, len(rows))
	for i, row := range rows {
		categories[i] = row.Sort
	}
	return categories, err
}

// SetMuted mutes or unmutes a category, and returns those that are now muted.
// It holds on every node by then.
func (s *Service) SetMuted(ctx context.Context, user, category string, muted bool) ([]string, error) {
	ctx = context.WithoutCancel(ctx) // a write must not go without its announcement
	categories, err := s.Muted(ctx, user)
	if err != nil {
		return nil, err
	}
	key := store.Key{Part: user, Sort: category}
	op := store.Delete(key)
	categories = slices.DeleteFunc(categories, func(c string) bool { return c == category })
	if muted {
		if len(categories) >= maxMuted {
			return nil, proto.Errorf(proto.CodeLimit, "the user has muted %d categories, which is the limit", maxMuted)
		}
		op, categories = store.Put(store.Row{Key: key}), append(categories, category)
		slices.Sort(categories)
	}
	// A write that fails may have happened, so it is announced too.
	_, err = s.cfg.Store.Write(ctx, store.Preferences, []store.Op{op}, store.Synced)
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	return categories, cmp.Or(err, s.cfg.Homes.Broadcast(ctx, forgetCall, []byte(user)))
}

func (b *box) cachedMutes() ([]string, error) {
	if m, ok := b.mutes.GetIfPresent(b.user); ok && time.Since(m.read) < mutesFor {
		return m.categories, nil
	}
	b.workers <- struct{}{}
	defer func() { <-b.workers }()
	// The cache drops what a loader read if the user is invalidated meanwhile.
	b.mutes.Invalidate(b.user)
	m, err := b.mutes.Get(context.Background(), b.user, otter.LoaderFunc[string, mutes](func(ctx context.Context, user string) (mutes, error) {
		categories, err := b.Muted(ctx, user)
		return mutes{categories, time.Now()}, err
	}))
	return m.categories, err
}
