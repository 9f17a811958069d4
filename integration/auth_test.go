package integration

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// TestPromise8ClosedByDefault: no token, no session; no grant, no topic; no API key, no API.
func TestPromise8ClosedByDefault(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"tokens": closedToBadTokens, "grants": closedBeyondGrants, "keys and ids": closedToOthersKeys,
		"API": closedWithoutAPIKey, "public topics": closedBeyondPublicTopics, "origins": closedToOtherOrigins,
	} {
		t.Run(name, test)
	}
}

func closedToBadTokens(t *testing.T) {
	const secret = "a token secret of 32 characters!"
	n := startNode(t, func(c *node.Config) { c.TokenSecret = secret })
	sign := func(method jwt.SigningMethod, key any, ttl time.Duration) string {
		return must(jwt.NewWithClaims(method, jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(ttl).Unix()}).SignedString(key))
	}
	for token, want := range map[string]proto.Code{
		"":         proto.CodeUnauthorized,
		"nonsense": proto.CodeUnauthorized,
		n.APIKey(): proto.CodeUnauthorized,
		sign(jwt.SigningMethodHS256, []byte("another secret"), time.Hour):        proto.CodeUnauthorized,
		sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, time.Hour): proto.CodeUnauthorized,
		sign(jwt.SigningMethodHS256, []byte(secret), -time.Second):               proto.CodeTokenExpired,
	} {
		for _, page := range []*rawPage{nil, {}, {webSocket: true}} {
			s := dialRaw(n, page).hello(token)
			first := s.until(func(proto.Frame) bool { return true })
			if end, ok := first.(*proto.Close); !ok || end.Error.Code != want {
				t.Errorf("%.20q: got %+v, want %s", token, first, want)
			}
		}
	}

	// A backend's own token works, but with no patterns it allows nothing.
	s := dialRaw(n, nil).hello(sign(jwt.SigningMethodHS256, []byte(secret), time.Hour))
	s.wantSubscribe("a", proto.CodeForbidden)
	s.wantPublish(proto.Publish{Topic: "a"}, proto.CodeForbidden)

	dialRaw(n, nil).hello(must(n.Credentials(everything("ann"), 300*time.Millisecond)).Token).wantClose(proto.CodeTokenExpired)
}

func closedBeyondGrants(t *testing.T) {
	n := startNode(t)
	s := openRaw(n, proto.Grants{User: "ann", Subscribe: []string{"room.*.chat", "news.>"}, Publish: []string{"room.1.*"}, PublishHigh: []string{"alarm"}})
	for _, pattern := range []string{"room.1.chat", "room.*.chat", "news.a.b", "news.*", "news.>"} {
		s.wantSubscribe(pattern, "")
	}
	for _, pattern := range []string{"other", "room.1", "room.1.*", "room.>", "room.*.chat.x", "news", "*.a", ">", "Room.1.chat", "alarm"} {
		s.wantSubscribe(pattern, proto.CodeForbidden)
	}
	s.wantPublish(proto.Publish{Topic: "room.1.chat"}, "")
	s.wantPublish(proto.Publish{Topic: "room.1.chat", Priority: proto.High}, proto.CodeForbidden)
	s.wantPublish(proto.Publish{Topic: "room.2.chat"}, proto.CodeForbidden)
	s.wantPublish(proto.Publish{Topic: "alarm", Priority: proto.High}, "")

	wide := openRaw(n, everything("eve"))
	wide.wantSubscribe("$user.ann", proto.CodeForbidden)
	wide.wantPublish(proto.Publish{Topic: "$user.ann"}, proto.CodeForbidden)
	wide.wantPublish(proto.Publish{User: "ann"}, proto.CodeForbidden)
	wide.wantToken(n.credentials(everything("ann")).Token, proto.CodeUnauthorized)
}

func closedToOthersKeys(t *testing.T) {
	n := startNode(t)
	for _, user := range []string{"ann", "bob"} {
		g := proto.Grants{User: user, Publish: []string{"own", "shared"}, SharedKeys: []string{"shared"}}
		c := n.connect(g, client.Options{})
		for _, topic := range g.Publish {
			must(c.Publish(patient(t), topic, []byte(`"`+user+`"`), client.PublishOptions{Key: "k"}))
			r := must(c.Publish(patient(t), topic, nil, client.PublishOptions{ID: "one"}))
			if duplicate := topic == "shared" && user == "bob"; duplicate != (r.Status == proto.Duplicate) {
				t.Errorf("%s's id on %s: %v", user, topic, r.Status)
			}
		}
	}
	openRaw(n, everything("eve")).wantPublish(proto.Publish{Topic: "own", Key: "k", Flags: proto.Delete}, "")
	for topic, want := range map[string]string{"own": `ann="ann" bob="bob"`, "shared": `bob="bob"`} {
		var values []string
		for _, v := range n.topicState(topic).State {
			values = append(values, v.Sender+"="+string(v.Data))
		}
		if got := strings.Join(values, " "); got != want {
			t.Errorf("the state of %s is %s, want %s", topic, got, want)
		}
	}
}

