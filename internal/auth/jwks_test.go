package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"github.com/buzz/buzz/proto"
)

func newECKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// provider serves a JWKS, or an error while it has none.
type provider struct {
	settings JWKS
	set      atomic.Pointer[jwkset.JWKSMarshal]
	fetches  atomic.Int64
}

func newProvider(t *testing.T, keys map[string]any) *provider {
	p := new(provider)
	p.offer(keys)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		p.fetches.Add(1)
		if set := p.set.Load(); set != nil {
			_ = json.NewEncoder(w).Encode(set)
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	t.Cleanup(server.Close)
	p.settings = JWKS{URL: server.URL, Issuer: "idp", Audience: "buzz", Refresh: time.Hour}
	return p
}

func (p *provider) offer(keys map[string]any) {
	set := &jwkset.JWKSMarshal{Keys: []jwkset.JWKMarshal{{KTY: "of the future", KID: "odd"}}}
	for kid, key := range keys {
		set.Keys = append(set.Keys, must(jwkset.NewJWKFromKey(key, jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: kid}})).Marshal())
	}
	p.set.Store(set)
}

func TestJWKSVerdicts(t *testing.T) {
	ec, rs := newECKey(), must(rsa.GenerateKey(rand.Reader, 2048))
	edPublic, ed, _ := ed25519.GenerateKey(rand.Reader)
	a := newAuthority(t, newProvider(t, map[string]any{"ec": ec.Public(), "rs": rs.Public(), "ed": edPublic}).settings)
	es256 := func(changes jwt.MapClaims) string { return sign(jwt.SigningMethodES256, ec, "ec", changes) }
	for _, c := range []struct {
		name, token string
		want        proto.Code
	}{
		{"ES256", es256(nil), ""},
		{"RS256", sign(jwt.SigningMethodRS256, rs, "rs", nil), ""},
		{"EdDSA", sign(jwt.SigningMethodEdDSA, ed, "ed", nil), ""},
		{"no kid", sign(jwt.SigningMethodRS256, rs, "", nil), ""},
		{"one of several audiences", es256(jwt.MapClaims{"aud": []string{"x", "buzz"}}), ""},
		{"our own, beside the provider's", mint(a, "ann"), ""},
		{"expired", es256(jwt.MapClaims{"exp": 1}), proto.CodeTokenExpired},
		{"wrong iss", es256(jwt.MapClaims{"iss": "x"}), proto.CodeUnauthorized},
		{"no iss", es256(jwt.MapClaims{"iss": nil}), proto.CodeUnauthorized},
		{"wrong aud", es256(jwt.MapClaims{"aud": "x"}), proto.CodeUnauthorized},
		{"no aud", es256(jwt.MapClaims{"aud": nil}), proto.CodeUnauthorized},
		{"a stranger's key", sign(jwt.SigningMethodES256, newECKey(), "ec", nil), proto.CodeUnauthorized},
		{"the kid of another kind of key", sign(jwt.SigningMethodES256, ec, "rs", nil), proto.CodeUnauthorized},
		{"RS512", sign(jwt.SigningMethodRS512, rs, "rs", nil), proto.CodeUnauthorized},
		{"a public key as the HS256 secret", sign(jwt.SigningMethodHS256, must(x509.MarshalPKIXPublicKey(rs.Public())), "rs", nil), proto.CodeUnauthorized},
	} {
		wantVerdict(t, a, c.name, c.token, c.want)
	}
}

func TestUnknownKidsAreRationed(t *testing.T) {
	key := newECKey()
	p := newProvider(t, map[string]any{"k": key.Public()})
	start := time.Now()
	a := newAuthority(t, p.settings)
	var all sync.WaitGroup
	for i := range 200 {
		token := sign(jwt.SigningMethodES256, key, fmt.Sprint(i), nil)
		all.Go(func() { wantVerdict(t, a, "unknown kid", token, proto.CodeUnauthorized) })
	}
	all.Wait()
	if got, most := p.fetches.Load(), fetchBurst+int64(time.Since(start)/fetchEvery); got > most {
		t.Errorf("%d fetches, want at most %d", got, most)
	}
}

func TestProviderOutageKeepsKnownKeys(t *testing.T) {
	key := newECKey()
	p := newProvider(t, map[string]any{"k": key.Public()})
	a := newAuthority(t, p.settings)
	known := sign(jwt.SigningMethodES256, key, "k", nil)
	wantVerdict(t, a, "before", known, "")
	p.set.Store(nil)
	wantVerdict(t, a, "an unknown kid", sign(jwt.SigningMethodES256, key, "new", nil), proto.CodeUnavailable)
	wantVerdict(t, a, "a known kid", known, "")
}

func TestJWKSSettings(t *testing.T) {
	for _, bad := range []JWKS{
		{URL: "https://idp.test/keys"},
		{URL: "https://idp.test/keys", Issuer: "i"},
		{Issuer: "i", Audience: "a"},
		{URL: "http://idp.test/keys", Issuer: "i", Audience: "a"},
		{URL: "keys.json", Issuer: "i", Audience: "a"},
	} {
		if bad.Check() == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}
