// Package webhook tells the operator's backend of events, in the Standard
// Webhooks format. Nothing that it does makes a caller wait.
package webhook

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	mathrand "math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/time/rate"
)

// Type names a kind of event.
type Type string

// docs/webhooks.md gives each type's data.
const (
	Online         Type = "user.online"
	Offline        Type = "user.offline"
	Unacknowledged Type = "message.unacknowledged"
	Review         Type = "board.review"
)

var types = []Type{Online, Offline, Unacknowledged, Review}

const (
	workers        = 16
	attemptTimeout = 10 * time.Second
	// The waits between attempts double from firstRetry, to about 17 minutes in all.
	firstRetry  = time.Second
	maxAttempts = 11
	// goodbye is how long Close goes on sending.
	goodbye = 2 * time.Second
	// minSecret is 24 bytes in base64, the least that the format allows.
	minSecret = 32
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	WebhookURL            string        `help:"Where to POST webhooks. Unset, none are sent." placeholder:"URL" secret:""`
	WebhookSecret         string        `help:"Signs webhooks: whsec_ and at least 24 random bytes in base64. Prefer the variable." placeholder:"SECRET" secret:""`
	WebhookEvents         []Type        `help:"The types of webhook to send. Unset, all of them." placeholder:"TYPE"`
	WebhookOfflineAfter   time.Duration `default:"10s"   help:"How long a user must have no session before user.offline."`
	WebhookUnacknowledged time.Duration `default:"1m"    help:"How long a durable message may go unacknowledged before message.unacknowledged." name:"webhook-unacknowledged-after"`
	WebhookQueue          int           `default:"10000" help:"Most webhooks that may wait to be sent or retried."`
}

// Sender delivers webhooks. A nil Sender wants none.
type Sender struct {
	settings Settings
	signer   *standardwebhooks.Webhook
	client   *http.Client
	log      *slog.Logger
	warn     rate.Sometimes

	// ready has room for all that are held, so putting one back never blocks.
	ready                      chan *hook
	held                       atomic.Int64
	delivered, failed, dropped atomic.Uint64

	closing chan struct{}
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

type hook struct {
	id       string
	body     []byte
	attempts int
}

// Check says what is wrong with s, naming each setting as its flag.
func (s Settings) Check() error {
	_, err := s.signer()
	return err
}

// signer is nil if no URL is set.
func (s Settings) signer() (*standardwebhooks.Webhook, error) {
	if s.WebhookURL == "" {
		return nil, nil
	}
	if u, err := url.Parse(s.WebhookURL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("--webhook-url is not an http:// or https:// URL")
	}
	signer, err := standardwebhooks.NewWebhook(s.WebhookSecret)
	if err != nil || len(strings.TrimPrefix(s.WebhookSecret, "whsec_")) < minSecret {
		return nil, errors.New(`--webhook-url needs BUZZ_WEBHOOK_SECRET (--webhook-secret), such as "whsec_$(openssl rand -base64 32)"`)
	}
	for _, t := range s.WebhookEvents {
		if !slices.Contains(types, t) {
			return nil, fmt.Errorf("--webhook-events has %q, which is not one of %v", t, types)
		}
	}
	return signer, nil
}

// New starts a Sender, or returns nil if no URL is set.
func New(settings Settings, log *slog.Logger) (*Sender, error) {
	signer, err := settings.signer()
	if signer == nil {
		return nil, err
	}
	s := &Sender{
		settings: settings, signer: signer, log: log, warn: rate.Sometimes{Interval: 10 * time.Second},
		ready: make(chan *hook, settings.WebhookQueue), closing: make(chan struct{}),
		client: &http.Client{
			Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: workers, IdleConnTimeout: time.Minute},
			Timeout:       attemptTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	s.life, s.stop = context.WithCancel(context.Background())
	for range workers {
		s.running.Go(s.work)
	}
	return s, nil
}

// Wants reports whether the operator has asked for webhooks of type t.
func (s *Sender) Wants(t Type) bool {
	return s != nil && (len(s.settings.WebhookEvents) == 0 || slices.Contains(s.settings.WebhookEvents, t))
}

// UnacknowledgedAfter is when a durable message becomes overdue.
func (s *Sender) UnacknowledgedAfter() time.Duration { return s.settings.WebhookUnacknowledged }

// Send queues a webhook, if it is wanted. If the queue is full it is dropped, and counted.
func (s *Sender) Send(t Type, data any) {
	if !s.Offer(t, data) {
		s.drop()
	}
}

func (s *Sender) drop() {
	s.dropped.Add(1)
	s.warn.Do(func() { s.log.Warn("webhooks are being dropped: more are waiting than --webhook-queue allows") })
}

// Offer is Send for a caller that can try again: it reports false if the queue
// is full. data must have a JSON form.
func (s *Sender) Offer(t Type, data any) bool {
	if !s.Wants(t) {
		return true
	}
	if s.held.Add(1) > int64(cap(s.ready)) {
		s.held.Add(-1)
		return false
	}
	body, err := json.Marshal(struct {
		Type      Type      `json:"type"`
		Timestamp time.Time `json:"timestamp"`
		Data      any       `json:"data"`
	}{t, time.Now().UTC(), data})
	if err != nil {
		panic(err)
	}
	s.ready <- &hook{id: "msg_" + rand.Text(), body: body}
	return true
}

// Close spends a moment on the webhooks that are ready, and abandons the rest.
func (s *Sender) Close() {
	close(s.closing)
	deadline := time.AfterFunc(goodbye, s.stop)
	s.running.Wait()
	deadline.Stop()
	s.stop()
	s.client.CloseIdleConnections()
	if left := s.held.Load(); left > 0 {
		s.log.Warn("stopping with webhooks unsent", "count", left)
	}
}

func (s *Sender) work() {
	for s.life.Err() == nil {
		select {
		case h := <-s.ready:
			s.attempt(h)
		case <-s.closing:
			if len(s.ready) == 0 {
				return
			}
		}
	}
}

func (s *Sender) attempt(h *hook) {
	err := s.post(h)
	if h.attempts++; err == nil {
		s.delivered.Add(1)
		s.held.Add(-1)
		return
	}
	s.warn.Do(func() { s.log.Warn("a webhook failed", "attempt", h.attempts, "of", maxAttempts, "error", err) })
	if h.attempts == maxAttempts {
		s.failed.Add(1)
		s.held.Add(-1)
		return
	}
	wait := firstRetry << (h.attempts - 1)
	time.AfterFunc(wait*3/4+mathrand.N(wait/2), func() { s.ready <- h })
}

func (s *Sender) post(h *hook) error {
	now := time.Now()
	signature, err := s.signer.Sign(h.id, now, h.body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(s.life, http.MethodPost, s.settings.WebhookURL, bytes.NewReader(h.body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, h.id)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	answer, err := s.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer answer.Body.Close()
	_, _ = io.CopyN(io.Discard, answer.Body, 64<<10) // so that the connection can be used again
	if answer.StatusCode/100 != 2 {
		return fmt.Errorf("the answer's status is %d", answer.StatusCode)
	}
	return nil
}
