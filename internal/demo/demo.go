// Package demo is the backend of the page that `buzz demo` serves. It does what
// any app's backend does: it hands out credentials, and it publishes.
package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/web"
)

const (
	pricesTopic   = "demo.prices"
	alertsTopic   = "demo.alerts"
	pointersTopic = "demo.pointers"

	pagePolicy = "default-src 'self'; connect-src 'self' https: ws: wss:; img-src data:; frame-ancestors 'none'"
)

var guestName = regexp.MustCompile(`^guest-[A-Z0-9]{6}$`)

// Run serves the demo on listener, against the node whose API is at apiURL,
// until ctx ends.
func Run(ctx context.Context, listener net.Listener, apiURL, apiKey string) error {
	node := api{apiURL, apiKey, &http.Client{Transport: new(http.Transport)}}
	defer node.http.CloseIdleConnections()
	backend, err := client.NewBackend(apiURL, apiKey, client.BackendOptions{HTTP: node.http})
	if err != nil {
		return err
	}
	defer func() { _ = backend.Close() }()

	feeds, trending := timelines{node}, board{node}
	server := &http.Server{Handler: handler(backend, feeds, trending), ReadHeaderTimeout: 10 * time.Second}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(listener) })
	group.Go(func() error { return runMarket(running, backend) })
	group.Go(func() error { return feeds.runBots(running) })
	group.Go(func() error { return trending.run(running) })
	group.Go(func() error {
		<-running.Done()
		return server.Close()
	})
	if err := group.Wait(); ctx.Err() == nil {
		return errors.Join(errors.New("the demo stopped"), err)
	}
	return nil
}

func handler(backend *client.Backend, feeds timelines, trending board) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(web.Files()))
	mux.HandleFunc("POST /credentials", func(w http.ResponseWriter, r *http.Request) { credentials(w, r, backend) })
	mux.Handle("POST /users/{user}/posts", feeds)
	mux.Handle("PUT /users/{user}/following/{bot}", feeds)
	mux.Handle("DELETE /users/{user}/following/{bot}", feeds)
	mux.Handle("POST /like", trending)
	mux.Handle("GET /console", http.RedirectHandler(feeds.url+"/console", http.StatusFound))
	sameOrigin := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !unspoofable(r.Host) {
			http.Error(w, "open the demo at localhost or at an IP address", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("Cache-Control", "no-store")
		sameOrigin.ServeHTTP(w, r)
	})
}

// unspoofable reports whether no DNS record decides what host means. Otherwise
// another site could point its own name here and read credentials.
func unspoofable(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost"
}

// credentials has no login to go by, so a page keeps its guest name by asking for it again.
func credentials(w http.ResponseWriter, r *http.Request, backend *client.Backend) {
	user := r.URL.Query().Get("user")
	if !guestName.MatchString(user) {
		user = "guest-" + rand.Text()[:6]
	}
	creds, err := backend.Credentials(r.Context(), client.CredentialsRequest{
		User:      user,
		Subscribe: []string{pricesTopic, alertsTopic, pointersTopic, boardTopic},
		Publish:   []string{pointersTopic},
		TTL:       10 * time.Minute,
	})
	if err != nil {
		http.Error(w, "the node gave no credentials: "+err.Error(), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(creds) // fails only if the page has gone
}
