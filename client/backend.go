package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/buzz/buzz/proto"
)

const (
	defaultInFlight = 8192
	maxAnswer       = 1 << 20
)

// BackendOptions configure a Backend. All are optional.
type BackendOptions struct {
	// HTTP makes the API's calls and opens the publish stream.
	HTTP *http.Client
	// TLS is for an https:// API with a private authority. HTTP, if set, has its own.
	TLS *tls.Config
	// MaxInFlight is the most publishes that may wait for an answer. The default is 8,192.
	MaxInFlight int
	// OfflineWait is how long publishes wait while the server answers none of
	// them. The default is 30 seconds, and the most is 4 minutes.
	OfflineWait time.Duration
}

// Message is an event from a backend, for either a Topic or a User.
type Message struct {
	Topic, User string
	Data        []byte
	Priority    proto.Priority
	Key         string
	// ID makes a repeat within five minutes a duplicate. After a lost connection,
	// a message that may have been accepted is sent again only if it has one.
	ID  string
	TTL time.Duration
	// Delete removes Key from the topic's current state.
	Delete bool
	// Durable keeps a message in its User's inbox until it is acknowledged.
	Durable bool
	// Category is a name that the User can mute.
	Category string
}

// CredentialsRequest says who a token is for and what it grants.
type CredentialsRequest struct {
	User        string   `json:"user,omitempty"`
	Device      string   `json:"device,omitempty"`
	Subscribe   []string `json:"subscribe,omitempty"`
	Publish     []string `json:"publish,omitempty"`
	PublishHigh []string `json:"publish_high,omitempty"`
	SharedKeys  []string `json:"shared_keys,omitempty"`
	// Info is JSON that others see of the user in a topic's presence.
	Info json.RawMessage `json:"info,omitempty"`
	// TTL is the token's life. The default is the server's.
	TTL time.Duration `json:"-"`
}

// Backend is a trusted server's client of the API. It is safe for concurrent use.
type Backend struct {
	api    *url.URL
	header http.Header
	http   *http.Client
	owned  bool // http is ours to close
	stream *pipeline
}

// NewBackend makes a Backend for the API at apiURL. It connects at first use.
func NewBackend(apiURL, apiKey string, opts BackendOptions) (*Backend, error) {
	api, err := url.Parse(apiURL)
	switch {
	case err != nil || api.Host == "" || api.Scheme != "http" && api.Scheme != "https":
		return nil, fmt.Errorf("buzz: the API's URL %q is not http://HOST:PORT or https://HOST:PORT", apiURL)
	case apiKey == "":
		return nil, errors.New("buzz: the API key is empty")
	case opts.HTTP != nil && opts.TLS != nil:
		return nil, errors.New("buzz: set TLS in the transport of the HTTP client, not beside it")
	case opts.MaxInFlight < 0 || opts.OfflineWait < 0:
		return nil, errors.New("buzz: MaxInFlight or OfflineWait is negative")
	}
	b := &Backend{api: api, header: http.Header{"Authorization": {"Bearer " + apiKey}}, http: opts.HTTP}
	if b.http == nil {
		transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: opts.TLS.Clone(), MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute}
		b.http, b.owned = &http.Client{Transport: transport}, true
	}
	wait := min(cmp.Or(opts.OfflineWait, defaultOfflineWait), retryWindow)
	b.stream = newPipeline(b.dialStream, cmp.Or(opts.MaxInFlight, defaultInFlight), wait)
	return b, nil
}

// Credentials makes what a Client, or a browser, needs to connect.
func (b *Backend) Credentials(ctx context.Context, req CredentialsRequest) (creds proto.Credentials, err error) {
	// JSON would replace such bytes, and the token would name somebody else.
	for _, name := range slices.Concat([]string{req.User, req.Device}, req.Subscribe, req.Publish, req.PublishHigh, req.SharedKeys) {
		if !utf8.ValidString(name) {
			return creds, proto.Errorf(proto.CodeInvalid, "%.80q is not UTF-8", name)
		}
	}
	body := struct {
		CredentialsRequest
		TTL string `json:"ttl,omitempty"`
	}{CredentialsRequest: req}
	if req.TTL != 0 {
		body.TTL = req.TTL.String()
	}
	encoded, err := json.Marshal(body)
	if err != nil {
		return creds, err
	}
	err = b.post(ctx, b.api.JoinPath("v1/credentials"), encoded, &creds)
	return creds, err
}

