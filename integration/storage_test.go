package integration

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

// held is a client with one token, which stops when that is refused.
type held struct {
	t     testing.TB
	creds proto.Credentials
	*client.Client
}

func hold(t testing.TB, creds proto.Credentials) *held {
	c := must(client.Connect(client.Options{Credentials: client.Fixed(creds)}))
	t.Cleanup(func() { _ = c.Close() })
	return &held{t, creds, c}
}

func (h *held) wantConnected() *held {
	h.t.Helper()
	if err := h.Ready(patient(h.t)); err != nil {
		h.t.Fatal(err)
	}
	return h
}

func (h *held) wantStopped(code proto.Code) {
	h.t.Helper()
	eventually(h.t, "the client stops", func() bool { return h.State().Status == client.Stopped })
	if err := h.State().Err; proto.AsError(err).Code != code {
		h.t.Errorf("it stopped with %v, want %s", err, code)
	}
}

func (h *held) tokenID() string {
	var claims jwt.RegisteredClaims
	_, _, _ = jwt.NewParser().ParseUnverified(h.creds.Token, &claims)
	return claims.ID
}

func TestRevocationsCloseSessionsAndOutlastARestart(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		n := startNode(t, withStore)
		login := func(user string) *held { return hold(t, n.credentials(everything(user))).wantConnected() }
		phone, laptop, bob, stale := login("ann"), login("ann"), login("bob"), n.credentials(everything("cy"))

		n.mustCall(http.MethodPost, "/v1/tokens/"+phone.tokenID()+"/revoke", nil, nil)
		phone.wantStopped(proto.CodeUnauthorized)
		n.mustCall(http.MethodPost, "/v1/users/bob/revoke", nil, nil)
		bob.wantStopped(proto.CodeUnauthorized)
		n.mustCall(http.MethodPost, "/v1/users/cy/refresh", nil, nil)
		must(laptop.Publish(patient(t), "t", nil, client.PublishOptions{}))
		n.call(http.MethodPost, "/v1/tokens/x/revoke", `{"expires_at":"2020-01-01T00:00:00Z"}`).want(t, http.StatusBadRequest, "in the past")

		n.restart()
		hold(t, phone.creds).wantStopped(proto.CodeUnauthorized)
		hold(t, bob.creds).wantStopped(proto.CodeUnauthorized)
		hold(t, stale).wantStopped(proto.CodeTokenStale)
		hold(t, laptop.creds).wantConnected()
		login("bob")
		login("cy")
	})
}

var webhookSecret = "whsec_" + strings.Repeat("abcd", 8)

