package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/buzz/buzz/internal/auth"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// providerKey returns a key set of one new key, and a token that the key signed.
func providerKey(kid string) (set, token string) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	t := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
		"sub": "auth0|1", "iss": "idp", "aud": "buzz", "exp": time.Now().Add(time.Hour).Unix(), "subscribe": []string{"t"},
	})
	t.Header["kid"] = kid
	return fmt.Sprintf(`{"keys":[{"kty":"OKP","crv":"Ed25519","use":"sig","kid":%q,"x":%q}]}`, kid, base64.RawURLEncoding.EncodeToString(public)),
		must(t.SignedString(private))
}

func TestJWKSRotationNeverBlocksStartOrDelivery(t *testing.T) {
	t.Parallel()
	// The provider answers only when the test lets it.
	var set atomic.Value
	var gate sync.RWMutex
	asked := make(chan struct{}, 100)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked <- struct{}{}
		gate.RLock()
		defer gate.RUnlock()
		fmt.Fprint(w, set.Load())
	}))
	t.Cleanup(provider.Close)
	stall := func() (resume func()) {
		gate.Lock()
		resume = sync.OnceFunc(gate.Unlock)
		t.Cleanup(resume)
		return resume
	}
	firstSet, first := providerKey("first")
	secondSet, second := providerKey("second")
	set.Store(firstSet)

	resume := stall()
	n := startNode(t, func(c *node.Config) {
		c.JWKS = auth.JWKS{URL: provider.URL, Issuer: "idp", Audience: "buzz", Refresh: time.Hour}
	})
	own := openRaw(n, everything("ann"))
	own.wantSubscribe("t", "")
	receive(t, asked)
	delivers := func(to *rawSession) {
		n.publish(`{"topic":"t","priority":"high","data":1}`)
		expect[*proto.Event](to)
	}
	delivers(own)
	resume()

	established := dialRaw(n, nil).hello(first)
	established.wantSubscribe("t", "")

	// A session that replaces its token keeps getting events during the fetch.
	resume = stall()
	set.Store(secondSet)
	established.send(&proto.Token{Seq: established.number(), Token: second})
	receive(t, asked)
	delivers(established)
	resume()
	established.wantAnswer("the second key's token", "")

	expect[*proto.Ready](dialRaw(n, nil).hello(second))
	dialRaw(n, nil).hello(first).wantClose(proto.CodeUnauthorized)
}