func closedWithoutAPIKey(t *testing.T) {
	n := startNode(t)
	key, token := n.APIKey(), n.credentials(everything("ann")).Token
	for _, authorization := range []string{"", "Bearer", "Bearer " + key[1:], "Bearer " + key + "x", "Basic " + key, key, "Bearer " + token} {
		for _, call := range []string{
			"POST /v1/publish", "POST /v1/credentials", "GET /v1/topics/a", "GET /v1/users/a", "POST /v1/users/a/refresh", "GET /v1/cluster",
			"GET /v1/stream", "GET /metrics", "GET /openapi.json", "GET /debug/pprof/", "GET /", "GET /healthz/../metrics",
			"GET /v1/stats", "GET /v1/trace?user=a", "GET /debug/qlog", "GET /console/../metrics", "POST /console", "GET /buzz.js",
		} {
			method, path, _ := strings.Cut(call, " ")
			wantProblem(t, n.callWith(authorization, method, path, `{"topic":"a","data":1}`), http.StatusUnauthorized, "API key")
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if a := n.callWith("", http.MethodGet, path, nil); a.status != http.StatusOK {
			t.Errorf("%s: %d %s", path, a.status, a.body)
		}
	}
}

func closedBeyondPublicTopics(t *testing.T) {
	n := startNode(t, func(c *node.Config) { c.PublicSubscribe = []string{"scores.>"} })
	var creds proto.Credentials
	if n.mustCall(http.MethodPost, "/v1/credentials", `{}`, &creds); creds.Token != "" || len(creds.Endpoints) != 1 {
		t.Errorf("logged-out credentials: %+v", creds)
	}
	s := openRaw(n, proto.Grants{})
	s.wantSubscribe("scores.*", "")
	s.wantSubscribe(">", proto.CodeForbidden)
	s.wantSubscribe("private", proto.CodeForbidden)
	s.wantPublish(proto.Publish{Topic: "scores.a"}, proto.CodeForbidden)
	n.publish(`{"topic":"scores.a","priority":"high","data":7}`)
	if got := expect[*proto.Event](s); string(got.Data) != "7" {
		t.Errorf("got %q", got.Data)
	}
	// A bad token is not taken for none.
	dialRaw(n, nil).hello("nonsense").wantClose(proto.CodeUnauthorized)
}

func closedToOtherOrigins(t *testing.T) {
	listed := startNode(t, func(c *node.Config) { c.AllowOrigin = []string{"https://app.test", "https://*.pages.test"} })
	public := startNode(t, func(c *node.Config) { c.PublicSubscribe = []string{"scores.>"} })
	token := listed.credentials(everything("ann")).Token
	for _, webSocket := range []bool{false, true} {
		for _, origin := range []string{"https://app.test", "https://a.pages.test"} {
			expect[*proto.Ready](dialRaw(listed, &rawPage{origin, webSocket}).hello(token))
		}
		for _, origin := range []string{"http://app.test", "https://app.test:8443", "https://app.test.other.test", "https://otherpages.test", "null"} {
			dialRaw(listed, &rawPage{origin, webSocket}).hello(token).wantClose(proto.CodeOrigin)
		}
		expect[*proto.Ready](dialRaw(public, &rawPage{"http://localhost:5173", webSocket}).hello(""))
		dialRaw(public, &rawPage{"https://other.test", webSocket}).hello("").wantClose(proto.CodeOrigin)
	}
}

func TestRefreshMakesOlderTokensStaleAtOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	inRoom := proto.Grants{User: "a/b", Subscribe: []string{"room", "lobby"}}
	old := n.credentials(inRoom).Token
	s, other := dialRaw(n, nil).hello(old), openRaw(n, everything("bob"))
	s.wantSubscribe("room", "")
	s.wantSubscribe("lobby", "")

	n.mustCall(http.MethodPost, "/v1/users/a%2Fb/refresh", nil, nil)
	fresh := n.credentials(proto.Grants{User: "a/b", Subscribe: []string{"lobby"}}).Token
	n.publish(`{"topic":"room","priority":"high","data":"secret"}`)
	n.publish(`{"topic":"lobby","priority":"high","data":"open"}`)

	dialRaw(n, nil).hello(old).wantClose(proto.CodeTokenStale)
	other.wantSubscribe("room", "")
	s.send(&proto.Token{Seq: s.number(), Token: fresh})
	if got := expect[*proto.Event](s); string(got.Data) != `"open"` {
		t.Errorf("after the refresh, the session got %s", got.Data)
	}
	s.wantToken(old, proto.CodeTokenStale)
}