// receiveWebhooks gives each verified webhook as its type, user and any id.
func receiveWebhooks(t testing.TB) (url string, heard <-chan string) {
	hooks := make(chan string, 1<<10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var hook struct {
			Type string
			Data struct{ User, ID string }
		}
		if must(standardwebhooks.NewWebhook(webhookSecret)).Verify(body, r.Header) == nil && json.Unmarshal(body, &hook) == nil {
			hooks <- strings.TrimSpace(hook.Type + " " + hook.Data.User + " " + hook.Data.ID)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, hooks
}

func wantNext(t testing.TB, from <-chan string, want string) {
	t.Helper()
	if got := receive(t, from); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestWebhooks(t *testing.T) {
	onEachStore(t, func(t *testing.T, withStore func(*node.Config)) {
		url, heard := receiveWebhooks(t)
		n := startNode(t, withStore, func(c *node.Config) {
			c.Webhooks.WebhookURL, c.Webhooks.WebhookSecret = url, webhookSecret
			c.Webhooks.WebhookOfflineAfter, c.Webhooks.WebhookUnacknowledged = time.Millisecond, time.Hour
		})
		m := n.openMailbox("ann", "", client.Options{})
		wantNext(t, heard, "user.online ann")
		n.sendDurable("ann", "1", `"id":"read"`)
		m.want("1")
		_ = m.Close()
		wantNext(t, heard, "user.offline ann")

		n.sendDurable("ann", "2", `"id":"replaced"`, `"key":"k"`)
		n.sendDurable("ann", "3", `"id":"before the restart"`, `"key":"k"`)
		n.cfg.Webhooks.WebhookUnacknowledged = time.Millisecond
		n.restart()
		wantNext(t, heard, "message.unacknowledged ann before the restart")
		n.restart()
		n.sendDurable("ann", "4", `"id":"after"`)
		wantNext(t, heard, "message.unacknowledged ann after")
		if n.stop(); len(heard) > 0 {
			t.Errorf("it also sent %s", <-heard)
		}
	})
}

func TestCLIBacksUpARunningNodeAndRestoresIt(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	wantFailure := func(text string, args ...string) {
		t.Helper()
		if _, err := startProcess(t, cliEnv(n), args...).finish(""); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("buzz %v: got %v, want %q", args, err, text)
		}
	}
	file := filepath.Join(t.TempDir(), "backup")
	n.sendDurable("ann", "1")
	mustRunCLI(t, cliEnv(n), "", "backup", file)
	wantFailure("exists", "restore", file)
	wantFailure("in use by another buzz", "serve", "--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0")
	n.sendDurable("ann", "2")
	n.sendDurable("ann", "3")
	m := n.openMailbox("ann", "", client.Options{})
	m.want("1", "2", "3")

	// The client has acknowledged more than the backup holds, and must still get what is sent next.
	_ = m.Suspend()
	n.stop()
	if err := os.RemoveAll(node.StoreDir(n.cfg.Data)); err != nil {
		t.Fatal(err)
	}
	mustRunCLI(t, cliEnv(n), "", "restore", file)
	n.start()
	n.sendDurable("ann", "4")
	n.awaitInbox("ann", "", 2)
	m.Resume()
	m.want("4")
}

var writeFixture = flag.String("write-fixture", "", "write a data directory of the present format to this new `directory`")

// fixtureSettings keep the fixture's rows from expiring.
func fixtureSettings(data, webhooks string) func(*node.Config) {
	const ages = 200 * 365 * 24 * time.Hour
	return func(c *node.Config) {
		c.Data, c.TokenSecret = data, strings.Repeat("fixture ", 4)
		c.Inbox.InboxAge, c.Feed.FeedIdle, c.Boards.HeatIdle = ages, ages, ages
		c.Webhooks.WebhookURL, c.Webhooks.WebhookSecret, c.Webhooks.WebhookEvents = webhooks, webhookSecret, []webhook.Type{webhook.Offline}
	}
}

func makeFixture(t *testing.T, dir string) {
	url, _ := receiveWebhooks(t)
	n := startNode(t, fixtureSettings(t.TempDir(), url))
	const ack = "/v1/users/ann/inbox/ack"
	n.mustCall(http.MethodPost, ack, api.InboxAck{Device: "laptop", Cursor: n.sendDurable("ann", "1").Cursor}, nil)
	n.mustCall(http.MethodPost, ack, api.InboxAck{Device: "phone", Cursor: n.sendDurable("ann", "2").Cursor}, nil)
	n.sendDurable("ann", "3", `"key":"k"`)
	n.sendDurable("ann", "4", `"ttl":"1us"`)
	n.restart() // so that some rows are in a table, and some in the log
	n.sendDurable("ann", `"五"`, `"key":"k"`, `"id":"five"`, `"category":"news"`, `"priority":"high"`)
	n.mustCall(http.MethodPut, "/v1/users/ann/muted/offers", nil, nil)
	n.mustCall(http.MethodPost, "/v1/users/bob/revoke", nil, nil)
	n.mustCall(http.MethodPost, "/v1/users/cy/refresh", nil, nil)
	n.mustCall(http.MethodPost, "/v1/tokens/stolen/revoke", `{"expires_at":"2200-01-01T00:00:00Z"}`, nil)
	n.mustCall(http.MethodPut, "/v1/users/ann/following/bob", nil, nil)
	n.post(`{"author":"bob","data":1}`)
	n.wantPage("/v1/users/ann/timeline", "1")
	n.post(`{"author":"bob","data":2}`)
	n.putItem(newsBoard, "story", time.Hour)
	n.mustCall(http.MethodPost, newsBoard+"/interactions", likesOf("story", 0, 3), nil)
	n.connect(everything("dee"), client.Options{}) // who is left in her grace period
	n.stop()
	if err := os.CopyFS(node.StoreDir(dir), os.DirFS(node.StoreDir(n.cfg.Data))); err != nil {
		t.Fatal(err)
	}
	db := storetest.Open(t, store.Config{Settings: n.cfg.Storage, Dir: node.StoreDir(n.cfg.Data)})
	for _, table := range store.Tables {
		if len(must(db.Walk(t.Context(), table, store.Page{Limit: 1}, store.Latest))) == 0 {
			t.Errorf("the fixture has nothing in %s", table)
		}
	}
}

func TestOpensTheDataOfEveryEarlierVersion(t *testing.T) {
	t.Parallel()
	if *writeFixture != "" {
		makeFixture(t, *writeFixture)
	}
	data := t.TempDir()
	if err := os.CopyFS(data, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	url, heard := receiveWebhooks(t)
	n := startNode(t, fixtureSettings(data, url), func(c *node.Config) { c.Webhooks.WebhookOfflineAfter = time.Millisecond })
	wantNext(t, heard, "user.offline dee")
	n.wantPage("/v1/users/ann/timeline", "2 1")
	if story := n.explainItem(newsBoard, "story"); story.Points != 3 {
		t.Errorf("the board has %+v", story)
	}
	if phone := n.inbox("ann", "device=phone"); len(phone.Messages) != 1 || len(phone.Gaps) != 1 {
		t.Errorf("the phone has %+v", phone)
	}
	m := n.openMailbox("ann", "laptop", client.Options{})
	if e := m.want("2", `"五"`); e.ID != "five" || e.Key != "k" || e.Category != "news" || e.Priority != proto.High {
		t.Errorf("got %+v", e)
	}
	n.sendDurable("ann", "6")
	m.want("6")
	n.call(http.MethodGet, "/v1/users/ann/muted", nil).want(t, http.StatusOK, `["offers"]`)

	old := func(user, id string) *held {
		claims := jwt.MapClaims{"sub": user, "jti": id, "iat": 1, "exp": time.Now().Add(time.Hour).Unix()}
		creds := n.credentials(proto.Grants{})
		creds.Token = must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(n.cfg.TokenSecret)))
		return hold(t, creds)
	}
	old("ann", "own").wantConnected()
	old("ann", "stolen").wantStopped(proto.CodeUnauthorized)
	old("bob", "own").wantStopped(proto.CodeUnauthorized)
	old("cy", "own").wantStopped(proto.CodeTokenStale)
}
