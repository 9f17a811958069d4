package feed

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

const (
	// liveOrigin stamps live posts, whose N is the journal's on every node.
	liveOrigin = 2
	watchTries = 8
	// maxLiveLag bounds the records that wait to be pushed. Past it, listeners start again.
	maxLiveLag = 10 * time.Second
	// A post's answer gets a head start on a crowd of followers, whose
	// connections would otherwise all be ahead of it in the scheduler.
	crowd     = 100
	headStart = 2 * time.Millisecond
)

// Listener is one subscription to a home timeline. Neither function may block.
type Listener struct {
	Deliver func(*proto.Message)
	// Lost says that posts have been missed, and that no more will come.
	Lost func(error)
}

// live pushes the journal's posts to the listeners on this node. Follows and
// blocks come in the same order, so each post meets the relations of its moment.
type live struct {
	tasks serial[func()]
	count atomic.Int64 // of listeners

	// Only tasks use the rest.
	byUser   map[string]map[string]*watcher // and then by graph
	byAuthor map[string]map[*watcher]struct{}
}

// watcher is a timeline that has listeners. Its viewer is its own to change.
type watcher struct {
	viewer
	listeners map[*Listener]struct{}
	sent      ID // the stamp of the last change that it got
}

func (l *live) init() {
	l.byUser, l.byAuthor = map[string]map[string]*watcher{}, map[string]map[*watcher]struct{}{}
	l.tasks.run = func(tasks []func()) {
		for _, task := range tasks {
			task()
		}
	}
}

// Watch has listener given every change to a user's timeline from its return
// until ctx ends: each post as in a page, or its id and author with "deleted".
func (f *Feed) Watch(ctx context.Context, user, graph string, listener Listener) (err error) {
	if graph, err = graphNamed(graph); err != nil {
		return err
	}
	l := &f.live
	l.count.Add(1) // from now, so that no nudge is ignored
	defer func() {
		if err != nil {
			l.count.Add(-1)
		}
	}()
	for range watchTries {
		if err := f.current(ctx); err != nil {
			return err
		}
		at := f.known.position()
		v, err := f.viewOf(ctx, user, graph)
		if err != nil {
			return err
		}
		if keep(&f.known, relationsKey(user), at, func() { l.tasks.add(func() { l.join(&v.viewer, &listener) }) }) {
			context.AfterFunc(ctx, func() { l.tasks.add(func() { l.leave(user, graph, &listener) }) })
			return nil
		}
	}
	return unavailable("the user's follows keep changing")
}

func (l *live) join(v *viewer, listener *Listener) {
	w := l.byUser[v.user][v.graph]
	if w == nil {
		w = &watcher{viewer: viewer{v.user, v.graph, slices.Clone(v.following), maps.Clone(v.blocks)}, listeners: map[*Listener]struct{}{}}
		put(l.byUser, v.user, v.graph, w)
		for _, follow := range w.following {
			put(l.byAuthor, follow.author, w, struct{}{})
		}
	}
	w.listeners[listener] = struct{}{}
}

func (l *live) leave(user, graph string, listener *Listener) {
	l.count.Add(-1)
	w := l.byUser[user][graph]
	if w == nil {
		return
	}
	if delete(w.listeners, listener); len(w.listeners) == 0 {
		remove(l.byUser, user, graph)
		for _, follow := range w.following {
			remove(l.byAuthor, follow.author, w)
		}
	}
}

func put[K comparable, V any](index map[string]map[K]V, name string, key K, value V) {
	if index[name] == nil {
		index[name] = map[K]V{}
	}
	index[name][key] = value
}

func remove[K comparable, V any](index map[string]map[K]V, name string, key K) {
	if delete(index[name], key); len(index[name]) == 0 {
		delete(index, name)
	}
}

// reset follows a jump in the journal, after which nobody's relations are known.
func (l *live) reset() { l.tasks.add(l.loseAll) }

func (l *live) loseAll() {
	for _, graphs := range l.byUser {
		for _, w := range graphs {
			for listener := range w.listeners {
				listener.Lost(unavailable("the node fell behind with posts"))
			}
		}
	}
	clear(l.byUser)
	clear(l.byAuthor)
}

func (l *live) take(rec record, now func() time.Time) {
	if l.count.Load() == 0 {
		return
	}
	taken := now()
	l.tasks.add(func() {
		for _, c := range rec.changes {
			waited := now().Sub(taken)
			if waited > maxLiveLag {
				l.loseAll()
				return
			}
			switch c.kind {
			case posted, deleted:
				if len(l.byAuthor[c.Author]) >= crowd {
					time.Sleep(headStart - waited)
				}
				l.send(c)
			case followed, unfollowed:
				l.follow(c)
			case blocked, unblocked:
				l.block(c.Author, blocking, c.other, c.kind == blocked)
				l.block(c.other, blockedBy, c.Author, c.kind == blocked)
			}
		}
	})
}

func (l *live) follow(c *change) {
	w := l.byUser[c.Author][c.graph]
	if w == nil {
		return
	}
	if w.following = w.following.set(c, 0); c.kind == followed {
		put(l.byAuthor, c.other, w, struct{}{})
	} else {
		remove(l.byAuthor, c.other, w)
	}
}

func (l *live) block(user string, way block, other string, on bool) {
	for _, w := range l.byUser[user] {
		if w.blocks == nil {
			w.blocks = map[string]block{}
		}
		if on {
			w.blocks[other] |= way
		} else if w.blocks[other] &^= way; w.blocks[other] == 0 {
			delete(w.blocks, other)
		}
	}
}

// send costs work only for those who are listening, and encodes the post once.
func (l *live) send(c *change) {
	var frame []byte
	messages := map[string]*proto.Message{} // by graph
	offer := func(w *watcher) {
		if w.sent == c.stamp || !w.atHome(&c.Post) {
			return
		}
		if w.sent = c.stamp; frame == nil {
			frame = codec.Append(nil, &proto.Event{N: uint64(c.stamp), Data: c.json()})
		}
		m := messages[w.graph]
		if m == nil {
			m = &proto.Message{Stamp: proto.Stamp{Origin: liveOrigin, N: uint64(c.stamp)}, Topic: topicOf(w.graph), Frame: frame}
			messages[w.graph] = m
		}
		for listener := range w.listeners {
			listener.Deliver(m)
		}
	}
	for w := range l.byAuthor[c.Author] {
		offer(w)
	}
	for _, user := range append([]string{c.Author}, c.Mentions...) {
		for _, w := range l.byUser[user] {
			offer(w)
		}
	}
}

func topicOf(graph string) string {
	if graph == DefaultGraph {
		return proto.HomeTopic("")
	}
	return proto.HomeTopic(graph)
}

func (c *change) json() []byte {
	if c.kind == deleted {
		return append(c.appendHead(nil), `,"deleted":true}`...)
	}
	return c.appendJSON(nil)
}
