// Package api is the HTTP API that an app's backend calls.
package api

import (
	"bytes"
	"context"
	"crypto/subtle"
	"io"
	"net/http"
	"net/http/pprof"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/buzz/buzz/internal/auth"
	"github.com/buzz/buzz/internal/feed"
	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/inbox"
	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	publishPath = "/v1/publish"
	publishCall = http.MethodPost + " " + publishPath
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	MaxBatchEvents int `default:"1000"    help:"Most events in one publish call. Each of an event's users counts as one."`
	MaxBatchBytes  int `default:"8388608" help:"Largest body of a publish call, in bytes."`
}

// Config is all that an API needs.
type Config struct {
	Settings
	Limits proto.Limits
	// Key is the API key. KeyAlso, if set, is accepted too, while a secret is being replaced.
	Key, KeyAlso string
	// Node is this node's name.
	Node string
	// Public says that there are topics which need no token.
	Public bool

	Homes   Homes
	Edge    Edge
	Auth    *auth.Authority
	Revoker *auth.Revoker
	Inbox   *inbox.Service
	// Feed is nil in a cluster that has no shared store.
	Feed   *feed.Feed
	Boards *heat.Service
	// Backup writes a backup of the embedded store. It is nil with any other.
	Backup func(io.Writer) error
	// Endpoints are where clients connect. apiHost is the host name by which the
	// backend reached the API.
	Endpoints func(apiHost string) ([]proto.Endpoint, error)
	// Members are the cluster's live nodes.
	Members func() []Member
	// Ready says why the node should get no traffic.
	Ready func() error
	// Disconnect closes a user's sessions on every node.
	Disconnect func(ctx context.Context, user string) error
	Metrics    http.Handler
	Monitor    Monitor
	// Traces are this node's, and may be nil.
	Traces *monitor.Traces
}

// Homes is what the API needs from the homes of topics and users.
type Homes interface {
	// Publish calls done once, before it returns or later. p is not kept.
	Publish(p *topic.Publication, done func(topic.Receipt, error))
	State(ctx context.Context, name string) (topic.Snapshot, error)
	Locate(user string) []string
}

// publish is Homes.Publish, by way of the inbox for the events that need it.
func (c *Config) publish(p *topic.Publication, done func(topic.Receipt, error)) {
	if t := c.Traces.Of(p.User); t != nil {
		done = traceSend(t, p, done)
	}
	if p.ViaInbox() {
		c.Inbox.Send(p, done)
	} else {
		c.Homes.Publish(p, done)
	}
}

// Edge is what the API needs from the node's sessions.
type Edge interface {
	// Admit waits, for a bounded time, until the node can take another event.
	Admit(ctx context.Context, p *proto.Publish) error
}

// API is an http.Handler.
type API struct {
	cfg Config
	key []byte
	mux *http.ServeMux

	meters meters

	life context.Context // ends at Close
	end  context.CancelCauseFunc
	open sync.RWMutex // each stream and express holds it for reading
}

// New makes an API.
func New(cfg Config) *API {
	a := &API{cfg: cfg, key: []byte(cfg.Key), mux: http.NewServeMux(), meters: newMeters()}
	a.life, a.end = context.WithCancelCause(context.Background())

	described := humago.New(a.mux, humaConfig())
	a.registerPublish(described)
	a.registerCredentials(described)
	a.registerUsers(described)
	a.registerRevocations(described)
	a.registerInbox(described)
	a.registerMuted(described)
	a.registerBackup(described)
	a.registerPosts(described)
	a.registerRelations(described)
	a.registerBoards(described)
	a.registerTopics(described)
	a.registerPresence(described)
	a.registerStatus(described)
	a.registerStats(described)
	a.registerTrace(described)

	a.mux.HandleFunc("GET "+proto.StreamPath, a.serveStream)
	a.mux.Handle("GET /metrics", cfg.Metrics)
	a.mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	a.mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	a.mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	a.mux.HandleFunc("/", a.serveUnknown)
	return a
}

// Close ends the backends' streams, after answering what they had published,
// and makes the node report that it is not ready.
func (a *API) Close() {
	a.end(proto.Errorf(proto.CodeShutdown, "the node is stopping"))
	a.open.Lock()
	defer a.open.Unlock()
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began, metered := time.Now(), &statusWriter{ResponseWriter: w}
	a.route(metered, r)
	a.meters.record(r.Pattern, metered.status, time.Since(began))
}

// route leaves the call's name in r.Pattern, as ServeMux does.
func (a *API) route(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case isConsole(r):
		r.Pattern = "GET " + consolePath
		serveConsole(w, r)
	case path != healthPath && path != readyPath && !a.isKey([]byte(r.Header.Get("Authorization"))):
		w.Header().Set("WWW-Authenticate", "Bearer")
		problemOf(proto.Errorf(proto.CodeUnauthorized, "send the API key as Authorization: Bearer <key>")).write(w)
	case path == publishPath && r.Method == http.MethodPost:
		r.Pattern = publishCall
		a.servePublish(w, r)
	default:
		// Every body is JSON, whatever `curl -d` calls it.
		r.Header["Content-Type"] = jsonType
		r.URL.RawPath = escapeSegments(r.URL.RawPath)
		a.mux.ServeHTTP(w, r)
	}
}

// escapeSegments escapes what a caller left raw, such as the | in an id. net/url
// would drop such a path for its decoded form, in which a %2F splits a segment.
func escapeSegments(rawPath string) string {
	segments := strings.Split(rawPath, "/")
	for i, segment := range segments {
		if text, err := url.PathUnescape(segment); err == nil && strings.Trim(text, ".") != "" {
			segments[i] = url.PathEscape(text)
		}
	}
	return strings.Join(segments, "/")
}

// isKey checks the value of an Authorization header.
func (a *API) isKey(authorization []byte) bool {
	scheme, key, _ := bytes.Cut(authorization, []byte(" "))
	return is(scheme, "Bearer") && (subtle.ConstantTimeCompare(key, a.key) == 1 ||
		a.cfg.KeyAlso != "" && subtle.ConstantTimeCompare(key, []byte(a.cfg.KeyAlso)) == 1)
}

// serveUnknown answers as ServeMux would, but with a problem.
func (a *API) serveUnknown(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := a.mux.Handler(&http.Request{Method: method, URL: r.URL}); strings.HasPrefix(pattern, method) {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		problemOf(proto.Errorf(proto.CodeNotFound, "there is no %.100q; /openapi.json lists the calls", r.URL.Path)).write(w)
		return
	}
	allow := strings.Join(allowed, ", ")
	w.Header().Set("Allow", allow)
	newProblem(http.StatusMethodNotAllowed, proto.CodeInvalid, "this path takes "+allow).write(w)
}

func humaConfig() huma.Config {
	c := huma.DefaultConfig("buzz", "1")
	c.DocsPath = ""                        // its page loads scripts from a CDN
	c.SchemasPath, c.CreateHooks = "", nil // they add a $schema field to every answer
	c.RejectUnknownQueryParameters = true
	c.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"apiKey": {Type: "http", Scheme: "bearer"}}
	c.Security = []map[string][]string{{"apiKey": {}}}
	return c
}

// answer is the output of a call whose body is a T.
type answer[T any] struct{ Body T }

// register adds a call whose handler fails with a *proto.Error.
func register[I, O any](to huma.API, op huma.Operation, handle func(context.Context, *I) (*O, error)) {
	huma.Register(to, op, func(ctx context.Context, in *I) (*O, error) {
		out, err := handle(ctx, in)
		if err != nil {
			return nil, problemOf(err)
		}
		return out, nil
	})
}
