package auth

import (
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"pgregory.net/rapid"

	"github.com/buzz/buzz/proto"
)

const secret = "0123456789abcdef0123456789abcdef"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newAuthority(t *testing.T, jwks JWKS) *Authority {
	a := must(New(Config{Secret: secret, JWKS: jwks, Limits: proto.Limits{MaxTopic: 255}, Log: slog.New(slog.DiscardHandler)}))
	t.Cleanup(a.Close)
	return a
}

// sign makes a valid token for ann, but for changes. A nil change removes a claim.
func sign(method jwt.SigningMethod, key any, kid string, changes jwt.MapClaims) string {
	c := jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(time.Hour).Unix(), "iss": "idp", "aud": "buzz"}
	maps.Copy(c, changes)
	maps.DeleteFunc(c, func(_ string, v any) bool { return v == nil })
	token := jwt.NewWithClaims(method, c)
	if kid != "" {
		token.Header["kid"] = kid
	}
	return must(token.SignedString(key))
}

func hs256(changes jwt.MapClaims) string {
	return sign(jwt.SigningMethodHS256, []byte(secret), "", changes)
}

func mint(a *Authority, user string) string {
	token, _, err := a.Mint(proto.Grants{User: user}, time.Hour)
	return must(token, err)
}

// wantVerdict checks a token's code, which is empty if it is good.
func wantVerdict(t *testing.T, a *Authority, what, token string, want proto.Code) {
	t.Helper()
	var got proto.Code
	_, err := a.Verify(t.Context(), token)
	if err != nil {
		got = proto.AsError(err).Code
	}
	if got != want {
		t.Errorf("%s: got %v, want code %q", what, err, want)
	}
}

func TestMintedGrantsComeBack(t *testing.T) {
	a := newAuthority(t, JWKS{})
	want := proto.Grants{
		User: "auth0|1", Device: "phone", Subscribe: []string{"房间.>"}, Publish: []string{"a.*"},
		PublishHigh: []string{"b"}, SharedKeys: []string{"c", "d"},
	}
	token, expires, err := a.Mint(want, time.Minute)
	got := must(a.Verify(t.Context(), must(token, err)))
	if !got.Expires.Equal(expires) || got.TokenID == "" || time.Since(got.Issued) > time.Minute {
		t.Errorf("got %+v, expiring at %v", got, expires)
	}
	want.TokenID, want.Issued, want.Expires = got.TokenID, got.Issued, got.Expires
	if !reflect.DeepEqual(*got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMintRefusals(t *testing.T) {
	a := newAuthority(t, JWKS{})
	for want, g := range map[string]proto.Grants{
		"needs a user":      {},
		"user is 256 bytes": {User: strings.Repeat("u", 256)},
		"publish_high: ":    {User: "u", PublishHigh: []string{"a.>.b"}},
		"subscribe: ":       {User: "u", Subscribe: []string{"a*"}},
		"fewer, wider":      {User: "u", Subscribe: slices.Repeat([]string{"some.topic"}, 1000)},
	} {
		if _, _, err := a.Mint(g, time.Hour); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestVerifyVerdicts(t *testing.T) {
	a := newAuthority(t, JWKS{})
	now := time.Now().Unix()
	for _, c := range []struct {
		name, token string
		want        proto.Code
	}{
		{"plain", hs256(nil), ""},
		{"one pattern as a string", hs256(jwt.MapClaims{"subscribe": "a.>"}), ""},
		{"exp beyond any calendar", hs256(jwt.MapClaims{"exp": 1e300}), ""},
		{"issuer's clock a little ahead", hs256(jwt.MapClaims{"iat": now + 5, "nbf": now + 5}), ""},
		{"expired", hs256(jwt.MapClaims{"exp": now - 1}), proto.CodeTokenExpired},
		{"exp of 0", hs256(jwt.MapClaims{"exp": 0}), proto.CodeTokenExpired},
		{"no exp", hs256(jwt.MapClaims{"exp": nil}), proto.CodeUnauthorized},
		{"exp as text", hs256(jwt.MapClaims{"exp": "soon"}), proto.CodeUnauthorized},
		{"no sub", hs256(jwt.MapClaims{"sub": nil}), proto.CodeUnauthorized},
		{"iat in the future", hs256(jwt.MapClaims{"iat": now + 600}), proto.CodeUnauthorized},
		{"nbf in the future", hs256(jwt.MapClaims{"nbf": now + 600}), proto.CodeUnauthorized},
		{"bad pattern", hs256(jwt.MapClaims{"publish": []string{"a..b"}}), proto.CodeUnauthorized},
		{"empty", "", proto.CodeUnauthorized},
		{"not a JWT", "a.b.c", proto.CodeUnauthorized},
		{"wrong secret", sign(jwt.SigningMethodHS256, []byte("other"), "", nil), proto.CodeUnauthorized},
		{"wrong secret and expired", sign(jwt.SigningMethodHS256, []byte("other"), "", jwt.MapClaims{"exp": 1}), proto.CodeUnauthorized},
		{"HS512", sign(jwt.SigningMethodHS512, []byte(secret), "", nil), proto.CodeUnauthorized},
		{"alg none", sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "", nil), proto.CodeUnauthorized},
		{"ES256 with no JWKS", sign(jwt.SigningMethodES256, newECKey(), "k", nil), proto.CodeUnauthorized},
	} {
		wantVerdict(t, a, c.name, c.token, c.want)
	}
}

func TestRefreshOrdersTokensWhileTheClockStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAuthority(t, JWKS{})
		other := mint(a, "bob")
		for range 1000 {
			before := mint(a, "ann")
			wantVerdict(t, a, "minted after the last refresh", before, "")
			a.apply(revocation{refreshed, "ann", a.cutoffs.tick()})
			wantVerdict(t, a, "minted before the refresh", before, proto.CodeTokenStale)
		}
		wantVerdict(t, a, "another user's", other, "")
		wantVerdict(t, a, "no iat", hs256(nil), proto.CodeTokenStale)
		wantVerdict(t, a, "whole-second iat, same second", hs256(jwt.MapClaims{"iat": time.Now().Unix()}), proto.CodeTokenStale)
		wantVerdict(t, a, "whole-second iat, next second", hs256(jwt.MapClaims{"iat": time.Now().Unix() + 1}), "")
	})
}

func TestCutoffsAreBoundedAndFailSafe(t *testing.T) {
	const size = 4
	rapid.Check(t, func(t *rapid.T) {
		c := newCutoffs(size)
		exact := map[string]int64{}
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 20), 0, 100).Draw(t, "users") {
			user := fmt.Sprint(n)
			c.cut(user, c.tick())
			exact[user] = c.clock
			fresh := c.tick()
			for user, cutoff := range exact {
				if got := c.of(user); got < cutoff || got > fresh || len(c.old) == 0 && got != cutoff {
					t.Fatalf("user %s: cutoff %d, want %d and before %d", user, got, cutoff, fresh)
				}
			}
			if held := len(c.young) + len(c.old); held > 2*size {
				t.Fatalf("%d cutoffs are held", held)
			}
		}
	})
}
