package main

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	followings   = 130
	postsPerUser = 10
	postSize     = 900
	cacheMemory  = 512 << 20
)

func userName(i int) string { return "u" + strconv.Itoa(i) }

func seeded(kind, i int) *rand.Rand { return rand.New(rand.NewPCG(uint64(kind), uint64(i))) }

// followed is whom a user follows. Low numbers are popular.
func followed(user, users int) (authors []string) {
	for r := seeded(1, user); len(authors) < followings; {
		x := r.Float64()
		if i := int(x * x * float64(users)); i != user && !slices.Contains(authors, userName(i)) {
			authors = append(authors, userName(i))
		}
	}
	return authors
}

func edgesOf(from, to, users int) (edges []feed.Edge) {
	for user := from; user < to; user++ {
		for _, author := range followed(user, users) {
			edges = append(edges, feed.Edge{Follower: userName(user), Followee: author})
		}
	}
	return edges
}

// nthPost is by any user, and is random letters, which compress little.
func nthPost(n, users int) feed.Post {
	r, data := seeded(2, n), make([]byte, postSize)
	for i := range data {
		data[i] = 'a' + byte(r.IntN(26))
	}
	data[0], data[postSize-1] = '"', '"'
	return feed.Post{Author: userName(r.IntN(users)), Data: data}
}

// inParallel calls do with each number from from up to to.
func inParallel(ctx context.Context, workers, from, to int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() (err error) {
			for i := from + worker; i < to && err == nil; i += workers {
				err = do(ctx, i)
			}
			return err
		})
	}
	return group.Wait()
}

func postRange(ctx context.Context, f *feed.Feed, from, to, users int) error {
	return inParallel(ctx, 2000, from, to, func(ctx context.Context, n int) error {
		_, err := f.Post(ctx, nthPost(n, users), "")
		return err
	})
}

// openStore keeps rows in memory if it is given neither a directory nor a URL.
func openStore(ctx context.Context, data, url string) (*store.DB, error) {
	c := store.Config{Settings: store.Settings{Store: url, StoreTimeout: time.Minute, StoreCalls: 4096, StorePool: 16}, Cache: 256 << 20}
	if data != "" {
		c.Dir = filepath.Join(data, "store")
	}
	return store.Open(ctx, c)
}

func feedConfig(db store.Store, mode feed.Mode) feed.Config {
	return feed.Config{
		Settings: feed.Settings{FeedMode: mode, FeedThreshold: 10_000, FeedIdle: 120 * time.Hour, FeedQuietHours: "02:00-05:00", MaxFollowing: 10_000},
		Limits:   proto.Limits{MaxPayload: 64 << 10}, Store: db, Memory: cacheMemory, Log: slog.Default(),
	}
}

// withFeed runs do on a node's feed, with empty caches and without the rest of the node.
func withFeed(cfg feed.Config, do func(*feed.Feed) error) (err error) {
	cluster := new(solo)
	cfg.Cluster = cluster
	if cluster.feed, err = feed.New(cfg); err != nil {
		return err
	}
	defer cluster.feed.Close()
	return do(cluster.feed)
}

func withStore(ctx context.Context, data, url string, do func(store.Store) error) error {
	db, err := openStore(ctx, data, url)
	if err != nil {
		return err
	}
	return errors.Join(do(db), db.Close())
}

type solo struct{ feed *feed.Feed }

func (*solo) Owns(string) bool                                { return true }
func (*solo) Broadcast(context.Context, string, []byte) error { return nil }
func (s *solo) Call(ctx context.Context, name, key string, req []byte) ([]byte, error) {
	return s.feed.Handlers()[name](ctx, key, req)
}
