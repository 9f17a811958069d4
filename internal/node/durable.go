package node

import (
	"context"
	"io"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/edge"
	"github.com/buzz/buzz/internal/auth"
	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/inbox"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

// The store's block cache and the inbox's caches each get cacheShare percent of
// the memory budget, up to maxCache.
const (
	cacheShare = 3
	maxCache   = 256 << 20
)

// Sends that wait for the store get backlogShare percent, but always room for two full batches.
const (
	backlogShare           = 10
	minBacklog, maxBacklog = 16 << 20, 128 << 20
)

// StoreDir is where the embedded store is in a data directory.
func StoreDir(data string) string { return filepath.Join(data, "store") }

// durable is the store and what is built on it.
type durable struct {
	// store is nil in a cluster that has no shared store.
	store      store.Store
	backup     func(io.Writer) error // nil unless the store is embedded
	hooks      *webhook.Sender       // nil without a URL
	inbox      *inbox.Service
	feed       *feed.Feed // nil without a store
	boards     *heat.Service
	revoker    *auth.Revoker
	presence   *webhook.Presence // may be nil
	collectors []prometheus.Collector
}

func (c *Config) sharesStore() bool { return c.Storage.Store != "" }

func (c *Config) cacheSize() int64 { return min(c.Memory.share(cacheShare), maxCache) }

func (n *Node) openStore() error {
	c := &n.cfg
	if c.Cluster.ClusterListen != "" && !c.sharesStore() {
		return nil // what one node kept would be lost to the others
	}
	config := store.Config{Settings: c.Storage, Cache: c.cacheSize(), Log: c.Log}
	if c.Data != "" {
		config.Dir = StoreDir(c.Data)
	}
	db, err := store.Open(context.Background(), config)
	if err != nil {
		return err
	}
	n.store, n.collectors = db, append(n.collectors, db)
	if !c.sharesStore() {
		n.backup = db.Backup
	}
	n.onClose(func() {
		if err := db.Close(); err != nil {
			c.Log.Error("closing the store", "error", err)
		}
	})
	return nil
}

func (n *Node) startWebhooks() (err error) {
	if n.hooks, err = webhook.New(n.cfg.Webhooks, n.cfg.Log); n.hooks != nil {
		n.collectors = append(n.collectors, n.hooks)
		n.onClose(n.hooks.Close)
	}
	return err
}

// pulls are needed by the edge before the inbox exists.
func (n *Node) pulls() map[string]edge.Method {
	return map[string]edge.Method{
		proto.InboxMethod: func(ctx context.Context, from *proto.Grants, data []byte) ([]byte, error) {
			return n.inbox.Request(ctx, from, data)
		},
	}
}

// startFeatures joins the features to the homes and the edge, before either serves.
func (n *Node) startFeatures() (err error) {
	c := &n.cfg
	if err := n.newFeed(); err != nil {
		return err
	}
	n.revoker, err = auth.NewRevoker(auth.RevokerConfig{
		Authority: n.auth, Store: n.store, Shared: c.sharesStore(), Sessions: n.edge, Broadcast: n.homes.Broadcast,
	})
	if err != nil {
		return err
	}
	n.homes.Handle(auth.RevokeCall, n.revoker.Handle)
	n.homes.Share(auth.RevokeCall, n.revoker.Linked)
	n.homes.OnOwnership(n.revoker.MembersChanged)

	n.inbox = inbox.New(inbox.Config{
		Settings: c.Inbox, Store: n.store, Shared: c.sharesStore(), Workers: max(c.Storage.StoreCalls/8, 1),
		Memory: c.cacheSize(), Backlog: min(max(c.Memory.share(backlogShare), minBacklog), maxBacklog),
		DedupeWindow: c.Topics.DedupeWindow, Homes: n.homes, Hooks: n.hooks, Log: c.Log,
	})
	for name, handler := range n.inbox.Handlers() {
		n.homes.Handle(name, handler)
	}
	n.homes.OnOwnership(n.inbox.HomesMoved)

	if n.hooks.Wants(webhook.Online) || n.hooks.Wants(webhook.Offline) {
		n.presence = webhook.NewPresence(n.hooks, n.store, n.homes)
		n.homes.OnUser(n.presence.Changed)
		n.homes.OnOwnership(n.presence.HomesMoved)
	}
	return n.joinBoards()
}

// closeFeatures comes after the edge has closed, and before the homes do.
func (n *Node) closeFeatures() {
	if n.presence != nil {
		n.presence.Close()
	}
	if n.feed != nil {
		n.feed.Close()
	}
	n.boards.Close()
	n.inbox.Close()
	n.revoker.Close()
}
