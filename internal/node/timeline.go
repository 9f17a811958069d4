package node

import (
	"context"

	"github.com/buzz/buzz/edge"
	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/proto"
)

// feedShare is the most that timelines' caches take of the memory budget, in percent.
const feedShare = 5

// newFeed leaves n.feed nil in a cluster that has no shared store.
func (n *Node) newFeed() (err error) {
	c := &n.cfg
	if n.store == nil {
		return nil
	}
	n.feed, err = feed.New(feed.Config{
		Settings: c.Feed, Limits: c.Limits, Store: n.store, Shared: c.sharesStore(),
		Cluster: n.homes, Memory: c.Memory.share(feedShare), Log: c.Log,
	})
	if err != nil {
		return err
	}
	n.collectors = append(n.collectors, n.feed.Collectors()...)
	for name, handler := range n.feed.Handlers() {
		n.homes.Handle(name, handler)
	}
	return nil
}

// startFeed comes once the homes are running.
func (n *Node) startFeed() error {
	if n.feed != nil {
		n.feed.Start()
	}
	return nil
}

func (n *Node) methods() map[string]edge.Method {
	return map[string]edge.Method{
		proto.TimelineMethod: func(ctx context.Context, from *proto.Grants, data []byte) ([]byte, error) {
			if n.feed == nil {
				return nil, feed.ErrNoStore()
			}
			return n.feed.Request(ctx, from, data)
		},
	}
}

func (n *Node) watchTimeline(ctx context.Context, user, graph string, deliver func(*proto.Message), lost func(error)) error {
	if n.feed == nil {
		return feed.ErrNoStore()
	}
	return n.feed.Watch(ctx, user, graph, feed.Listener{Deliver: deliver, Lost: lost})
}
