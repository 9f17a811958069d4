package client

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/buzz/buzz/proto"
)

const fetchTimeout = 30 * time.Second

var (
	errSameToken = errors.New("buzz: the token has not changed")
	errOtherUser = errors.New("buzz: the new token is another user's, which takes a new session")
)

// auth is what a client knows of its credentials.
type auth struct {
	creds proto.Credentials
	// doubted asks for new credentials, though these will do if none come.
	doubted bool
	// refusal is why the server last turned a token away, and refused is that token.
	refusal *proto.Error
	refused string
	tried   string // the last session's token
	// given is from SetToken. It stands until the callback changes its answer.
	given    string
	answered *string
}

func (a *auth) usable() bool {
	return len(a.creds.Endpoints) > 0 && (a.refusal == nil || a.refused != a.creds.Token)
}

// cached reports whether the credentials are from an earlier run.
func (a *auth) cached() bool { return a.answered == nil }

func (a *auth) accept(creds proto.Credentials) {
	answer := creds.Token
	if a.answered != nil && *a.answered != answer {
		a.given = ""
	}
	a.creds, a.doubted, a.answered = creds, false, &answer
	if a.given != "" {
		a.creds.Token, a.creds.ExpiresAt = a.given, time.Time{}
	}
}

// fetch asks the app for credentials, with mu released. An answer that comes
// after ctx has ended is ignored.
func (c *Client) fetch(ctx context.Context) error {
	c.mu.Unlock()
	limited, cancel := context.WithTimeout(ctx, fetchTimeout)
	creds, err := c.askApp(limited)
	cancel()
	c.mu.Lock()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("buzz: fetching credentials: %w", err)
	case len(creds.Endpoints) == 0:
		return errors.New("buzz: the credentials name no endpoint")
	}
	c.auth.accept(creds)
	c.saveSoon()
	return nil
}

// askApp leaves behind a call that outlasts ctx, as one that closes the client does.
func (c *Client) askApp(ctx context.Context) (proto.Credentials, error) {
	var creds proto.Credentials
	done := make(chan error, 1)
	go func() {
		var err error
		creds, err = c.opts.Credentials(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return creds, err
	case <-ctx.Done():
		return proto.Credentials{}, ctx.Err()
	}
}

// ensureCredentials gets credentials that are worth an attempt.
func (c *Client) ensureCredentials(ctx context.Context) error {
	a := &c.auth
	expired := !a.creds.ExpiresAt.IsZero() && time.Now().After(a.creds.ExpiresAt)
	if a.usable() && !a.doubted && !expired {
		return nil
	}
	err := c.fetch(ctx)
	switch {
	case ctx.Err() == nil && a.usable():
		return nil
	case err != nil:
		return err
	}
	// The app has only the token that was refused.
	final := &closeError{cause: a.refusal, advice: proto.Stop}
	a.refusal, a.doubted = nil, true
	return final
}

// SetToken replaces the token: in place if the client is connected, and
// reviving it if it has stopped. It is for apps that use Fixed credentials.
func (c *Client) SetToken(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.auth.given, c.auth.creds.Token, c.auth.creds.ExpiresAt = token, token, time.Time{}
	c.retry.hurry()
	c.changed.broadcast()
	if c.state.Status == Stopped {
		c.setState(State{Status: Connecting})
	} else if s := c.session; s != nil && s.welcomed {
		s.renew()
	}
}

// renewal is the state of a session's token.
type renewal struct {
	token   string
	expires time.Time
	timer   *time.Timer
	// due asks for a fetch that starts from now on.
	due, renewing bool
	// stale says that the server waits for a new token.
	stale bool
	// forbidden subscriptions wait for one fetch, and paused ones for stale to end.
	forbidden, paused []*binding
}

// expiresIn plans the next renewal, at a time that differs between clients.
func (s *session) expiresIn(left time.Duration) {
	if left > 0 {
		s.expires = time.Now().Add(left)
		s.renewAfter(left/10*7 + rand.N(left/8+1))
	}
}

func (s *session) renewAfter(d time.Duration) {
	stopTimer(s.timer)
	s.timer = s.after(d, s.renew)
}

// renew fetches a token and offers it to the server.
func (s *session) renew() {
	s.due = true
	if !s.renewing && s.alive() {
		s.renewing = true
		s.c.workers.Go(s.renewLoop)
	}
}

// markStale notes that the server refuses everything until it has a new token.
func (s *session) markStale() {
	if !s.stale {
		s.stale = true
		s.renew()
	}
}

func (s *session) renewLoop() {
	c := s.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for failures := 0; s.due && s.alive(); {
		s.due = false
		if err := s.renewOnce(); err != nil {
			s.due = true
			c.mu.Unlock()
			sleep(s.ctx, retryAfter(err)+backoff(failures))
			c.mu.Lock()
			failures++
		}
	}
	s.renewing = false
}

func retryAfter(err error) time.Duration {
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		return refusal.RetryAfter
	}
	return 0
}

func (s *session) renewOnce() error {
	waiting := len(s.forbidden)
	if err := s.c.fetch(s.ctx); err != nil {
		return err
	}
	err := s.offer(s.c.auth.creds.Token)
	if !s.alive() || retryAfter(err) > 0 {
		return err
	}
	// These have had their one fetch, so the server's next word is final.
	for _, b := range s.forbidden[:waiting] {
		b.sub.refetched = true
		s.rebind(b)
	}
	s.forbidden = s.forbidden[waiting:]
	if errors.Is(err, errSameToken) {
		if left := time.Until(s.expires); left > 2*time.Second {
			s.renewAfter(left / 2)
		}
		return nil
	}
	return err
}

// offer sends a token and waits for the server's verdict.
func (s *session) offer(token string) error {
	if token == s.token && !s.stale { // a refusal may have crossed this token's acceptance
		return errSameToken
	}
	if user, known := subject(token); known && user != s.user {
		s.end(errOtherUser)
		return errOtherUser
	}
	frame := &proto.Token{Token: token}
	_, err := s.exchange(s.ctx, frame, &frame.Seq)
	if err == nil {
		s.token = token
	}
	return err
}

// subject is the user whom a token claims to name. Only the server verifies it.
func subject(token string) (user string, known bool) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return "", token == ""
	}
	var claims struct{ Sub string }
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	known = err == nil && json.Unmarshal(payload, &claims) == nil
	return claims.Sub, known
}

// tokenAccepted acts on a TokenOK, in its place among the server's frames.
func (s *session) tokenAccepted(left time.Duration) {
	s.expiresIn(left)
	s.stale = false
	for _, b := range s.paused {
		s.rebind(b)
	}
	s.paused = nil
	s.c.changed.broadcast()
}
