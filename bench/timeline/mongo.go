package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	mongooptions "go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/store"
)

const (
	readers = 16
	// returning is how many users read again and again.
	returning = 1000
	postRate  = 20
)

// naivePost is a post as an app would store it by itself.
type naivePost struct {
	Author string `bson:"author"`
	N      int    `bson:"n"`
	Data   []byte `bson:"data"`
}

func (o *options) withNaive(ctx context.Context, do func(*mongo.Collection) error) error {
	url, err := connstring.ParseAndValidate(o.store)
	if err != nil || url.Database == "" {
		return errors.Join(errors.New("-store must be mongodb://HOST/DATABASE"), err)
	}
	client, err := mongo.Connect(mongooptions.Client().ApplyURI(o.store))
	if err != nil {
		return err
	}
	return errors.Join(do(client.Database(url.Database).Collection("naive")), client.Disconnect(ctx))
}

// copyForNaive stores as many posts as some users have, for the naive query.
func (o *options) copyForNaive(ctx context.Context, from, to int) error {
	return o.withNaive(ctx, func(posts *mongo.Collection) error {
		var all []naivePost
		for n := from * postsPerUser; n < to*postsPerUser; n++ {
			p := nthPost(n, o.users)
			all = append(all, naivePost{p.Author, n, p.Data})
		}
		if _, err := posts.InsertMany(ctx, all); err != nil || to < o.users {
			return err
		}
		_, err := posts.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.D{{Key: "author", Value: 1}, {Key: "n", Value: -1}}})
		return err
	})
}

// rate calls read from many goroutines with 0, 1, 2 and so on, up to most or until the time is up.
func (o *options) rate(ctx context.Context, most int, read func(ctx context.Context, n int) error) (perSecond float64, err error) {
	var next, done atomic.Int64
	began := time.Now()
	err = inParallel(ctx, readers, 0, readers, func(ctx context.Context, _ int) error {
		for n := int(next.Add(1) - 1); n < most && time.Since(began) < o.duration; n = int(next.Add(1) - 1) {
			if err := read(ctx, n); err != nil {
				return err
			}
			done.Add(1)
		}
		return nil
	})
	return float64(done.Load()) / time.Since(began).Seconds(), err
}

// naiveRate is spared looking up whom the user follows.
func (o *options) naiveRate(ctx context.Context) (perSecond float64, err error) {
	lists := make([][]string, returning)
	for user := range lists {
		lists[user] = followed(user, o.users)
	}
	top := mongooptions.Find().SetSort(bson.D{{Key: "n", Value: -1}}).SetLimit(feed.DefaultLimit)
	err = o.withNaive(ctx, func(posts *mongo.Collection) error {
		for range 3 { // the best counts, and the first warms the server up
			rate, err := o.rate(ctx, 1<<30, func(ctx context.Context, n int) error {
				cursor, err := posts.Find(ctx, bson.M{"author": bson.M{"$in": lists[n%returning]}}, top)
				if err != nil {
					return err
				}
				var page []naivePost
				return errors.Join(cursor.All(ctx, &page), full(len(page)))
			})
			if perSecond = max(perSecond, rate); err != nil {
				return err
			}
		}
		return nil
	})
	return perSecond, err
}

func full(posts int) error {
	if posts != feed.DefaultLimit {
		return fmt.Errorf("a page has %d posts", posts)
	}
	return nil
}

func (o *options) mongo(ctx context.Context) error {
	if err := o.requireLoaded(); err != nil {
		return err
	}
	naive, err := o.naiveRate(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("First pages a second on MongoDB, %d users. The naive query: %.0f.\n", o.users, naive)
	return withStore(ctx, "", o.store, func(db store.Store) error {
		cfg := feedConfig(db, feed.Hybrid)
		cfg.Shared = true
		return withFeed(cfg, func(f *feed.Feed) error {
			f.Start()
			stop := o.keepPosting(ctx, func(ctx context.Context, p feed.Post) error {
				_, err := f.Post(ctx, p, "")
				return err
			})
			return errors.Join(o.feedRates(ctx, f, naive), stop())
		})
	})
}

func (o *options) feedRates(ctx context.Context, f *feed.Feed, naive float64) error {
	order := seeded(3, 0).Perm(o.users)
	starting, others := order[:o.users/2], order[o.users/2:]
	measure := func(users []int, most int) (float64, error) {
		return o.rate(ctx, most, func(ctx context.Context, n int) error {
			page, err := f.Timeline(ctx, userName(users[n%len(users)]), feed.Query{})
			_ = page.JSON()
			return errors.Join(err, full(len(page.Posts)))
		})
	}
	cold, err := measure(starting, len(starting))
	if err != nil {
		return err
	}
	fmt.Printf("- A node that has just started, every reader new to it: %.0f, %.1f×\n", cold, cold/naive)
	// These pages name nearly every author, so the node has then seen most heads.
	err = inParallel(ctx, readers, 0, min(o.users, 4000), func(ctx context.Context, n int) error {
		_, err := f.Timeline(ctx, userName(starting[n%len(starting)]), feed.Query{})
		return err
	})
	fresh, errFresh := measure(others, len(others))
	again, errAgain := measure(others[:min(returning, len(others))], 1<<30)
	if err := errors.Join(err, errFresh, errAgain); err != nil {
		return err
	}
	o.judge(fresh >= 5*naive, "A warm node, every reader new to it: %.0f, %.1f× (5×)", fresh, fresh/naive)
	o.judge(again >= 5*naive, "A warm node, readers who return: %.0f, %.1f× (5×)", again, again/naive)
	return nil
}

// keepPosting posts until stop is called, so that caches have something to keep up with.
func (o *options) keepPosting(ctx context.Context, post func(context.Context, feed.Post) error) (stop func() error) {
	stopped, result := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for n, ticks := int(time.Now().UnixMilli()), time.Tick(time.Second/postRate); err == nil; n++ {
			select {
			case <-ticks:
				err = post(ctx, nthPost(n, o.users))
			case <-stopped:
				result <- nil
				return
			}
		}
		result <- err
	}()
	return func() error {
		close(stopped)
		return <-result
	}
}
