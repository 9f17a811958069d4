package edge

import (
	"slices"
	"sync"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// route is the subscriptions to one pattern on one shard, which owns subs.
type route struct {
	shard *shard
	subs  []*subscription
	stop  func() // set if it is a timeline's
}

// routes finds the shards that want an event.
type routes struct {
	mu    sync.RWMutex
	index topic.Index[[]*route]
}

// Deliver hands an event, or a notice of lost ones, to its subscribers on this
// node. It does not block. A topic's events must come in the order of their stamps.
func (srv *Server) Deliver(m *proto.Message) {
	if srv.census.Running() && !isNotice(m) {
		srv.census.Count(m.Topic, 1, len(m.Frame), 0)
	}
	var room [8][]*route
	srv.routes.mu.RLock()
	for _, matched := range srv.routes.index.Match(room[:0], m.Topic) {
		for _, r := range matched {
			r.shard.inbox.put(m, r)
		}
	}
	srv.routes.mu.RUnlock()
}

// add is called by the subscription's shard.
func (rs *routes) add(sh *shard, sub *subscription) {
	rs.mu.Lock()
	all, _ := rs.index.Get(sub.pattern)
	i := slices.IndexFunc(all, func(r *route) bool { return r.shard == sh })
	if i < 0 {
		i, all = len(all), append(all, &route{shard: sh})
		rs.index.Set(sub.pattern, all)
	}
	r := all[i]
	rs.mu.Unlock()
	sub.route, sub.place = r, len(r.subs)
	r.subs = append(r.subs, sub)
}

// remove is called by the subscription's shard, but not during a fan-out.
func (rs *routes) remove(sub *subscription) {
	r := sub.route
	last := len(r.subs) - 1
	r.subs[sub.place] = r.subs[last]
	r.subs[sub.place].place = sub.place
	r.subs[last] = nil
	if r.subs = r.subs[:last]; last > 0 {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	all, _ := rs.index.Get(sub.pattern)
	if all = slices.DeleteFunc(all, func(other *route) bool { return other == r }); len(all) == 0 {
		rs.index.Delete(sub.pattern)
	} else {
		rs.index.Set(sub.pattern, all)
	}
}
