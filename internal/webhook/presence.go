package webhook

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	presenceBatch = 1000
	// maxChanges bounds the changes that wait for the store.
	maxChanges     = 1 << 17
	reconcileRetry = 5 * time.Second
)

// Homes is what Presence needs from the cluster.
type Homes interface {
	Owns(key string) bool
	Locate(user string) []string
}

// Presence sends Online and Offline from each user's home. It records in the
// store whom it has announced, so that if the home dies, the next one can say
// that they have left, and need not say again that they came.
type Presence struct {
	sender *Sender
	store  store.Store // may be nil
	homes  Homes

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	moved   chan struct{}
	wake    chan struct{}

	mu      sync.Mutex
	leaving map[string]*grace
	changes []change
}

type change struct {
	user   string
	online bool
	// inherited is an offline user who was found in the store, and not seen to leave.
	inherited bool
}

// grace is the time in which a user who has left may come back unremarked.
type grace struct {
	*time.Timer
	change
}

// NewPresence starts a Presence. db is nil in a cluster with no shared store.
func NewPresence(sender *Sender, db store.Store, homes Homes) *Presence {
	p := &Presence{
		sender: sender, store: db, homes: homes,
		moved: make(chan struct{}, 1), wake: make(chan struct{}, 1), leaving: map[string]*grace{},
	}
	p.life, p.stop = context.WithCancel(context.Background())
	p.running.Go(p.run)
	if db != nil {
		p.running.Go(p.reconcileUntilClosed)
	}
	return p
}

// Close leaves users in their grace period to the next home.
func (p *Presence) Close() {
	p.mu.Lock()
	p.stop()
	for _, g := range p.leaving {
		g.Stop()
	}
	p.mu.Unlock()
	p.running.Wait()
}

// HomesMoved must be called when the answers of Homes.Owns have changed.
func (p *Presence) HomesMoved() { ring(p.moved) }

func ring(bell chan struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

// Changed is told when a user's first session begins or their last ends.
func (p *Presence) Changed(user string, online bool) { p.note(change{user: user, online: online}) }

func (p *Presence) note(c change) {
	user := c.user
	p.mu.Lock()
	defer p.mu.Unlock()
	switch g := p.leaving[user]; {
	case p.life.Err() != nil:
	case c.online && g != nil:
		g.Stop()
		if delete(p.leaving, user); g.inherited {
			p.add(c) // their row may have gone since it was read, and the store will tell
		}
	case c.online:
		p.add(c)
	case g == nil:
		g = &grace{change: c}
		g.Timer = time.AfterFunc(p.sender.settings.WebhookOfflineAfter, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.leaving[user] == g {
				p.left(c)
			}
		})
		p.leaving[user] = g
	}
}

// left ends a grace period. It needs mu.
func (p *Presence) left(c change) {
	delete(p.leaving, c.user)
	// With a store, a new home finds the user there.
	if len(p.homes.Locate(c.user)) == 0 && (p.store == nil || p.homes.Owns(proto.UserTopic(c.user))) {
		p.add(c)
	}
}

func (p *Presence) add(c change) {
	if len(p.changes) == maxChanges {
		p.sender.drop()
		return
	}
	p.changes = append(p.changes, c)
	ring(p.wake)
}

func (p *Presence) run() {
	for open := true; open; {
		select {
		case <-p.wake:
		case <-p.life.Done():
			open = false
		}
		for batch := p.take(); len(batch) > 0; batch = p.take() {
			p.announce(batch)
		}
	}
}

// take gives the next changes, of which no two are one user's.
func (p *Presence) take() []change {
	p.mu.Lock()
	defer p.mu.Unlock()
	n, seen := 0, map[string]bool{}
	for ; n < min(len(p.changes), presenceBatch) && !seen[p.changes[n].user]; n++ {
		seen[p.changes[n].user] = true
	}
	batch := p.changes[:n]
	if p.changes = p.changes[n:]; len(p.changes) == 0 {
		p.changes = nil
	}
	return batch
}

func (p *Presence) announce(batch []change) {
	var known []int
	if p.store != nil {
		batch = p.withoutRepeats(batch)
		ops := make([]store.Op, len(batch))
		for i, c := range batch {
			if ops[i] = store.Delete(store.Key{Part: c.user}); c.online {
				ops[i] = store.Insert(store.Row{Key: store.Key{Part: c.user}})
			}
		}
		// If the store fails, saying too much is better than saying nothing.
		known, _ = p.store.Write(context.Background(), store.Presence, ops, store.Synced)
	}
	for i, c := range batch {
		data := struct {
			User string `json:"user"`
		}{c.user}
		if !c.online {
			p.sender.Send(Offline, data)
		} else if _, announced := slices.BinarySearch(known, i); !announced {
			p.sender.Send(Online, data)
		}
	}
}

// withoutRepeats drops the inherited users whose leaving was announced after their row was read.
func (p *Presence) withoutRepeats(batch []change) []change {
	var keys []store.Key
	for _, c := range batch {
		if c.inherited {
			keys = append(keys, store.Key{Part: c.user})
		}
	}
	rows, err := p.store.Get(context.Background(), store.Presence, keys, store.Latest)
	if err != nil {
		return batch
	}
	return slices.DeleteFunc(batch, func(c change) (gone bool) {
		if c.inherited {
			gone, rows = rows[0] == nil, rows[1:]
		}
		return gone
	})
}

// reconcileUntilClosed starts the grace period of this node's users who were
// announced by a node that is gone, or by this one before it stopped.
func (p *Presence) reconcileUntilClosed() {
	for {
		var retry <-chan time.Time
		err := store.Each(p.life, p.store, store.Presence, store.Page{Limit: presenceBatch}, store.Latest, func(row store.Row) error {
			p.suspect(row.Part)
			return nil
		})
		if err != nil {
			retry = time.After(reconcileRetry)
		}
		select {
		case <-p.life.Done():
			return
		case <-p.moved:
		case <-retry:
		}
	}
}

func (p *Presence) suspect(user string) {
	if p.homes.Owns(proto.UserTopic(user)) && len(p.homes.Locate(user)) == 0 {
		p.note(change{user: user, inherited: true})
	}
}
