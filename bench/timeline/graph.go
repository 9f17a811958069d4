package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/store"
)

// graph is a file's follows, and the posts that have been made on it.
type graph struct {
	edges   []feed.Edge
	sources map[string][]string // each user, and whom they follow
	users   []string
	posts   map[string][]feed.ID
}

func checkGraph(ctx context.Context) error {
	file, err := os.Open(flag.Arg(1))
	if err != nil {
		return err
	}
	defer file.Close()
	g := &graph{sources: map[string][]string{}}
	_, err = feed.ReadCSV(file, func(e feed.Edge) error {
		g.edges = append(g.edges, e)
		g.sources[e.Follower] = append(g.sources[e.Follower], e.Follower, e.Followee)
		g.sources[e.Followee] = append(g.sources[e.Followee], e.Followee)
		return nil
	})
	g.users = slices.Sorted(maps.Keys(g.sources))
	for _, mode := range []feed.Mode{feed.Pull, feed.Hybrid, feed.Push} {
		if err == nil {
			err = withStore(ctx, "", "", func(db store.Store) error { return g.check(ctx, db, mode) })
		}
	}
	return err
}

// check reads every first page twice: with no timelines in the store, and then,
// after more posts and a restart, with them.
func (g *graph) check(ctx context.Context, db store.Store, mode feed.Mode) error {
	cfg := feedConfig(db, mode)
	cfg.FeedThreshold, g.posts = 50, map[string][]feed.ID{}
	err := withFeed(cfg, func(f *feed.Feed) error {
		return errors.Join(f.Import(ctx, "", g.edges), g.post(ctx, f, 1), g.readAll(ctx, f), g.post(ctx, f, 2), f.Settle(ctx), f.Settle(ctx))
	})
	if err = errors.Join(err, withFeed(cfg, func(f *feed.Feed) error { return g.readAll(ctx, f) })); err == nil {
		fmt.Printf("%s: %d follows; all %d users' first pages equal the naive query's, twice\n", mode, len(g.edges), len(g.users))
	}
	return err
}

func (g *graph) post(ctx context.Context, f *feed.Feed, seed int) error {
	ids := make([]feed.ID, 2*len(g.users))
	author := func(n int) string { return g.users[seeded(seed, n).IntN(len(g.users))] }
	err := inParallel(ctx, 1000, 0, len(ids), func(ctx context.Context, n int) error {
		receipt, err := f.Post(ctx, feed.Post{Author: author(n), Data: []byte("1")}, "")
		ids[n] = receipt.ID
		return err
	})
	for n, id := range ids {
		g.posts[author(n)] = append(g.posts[author(n)], id)
	}
	return err
}

func (g *graph) readAll(ctx context.Context, f *feed.Feed) error {
	for _, user := range g.users {
		var got, want []feed.ID
		for _, author := range slices.Compact(slices.Sorted(slices.Values(g.sources[user]))) {
			want = append(want, g.posts[author]...)
		}
		slices.Sort(want)
		slices.Reverse(want)
		page, err := f.Timeline(ctx, user, feed.Query{})
		if err := errors.Join(err, f.Settle(ctx)); err != nil {
			return err
		}
		for _, p := range page.Posts {
			got = append(got, p.ID)
		}
		if !slices.Equal(got, want[:min(len(want), feed.DefaultLimit)]) || (page.Next != "") != (len(want) > feed.DefaultLimit) {
			return fmt.Errorf("%s's first page is %v, of %v", user, got, want)
		}
	}
	return nil
}
