package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"github.com/buzz/buzz/proto"
)

const (
	// Anybody can present an unknown key id, so fetches are rationed.
	fetchEvery = 2 * time.Second
	fetchBurst = 3
	// fetchTimeout bounds a fetch, and a token's wait for one.
	fetchTimeout = 5 * time.Second
	maxKeySet    = 1 << 20
)

// JWKS are the settings for tokens from an identity provider. The tags give
// each flag's default and help.
type JWKS struct {
	URL      string        `name:"jwks-url"      help:"Also accept RS256, ES256 and EdDSA tokens signed by the keys at this URL." placeholder:"URL"`
	Issuer   string        `name:"jwks-issuer"   help:"The iss claim that those tokens must have." placeholder:"ISS"`
	Audience string        `name:"jwks-audience" help:"The aud claim that those tokens must have." placeholder:"AUD"`
	Refresh  time.Duration `name:"jwks-refresh"  help:"Time between fetches of the keys, and so how long a withdrawn key still works." default:"5m"`
}

// Check says what is wrong with j, naming each setting as its flag.
func (j JWKS) Check() error {
	if j.URL+j.Issuer+j.Audience == "" {
		return nil
	}
	if j.URL == "" || j.Issuer == "" || j.Audience == "" {
		return errors.New("--jwks-url, --jwks-issuer and --jwks-audience must be set together")
	}
	if u, err := url.Parse(j.URL); err != nil || !secure(u) {
		return errors.New("--jwks-url must be an https URL, or an http one on loopback")
	}
	return nil
}

func secure(u *url.URL) bool {
	local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && local
}

// keySet follows a JWKS. One goroutine fetches; the library's own client would
// fetch during start-up and once for each waiting token.
type keySet struct {
	JWKS
	log    *slog.Logger
	client *http.Client
	keys   keyfunc.Keyfunc

	next    atomic.Pointer[fetch] // the one that has not begun
	wanted  chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

type fetch struct {
	done chan struct{}
	err  error
}

func newKeySet(settings JWKS, log *slog.Logger) (*keySet, error) {
	keys, err := keyfunc.New(keyfunc.Options{Storage: jwkset.NewMemoryStorage(), UseWhitelist: []jwkset.USE{"", jwkset.UseSig}})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	k := &keySet{JWKS: settings, log: log, keys: keys, wanted: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{})}
	k.client = &http.Client{
		Timeout:   fetchTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(r *http.Request, via []*http.Request) error {
			if !secure(r.URL) || len(via) > 3 {
				return errors.New("too many redirects, or one away from https")
			}
			return nil
		},
	}
	k.next.Store(&fetch{done: make(chan struct{})})
	go k.run(ctx)
	return k, nil
}

func (k *keySet) close() {
	k.stop()
	<-k.stopped
}

func (k *keySet) run(ctx context.Context) {
	defer close(k.stopped)
	ration := rate.NewLimiter(rate.Every(fetchEvery), fetchBurst)
	for ration.Wait(ctx) == nil {
		f := k.next.Swap(&fetch{done: make(chan struct{})})
		f.err = k.load(ctx)
		close(f.done)
		if f.err != nil && ctx.Err() == nil {
			k.log.Warn("could not fetch --jwks-url; the keys already known stay in use", "error", f.err)
		}
		select {
		case <-ctx.Done():
		case <-k.wanted:
		case <-time.After(k.Refresh):
		}
	}
}

func (k *keySet) load(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, k.URL, nil)
	if err != nil {
		return err
	}
	resp, err := k.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer was %s", resp.Status)
	}
	var set jwkset.JWKSMarshal
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxKeySet)).Decode(&set); err != nil || set.Keys == nil {
		return errors.New("the answer is not a key set of at most 1 MiB")
	}
	var keys []jwkset.JWK
	for _, m := range set.Keys {
		// Providers also list keys of kinds that we don't use.
		if key, err := jwkset.NewJWKFromMarshal(m, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{}); err == nil {
			keys = append(keys, key)
		}
	}
	return k.keys.Storage().KeyReplaceAll(ctx, keys)
}

// find returns the key for t, after a new fetch if there is none.
func (k *keySet) find(ctx context.Context, t *jwt.Token) (any, error) {
	if key, ok := k.known(t); ok {
		return key, nil
	}
	f := k.next.Load()
	select {
	case k.wanted <- struct{}{}:
	default:
	}
	fetched := false
	select {
	case <-f.done:
		fetched = f.err == nil
	case <-ctx.Done():
	case <-time.After(fetchTimeout):
	}
	if key, ok := k.known(t); ok {
		return key, nil
	}
	if !fetched {
		return nil, proto.Errorf(proto.CodeUnavailable, "the identity provider's keys could not be fetched").After(fetchEvery)
	}
	return nil, unauthorized("the identity provider has no key with the token's kid and alg")
}

func (k *keySet) known(t *jwt.Token) (key any, ok bool) {
	key, err := k.keys.Keyfunc(t)
	set, noKid := key.(jwt.VerificationKeySet)
	return key, err == nil && (!noKid || len(set.Keys) > 0)
}

// checkParties keeps out tokens that the provider made for another service.
func (k *keySet) checkParties(c *claims) error {
	if c.Issuer != k.Issuer {
		return unauthorized("the token's iss is not this server's jwks-issuer")
	}
	if !slices.Contains(c.Audience, k.Audience) {
		return unauthorized("the token's aud does not have this server's jwks-audience")
	}
	return nil
}
