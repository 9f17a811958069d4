package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/store"
)

// loaded is how far loading has got.
type loaded struct{ Users, Followers, Posts, Fans, Copied int }

func (o *options) progressFile() string { return filepath.Join(o.data, "loaded.json") }

func (o *options) progress() (at loaded, err error) {
	text, err := os.ReadFile(o.progressFile())
	if errors.Is(err, fs.ErrNotExist) {
		return loaded{Users: o.users}, os.MkdirAll(o.data, 0o700)
	} else if err != nil {
		return at, err
	}
	if err = json.Unmarshal(text, &at); err == nil && at.Users != o.users {
		err = fmt.Errorf("%s is for -users %d", o.data, at.Users)
	}
	return at, err
}

func (o *options) complete(at loaded) bool {
	posts := o.users * postsPerUser
	return at.Posts == posts && (o.store == "" && at.Fans == o.fans || o.store != "" && at.Copied == o.users)
}

func (o *options) requireLoaded() error {
	at, err := o.progress()
	if err == nil && !o.complete(at) {
		err = fmt.Errorf("run load first, with the same flags: %s has %+v", o.data, at)
	}
	return err
}

// load goes through the feed's own calls, in pull mode, so no user is active yet.
func (o *options) load(ctx context.Context) error {
	at, err := o.progress()
	if err != nil {
		return err
	}
	deadline := time.Now().Add(o.budget)
	return withStore(ctx, o.data, o.store, func(db store.Store) error {
		cfg := feedConfig(db, feed.Pull)
		cfg.Memory, cfg.Shared = 16<<20, o.store != ""
		return withFeed(cfg, func(f *feed.Feed) error {
			for !o.complete(at) && time.Now().Before(deadline) {
				if err := errors.Join(o.loadSome(ctx, f, &at), f.Settle(ctx)); err != nil {
					return err
				}
				text, _ := json.Marshal(at) // numbers always have a JSON form
				if err := os.WriteFile(o.progressFile(), text, 0o600); err != nil {
					return err
				}
			}
			fmt.Printf("%+v, complete: %v\n", at, o.complete(at))
			return nil
		})
	})
}

func (o *options) loadSome(ctx context.Context, f *feed.Feed, at *loaded) error {
	advance := func(count *int, by, end int) (from, to int) {
		from, *count = *count, min(*count+by, end)
		return from, *count
	}
	switch {
	case at.Followers < o.users:
		from, to := advance(&at.Followers, 1000, o.users)
		return f.Import(ctx, "", edgesOf(from, to, o.users))
	case at.Posts < o.users*postsPerUser:
		from, to := advance(&at.Posts, 10_000, o.users*postsPerUser)
		return postRange(ctx, f, from, to, o.users)
	case o.store != "":
		from, to := advance(&at.Copied, 2000, o.users)
		return o.copyForNaive(ctx, from, to)
	}
	var edges []feed.Edge
	for fan, to := advance(&at.Fans, 50_000, o.fans); fan < to; fan++ {
		if edges = append(edges, feed.Edge{Follower: fanName(fan), Followee: star}); fan < fewFollowers {
			edges = append(edges, feed.Edge{Follower: fanName(fan), Followee: nobody})
		}
	}
	return f.Import(ctx, "", edges)
}

func fanName(i int) string { return "fan" + strconv.Itoa(i) }
