// Package node assembles one buzz server from its parts.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/buzz/buzz/certs"
	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/edge"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/auth"
	"github.com/buzz/buzz/proto"
)

// apiGoodbye is how long calls in progress may take once the node is closing.
const apiGoodbye = 3 * time.Second

// Node is a running server.
type Node struct {
	cfg      Config // with its defaults and secrets filled in
	secret   string
	identity identities
	// What the second cluster secret makes acceptable too.
	apiKeyAlso, tokenSecretAlso string
	// selfSigned are the certificates that this node or a peer may have made itself.
	selfSigned []certs.Source
	draining   atomic.Bool
	auth       *auth.Authority
	homes      *cluster.Node
	edge       *edge.Server
	api        *api.API
	watcher    watcher
	durable

	undo    []func() // run in reverse by Close
	closing sync.Once
}

// Start checks cfg and returns a node that is serving.
func Start(cfg Config) (*Node, error) {
	n := &Node{cfg: cfg}
	n.onClose(func() { n.cfg.Sockets.close() })
	steps := []func() error{n.cfg.check, n.cfg.FillDefaults, n.loadSecrets, n.listen, n.loadIdentity, n.startAuth, n.startWebhooks, n.openStore, n.startEdge, n.startFeed, n.startAPI, n.announce, n.startACME}
	for _, step := range steps {
		if err := step(); err != nil {
			n.Close()
			return nil, err
		}
	}
	return n, nil
}

// Close finishes the API's calls, tells the clients why it stops, and waits.
func (n *Node) Close() {
	n.closing.Do(func() {
		for i := len(n.undo) - 1; i >= 0; i-- {
			n.undo[i]()
		}
	})
}

func (n *Node) onClose(f func()) { n.undo = append(n.undo, f) }

// Addr is the UDP address that clients connect to.
func (n *Node) Addr() net.Addr { return n.cfg.Sockets.UDP.LocalAddr() }

// APIURL is where this machine reaches the HTTP API, if it has a listener.
func (n *Node) APIURL() string {
	if n.cfg.Sockets.API == nil {
		return ""
	}
	scheme := "http://"
	if n.cfg.secureAPI() {
		scheme = "https://"
	}
	return scheme + reachable(n.cfg.Sockets.API.Addr(), loopback)
}

// APIKey is the key that the HTTP API wants.
func (n *Node) APIKey() string { return n.cfg.APIKey }

// Handler is the HTTP API, for calling it without a socket.
func (n *Node) Handler() http.Handler { return n.api }

// Credentials are what POST /v1/credentials gives. With no user they have no token.
func (n *Node) Credentials(g proto.Grants, ttl time.Duration) (c proto.Credentials, err error) {
	if c.Endpoints, err = n.endpoints(loopback); err == nil && g.User != "" {
		c.Token, c.ExpiresAt, err = n.auth.Mint(g, ttl)
	}
	return c, err
}

// FillDefaults works out the settings whose defaults depend on the machine.
func (c *Config) FillDefaults() (err error) {
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	if c.Node == "" {
		if c.Node, err = os.Hostname(); err != nil {
			return fmt.Errorf("set --node, because the host's name is unknown: %w", err)
		}
	}
	if c.Memory == 0 {
		c.Memory, err = defaultMemory()
	}
	if c.MaxSessions == 0 {
		c.MaxSessions = int(c.Memory.share(sessionsShare) / sessionCost)
	}
	return err
}

func (n *Node) loadSecrets() (err error) {
	c := &n.cfg
	if c.APIKey == "" {
		n.apiKeyAlso = derive(c.ClusterSecretAlso, apiKeyName)
	}
	if c.TokenSecret == "" {
		n.tokenSecretAlso = derive(c.ClusterSecretAlso, tokenSecretName)
	}
	if c.APIKey, err = c.ensure(apiKeyName, c.APIKey); err != nil {
		return err
	}
	if c.TokenSecret, err = c.ensure(tokenSecretName, c.TokenSecret); err != nil {
		return err
	}
	n.secret, err = c.ensure(nodeSecretName, "")
	return err
}

func (n *Node) startAuth() (err error) {
	c := &n.cfg
	if n.auth, err = auth.New(auth.Config{Secret: c.TokenSecret, SecretAlso: n.tokenSecretAlso, JWKS: c.JWKS, Limits: c.Limits, Log: c.Log}); err == nil {
		n.onClose(n.auth.Close)
	}
	return err
}

func (n *Node) listen() (err error) {
	if c := &n.cfg; c.Sockets.UDP == nil {
		c.Sockets, err = listen(c.Listen, c.APIListen)
	}
	return err
}

func (n *Node) startEdge() (err error) {
	c := &n.cfg
	n.homes = n.newHomes()
	n.edge, err = edge.New(edge.Config{
		Settings: c.Settings, Limits: c.Limits, Node: c.Node,
		QueueMemory: c.Memory.share(queuesShare), MaxSessions: c.MaxSessions,
		Homes: n.homes, Verify: n.auth.Verify, Current: n.auth.Current, Pulls: n.pulls(), Log: c.Log,
		Methods: n.methods(), Timeline: n.watchTimeline, Traces: &n.watcher.traces,
	})
	if err != nil {
		return err
	}
	if err := n.startFeatures(); err != nil {
		n.edge.Close()
		return err
	}
	n.watcher.join(n)
	n.onClose(n.homes.Close)
	n.onClose(n.closeFeatures)
	n.onClose(n.edge.Close)
	if err := n.homes.Start(n.edge); err != nil {
		return err
	}
	n.boards.Start()
	return n.edge.Serve(edge.Listeners{
		UDP: c.Sockets.UDP, TCP: c.Sockets.TCP, PlainTCP: c.PlainTCP,
		TLS:        certs.ServerConfig(n.identity.clients, n.secret),
		ResetKey:   certs.Derive(n.secret, "stateless reset "+c.Node),
		AddressKey: certs.Derive(n.secret, "address token"),
	})
}

func (n *Node) startAPI() error {
	c := &n.cfg
	metrics := prometheus.NewRegistry()
	n.api = api.New(api.Config{
		Settings: c.API, Limits: c.Limits, Key: c.APIKey, KeyAlso: n.apiKeyAlso, Node: c.Node, Public: len(c.PublicSubscribe) > 0,
		Homes: n.homes, Edge: n.edge, Auth: n.auth, Endpoints: n.endpoints, Members: n.members,
		Ready: n.ready, Disconnect: n.disconnect,
		Revoker: n.revoker, Inbox: n.inbox, Feed: n.feed, Boards: n.boards, Backup: n.backup,
		Metrics: promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}), Monitor: &n.watcher, Traces: &n.watcher.traces,
	})
	n.register(metrics)
	if c.Sockets.API != nil {
		n.serveAPI()
	}
	n.onClose(n.api.Close)
	return nil
}

func (n *Node) serveAPI() {
	server := &http.Server{
		Handler:           n.api,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		WriteTimeout:      2 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    32 << 10,
		ErrorLog:          slog.NewLogLogger(n.cfg.Log.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(n.apiListener()); !errors.Is(err, http.ErrServerClosed) {
			n.cfg.Log.Error("the API stopped", "error", err)
		}
	})
	n.onClose(func() {
		ctx, cancel := context.WithTimeout(context.Background(), apiGoodbye)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
		serving.Wait()
	})
}
