// Package feed keeps who follows whom and what they post, and answers with
// home timelines, as pages and live.
//
// Every change goes through one journal in the store, which orders it and makes
// it atomic. Each node follows the journal to keep its caches right and to push
// new posts, and catches up with it before it reads a page.
package feed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// Mode says how posts reach followers' timelines. Pages are the same in each.
type Mode string

// Pull and Push are Hybrid with a threshold of none and of no limit.
const (
	Hybrid Mode = "hybrid"
	Pull   Mode = "pull"
	Push   Mode = "push"
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	FeedMode       Mode          `default:"hybrid" enum:"hybrid,pull,push" help:"How posts reach timelines: hybrid, pull or push."`
	FeedThreshold  int           `default:"10000"       help:"In hybrid mode, an author with more active followers is pulled, not pushed."`
	FeedIdle       time.Duration `default:"120h"        help:"How long a user's timeline and saved pages are kept without a read."`
	FeedKeep       int           `default:"0"           help:"Keep only each author's last N posts. 0 keeps all."`
	FeedQuietHours string        `default:"02:00-05:00" help:"When, in UTC, posts beyond --feed-keep are removed."`
	MaxFollowing   int           `default:"10000"       help:"Most accounts that one user follows, in all graphs together."`
}

// Config is all that a Feed needs.
type Config struct {
	Settings
	Limits proto.Limits
	Store  store.Store
	// Shared says that the store is not the embedded one, so other nodes may write to it.
	Shared  bool
	Cluster Cluster
	// Memory is the budget for caches, in bytes.
	Memory int64
	Log    *slog.Logger
}

// Cluster spares nodes from racing for the journal, and tells them when it has
// grown. Pages are right without it: nodes that disagree only do more work.
type Cluster interface {
	Call(ctx context.Context, name, key string, req []byte) ([]byte, error)
	Broadcast(ctx context.Context, name string, req []byte) error
	Owns(key string) bool
}

const (
	// homeKey's home appends to the journal and does the background work.
	homeKey    = "$feed"
	commitCall = "feed.commit"
	nudgeCall  = "feed.nudge"
	tick       = time.Second
)

// Feed is one node's part in timelines. It is safe for concurrent use.
type Feed struct {
	cfg   Config
	db    store.Store
	quiet quietHours
	now   func() time.Time

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	commits  serial[*submission]
	syncs    serial[chan error]
	nudges   serial[struct{}]
	rebuilds chan *view
	// Each gathers keys of one shape, which keeps its queries simple.
	accountReads, postReads gatherer

	known known
	live  live
}

// Check says what is wrong with s, naming each setting as its flag.
func (s Settings) Check() error {
	switch {
	case s.FeedMode != Hybrid && s.FeedMode != Pull && s.FeedMode != Push:
		return fmt.Errorf("--feed-mode is %q, not hybrid, pull or push", s.FeedMode)
	case s.MaxFollowing > followingCeiling:
		return fmt.Errorf("--max-following must be at most %d", followingCeiling)
	}
	_, err := parseQuietHours(s.FeedQuietHours)
	return err
}

// New makes a Feed. Start begins its background work.
func New(cfg Config) (*Feed, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	quiet, _ := parseQuietHours(cfg.FeedQuietHours) // checked
	f := &Feed{cfg: cfg, db: cfg.Store, quiet: quiet, now: time.Now, rebuilds: make(chan *view, maxRebuilds)}
	f.life, f.end = context.WithCancel(context.Background())
	f.commits.run, f.syncs.run, f.nudges.run = f.commitAll, f.syncAll, f.nudgeAll
	f.accountReads.run, f.postReads.run = f.gatherAll, f.gatherAll
	f.known.init(cfg.Memory)
	f.live.init()
	return f, nil
}

// Handlers are what every node must answer Cluster's calls with, by name.
func (f *Feed) Handlers() map[string]func(ctx context.Context, key string, req []byte) ([]byte, error) {
	return map[string]func(context.Context, string, []byte) ([]byte, error){
		commitCall: f.serveCommit,
		nudgeCall:  f.serveNudge,
	}
}

// Start begins the background work, and takes up any that a crash left undone.
func (f *Feed) Start() {
	f.every(tick, "following the journal", f.recover)
	f.every(tick, "pushing posts to timelines", f.atHome(f.fanOut))
	f.every(time.Minute, "trimming the journal", f.atHome(f.trimJournal))
	f.every(time.Minute, "removing old posts", f.atHome(f.retain))
	f.background.Go(f.rebuildAll)
}

// Close stops the background work, and waits for it.
func (f *Feed) Close() {
	f.end()
	f.background.Wait()
	f.commits.close()
	f.nudges.close()
	f.syncs.close()
	f.accountReads.close()
	f.postReads.close()
	f.live.tasks.close()
}

func (f *Feed) every(d time.Duration, what string, job func(context.Context) error) {
	f.background.Go(func() {
		for f.rest(d) {
			f.report(what, job(f.life))
		}
	})
}

func (f *Feed) atHome(job func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !f.cfg.Cluster.Owns(homeKey) {
			return nil
		}
		return job(ctx)
	}
}

// rest waits for d, and reports whether the feed is still open.
func (f *Feed) rest(d time.Duration) bool {
	select {
	case <-f.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// report logs a background failure, unless it is an outage, which the store logs itself.
func (f *Feed) report(what string, err error) {
	if e, ok := errors.AsType[*proto.Error](err); err != nil && (!ok || e.RetryAfter == 0) {
		f.cfg.Log.Error(what, "error", err)
	}
}

func unavailable(why string) error {
	return proto.Errorf(proto.CodeUnavailable, "%s", why).After(time.Second)
}

func errStopped() error { return unavailable("the call was cancelled, or the node is stopping") }
