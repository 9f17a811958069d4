package auth

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// RevokeCall names the broadcast that Revoker.Handle answers.
const RevokeCall = "auth.revoke"

const (
	// A node reads the store again this often, in case it has missed a broadcast.
	reloadEvery      = 5 * time.Minute
	reloadRetry      = 5 * time.Second
	reloadPage       = 2000
	broadcastTimeout = 10 * time.Second
	// With no store, a node can tell another of at least this many.
	keptRecent = 50_000
)

// The kinds of revocation. Each is the sort key of a stored row, in the
// partition of the user or the token id.
const (
	refreshed = "refresh"
	banned    = "user"
	withdrawn = "token"
)

type revocation struct {
	Kind, Name string
	// At is a user's cutoff, or when a token expires, in microseconds.
	At int64
}

// apply reports whether r was news.
func (a *Authority) apply(r revocation) bool {
	switch r.Kind {
	case refreshed:
		return a.cutoffs.cut(r.Name, r.At)
	case banned:
		a.cutoffs.pass(r.At)
		return a.bans.cut(r.Name, r.At)
	case withdrawn:
		return a.revoked.add(r.Name, r.At)
	}
	return false
}

// Sessions are a node's. Each method applies Authority.Current to some, and waits.
type Sessions interface {
	Recheck(user string)
	RecheckTokens(ids map[string]bool)
}

// RevokerConfig is all that a Revoker needs.
type RevokerConfig struct {
	Authority *Authority
	// Store is nil in a cluster that has no shared store.
	Store store.Store
	// Shared says that other nodes write to Store too.
	Shared   bool
	Sessions Sessions
	// Broadcast runs Handle on every node.
	Broadcast func(ctx context.Context, name string, req []byte) error
}

// Revoker makes refreshes and revocations hold on every node, and after a restart.
type Revoker struct {
	cfg     RevokerConfig
	moved   chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	recent []revocation // kept only if there is no store
}

// NewRevoker returns once the Authority knows all that the store does.
func NewRevoker(cfg RevokerConfig) (*Revoker, error) {
	r := &Revoker{cfg: cfg, moved: make(chan struct{}, 1)}
	if err := r.load(context.Background()); err != nil {
		return nil, fmt.Errorf("reading the revoked tokens: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.running.Go(func() { r.keepUp(ctx) })
	return r, nil
}

// Close stops reading the store.
func (r *Revoker) Close() {
	r.stop()
	r.running.Wait()
}

// MembersChanged must be called when nodes come or go, since broadcasts may have been missed.
func (r *Revoker) MembersChanged() {
	select {
	case r.moved <- struct{}{}:
	default:
	}
}

// Refresh makes every token issued to user until now stale.
func (r *Revoker) Refresh(ctx context.Context, user string) error {
	return r.spread(ctx, revocation{refreshed, user, r.cfg.Authority.cutoffs.tick()})
}

// RevokeUser revokes every token issued to user until now, and closes their sessions.
func (r *Revoker) RevokeUser(ctx context.Context, user string) error {
	return r.revoke(ctx, revocation{banned, user, r.cfg.Authority.cutoffs.tick()})
}

// RevokeToken revokes the tokens that have id, which expire by until, and closes their sessions.
func (r *Revoker) RevokeToken(ctx context.Context, id string, until time.Time) error {
	if r.cfg.Authority.revoked.full() {
		return proto.Errorf(proto.CodeLimit, "%d tokens are revoked and yet to expire, which is the limit: revoke the user instead", maxTokenIDs)
	}
	return r.revoke(ctx, revocation{withdrawn, id, until.Add(maxSkew).UnixMicro()})
}

func (r *Revoker) revoke(ctx context.Context, rev revocation) error {
	if err := r.spread(ctx, rev); err != nil || r.cfg.Store != nil {
		return err
	}
	return proto.Errorf(proto.CodeInvalid, "the live nodes have applied it, but only in memory: a cluster needs --store mongodb://… to keep it")
}

// spread tells the nodes and the store at once, so that neither's failure holds up the other.
func (r *Revoker) spread(ctx context.Context, rev revocation) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), broadcastTimeout)
	defer cancel()
	req, err := json.Marshal([]revocation{rev})
	if err != nil {
		return err
	}
	told := make(chan error, 1)
	go func() { told <- r.cfg.Broadcast(ctx, RevokeCall, req) }()
	if r.cfg.Store != nil {
		row := store.Row{Key: store.Key{Part: rev.Name, Sort: rev.Kind}, Value: binary.BigEndian.AppendUint64(nil, uint64(rev.At))}
		if rev.Kind == withdrawn {
			row.Expires = time.UnixMicro(rev.At)
		}
		_, err = r.cfg.Store.Write(ctx, store.Revocations, []store.Op{store.Raise(row)}, store.Synced)
	}
	return cmp.Or(err, <-told)
}

// Handle answers RevokeCall.
func (r *Revoker) Handle(_ context.Context, _ string, req []byte) ([]byte, error) {
	var revs []revocation
	if err := json.Unmarshal(req, &revs); err != nil {
		return nil, err
	}
	for _, rev := range revs {
		if r.cfg.Authority.apply(rev) && r.cfg.Store == nil {
			r.remember(rev)
		}
	}
	r.enforce(revs)
	return nil, nil
}

// enforce has the sessions that revs touch checked again.
func (r *Revoker) enforce(revs []revocation) {
	tokens := map[string]bool{}
	for _, rev := range revs {
		if rev.Kind == withdrawn {
			tokens[rev.Name] = true
		} else {
			r.cfg.Sessions.Recheck(rev.Name)
		}
	}
	if len(tokens) > 0 {
		r.cfg.Sessions.RecheckTokens(tokens)
	}
}

func (r *Revoker) remember(rev revocation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent = append(r.recent, rev); len(r.recent) == 2*keptRecent {
		r.recent = slices.Clone(r.recent[keptRecent:])
	}
}

// Linked must be called at each new link to a node, since either may have missed a
// broadcast. It gives the requests for that node's Handle, if there is no store to read.
func (r *Revoker) Linked() (requests [][]byte) {
	r.MembersChanged()
	r.mu.Lock()
	defer r.mu.Unlock()
	for revs := range slices.Chunk(r.recent, reloadPage) {
		req, _ := json.Marshal(revs) // strings and numbers can't fail
		requests = append(requests, req)
	}
	return requests
}

func (r *Revoker) load(ctx context.Context) error {
	if r.cfg.Store == nil {
		return nil
	}
	var news []revocation
	err := store.Each(ctx, r.cfg.Store, store.Revocations, store.Page{Limit: reloadPage}, store.Latest, func(row store.Row) error {
		if len(row.Value) != 8 {
			return errors.New("a stored revocation is damaged")
		}
		if rev := (revocation{row.Sort, row.Part, int64(binary.BigEndian.Uint64(row.Value))}); r.cfg.Authority.apply(rev) {
			news = append(news, rev)
		}
		return nil
	})
	r.enforce(news)
	return err
}

func (r *Revoker) keepUp(ctx context.Context) {
	for wait := reloadEvery; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.moved:
		case <-time.After(wait):
		}
		r.cfg.Authority.revoked.expire(time.Now().UnixMicro())
		if wait = reloadEvery; r.cfg.Shared && r.load(ctx) != nil {
			wait = reloadRetry
		}
	}
}