// Refresh says that a user's grants have changed. When it returns, their tokens
// are stale, and their clients fetch new credentials in place.
func (b *Backend) Refresh(ctx context.Context, user string) error {
	if user == "" {
		return proto.Errorf(proto.CodeInvalid, "the user is empty")
	}
	// With its dots as they are, the user ".." would be a step up the path.
	segment := strings.ReplaceAll(url.PathEscape(user), ".", "%2E")
	return b.post(ctx, b.api.JoinPath("v1/users", segment, "refresh"), nil, new(struct{}))
}

func (b *Backend) post(ctx context.Context, to *url.URL, body []byte, into any) error {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, to.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	post.Header = b.header.Clone()
	post.Header.Set("Content-Type", "application/json")
	answer, err := b.http.Do(post)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode/100 != 2 {
		return problem(answer)
	}
	if err := json.NewDecoder(io.LimitReader(answer.Body, maxAnswer)).Decode(into); err != nil {
		return fmt.Errorf("buzz: reading the API's answer: %w", err)
	}
	return nil
}

// problem turns an HTTP error into a *proto.Error.
func problem(answer *http.Response) *proto.Error {
	var body struct {
		Code   proto.Code
		Detail string
	}
	// A proxy's error is not JSON, and then the status says all there is.
	_ = json.NewDecoder(io.LimitReader(answer.Body, maxAnswer)).Decode(&body)
	code := proto.CodeInvalid
	switch status := answer.StatusCode; {
	case status == http.StatusUnauthorized:
		code = proto.CodeUnauthorized
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		code = proto.CodeUnavailable
	}
	seconds, _ := strconv.ParseUint(answer.Header.Get("Retry-After"), 10, 16)
	return &proto.Error{
		Code:       cmp.Or(body.Code, code),
		Message:    cmp.Or(body.Detail, "the API answered "+answer.Status),
		RetryAfter: time.Duration(seconds) * time.Second,
	}
}

// Publish sends a message and waits for the answer. A refusal is a *proto.Error.
func (b *Backend) Publish(ctx context.Context, m Message) (Result, error) {
	answered := make(chan outcome, 1)
	if err := b.PublishAsync(ctx, m, func(r Result, err error) { answered <- outcome{result: r, err: err} }); err != nil {
		return Result{}, err
	}
	select {
	case o := <-answered:
		return o.result, o.err
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	}
}

// anySize stands in for the server's limits, which the server applies itself.
var anySize = proto.Limits{MaxPayload: proto.MaxServerFrame, MaxTopic: proto.MaxServerFrame}

// PublishAsync copies a message into the pipeline, waiting only if that is
// full. Messages are accepted in the order of the calls. Unless it returns an
// error, done is called once, and must neither block nor call the Backend. If
// done is nil, Flush reports a failure.
func (b *Backend) PublishAsync(ctx context.Context, m Message, done func(Result, error)) error {
	f := proto.Publish{
		Topic: m.Topic, User: m.User, Data: m.Data, Priority: m.Priority,
		Key: m.Key, ID: m.ID, TTL: m.TTL, Category: m.Category,
		Flags: flag(m.Delete, proto.Delete) | flag(m.Durable, proto.Durable),
	}
	if err := anySize.CheckPublish(&f); err != nil {
		return err
	}
	return b.stream.add(ctx, &f, done)
}

// Flush waits until every message so far has had its answer. It returns the
// first failure since the last Flush among those with no callback.
func (b *Backend) Flush(ctx context.Context) error { return b.stream.flush(ctx) }

// Close fails the messages that have no answer yet: call Flush first.
func (b *Backend) Close() error {
	b.stream.close()
	if b.owned {
		b.http.CloseIdleConnections()
	}
	return nil
}
