package node

import (
	"cmp"
	"context"

	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

// boardsShare is the percentage of the memory budget that boards may take by default.
const boardsShare = 20

// Boards are the settings of trending boards.
type Boards struct {
	heat.Settings `embed:""`
	HeatMemory    Size `default:"0" help:"Most memory for the boards whose home is this node. 0 means a fifth of --memory."`
}

// joinBoards comes before the homes start, and n.boards.Start after.
func (n *Node) joinBoards() error {
	c := &n.cfg
	rules, err := heat.NewRules(c.Boards.Settings)
	if err != nil {
		return err
	}
	n.boards = heat.New(heat.Config{
		Rules: rules, Memory: cmp.Or(int64(c.Boards.HeatMemory), c.Memory.share(boardsShare)),
		Store: n.store, Homes: n.homes, Publish: n.publishKeyed, Log: c.Log,
		Announce: func(a heat.Announcement) { n.hooks.Send(webhook.Review, a) },
	})
	n.homes.Handle(heat.CallName, n.boards.Serve)
	n.homes.OnOwnership(n.boards.Rehome)
	return nil
}

func (n *Node) publishKeyed(ctx context.Context, name, key string, data []byte) error {
	done := make(chan error, 1)
	n.homes.Publish(&topic.Publication{Publish: proto.Publish{Topic: name, Key: key, Data: data}}, func(_ topic.Receipt, err error) { done <- err })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
