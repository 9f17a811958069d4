package webhook

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/buzz/buzz/internal/store/storetest"
)

var testSettings = Settings{
	WebhookURL: "http://127.0.0.1/hook", WebhookSecret: "whsec_" + strings.Repeat("abcd", 8),
	WebhookOfflineAfter: 10 * time.Second, WebhookQueue: 4,
}

// receiver takes the place of the network, so that the test's clock can run.
type receiver struct {
	t      *testing.T
	mu     sync.Mutex
	status int
	heard  []string
	ids    map[string]int
}

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(req.Body)
	verifier, _ := standardwebhooks.NewWebhook(testSettings.WebhookSecret)
	var hook struct {
		Type string
		Data struct{ User string }
	}
	if err := verifier.Verify(body, req.Header); err != nil || json.Unmarshal(body, &hook) != nil {
		r.t.Errorf("%s: %v", body, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard = append(r.heard, hook.Type+" "+hook.Data.User)
	r.ids[req.Header.Get("webhook-id")]++
	answer := httptest.NewRecorder()
	answer.Header().Set("Location", "/elsewhere")
	answer.WriteHeader(r.status)
	return answer.Result(), nil
}

// after lets time pass, and checks what was heard meanwhile.
func (r *receiver) after(d time.Duration, want string) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := strings.Join(r.heard, ", "); got != want {
		r.t.Fatalf("heard %q, want %q", got, want)
	}
	r.heard = nil
}

func start(t *testing.T, status int) (*Sender, *receiver) {
	s, err := New(testSettings, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	r := &receiver{t: t, status: status, ids: map[string]int{}}
	s.client.Transport = r
	return s, r
}

func TestRetriesBackOffAndTheQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := start(t, http.StatusTemporaryRedirect)
		for range testSettings.WebhookQueue + 3 {
			s.Send(Online, nil)
		}
		time.Sleep(10 * time.Minute)
		if s.failed.Load() > 0 || s.Offer(Online, nil) {
			t.Error("it gave up early")
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		for id, attempts := range r.ids {
			if attempts != maxAttempts {
				t.Errorf("%s was tried %d times", id, attempts)
			}
		}
		if len(r.ids) != 4 || s.failed.Load() != 4 || s.dropped.Load() != 3 {
			t.Errorf("%d ids, %d failed, %d dropped", len(r.ids), s.failed.Load(), s.dropped.Load())
		}

		r.heard = nil
		s.Send(Offline, nil)
		r.after(0, "user.offline ")
		r.mu.Lock()
		r.status = http.StatusNoContent
		r.mu.Unlock()
		r.after(time.Hour, "user.offline ")
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, change := range map[string]func(*Settings){
		"--webhook-url is":    func(s *Settings) { s.WebhookURL = "127.0.0.1/hook" },
		"BUZZ_WEBHOOK_SECRET": func(s *Settings) { s.WebhookSecret = "whsec_abcd" },
		"--webhook-secret":    func(s *Settings) { s.WebhookSecret = strings.Repeat("!", 40) },
		"--webhook-events":    func(s *Settings) { s.WebhookEvents = []Type{"online"} },
	} {
		settings := testSettings
		change(&settings)
		if _, err := New(settings, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// routes is a cluster of one.
type routes struct{ sync.Map }

func (*routes) Owns(string) bool { return true }

func (r *routes) Locate(user string) []string {
	if online, _ := r.Load(user); online == true {
		return []string{"node"}
	}
	return nil
}

func TestPresenceHasAGracePeriodAndOutlastsItsNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := start(t, http.StatusOK)
		c := storetest.Pebble(t)
		c.Dir = ""
		db, homes := storetest.Open(t, c), new(routes)
		p := NewPresence(s, db, homes)
		set := func(user string, online bool) {
			homes.Store(user, online)
			p.Changed(user, online)
		}
		set("ann", true)
		set("ann", false)
		r.after(9*time.Second, "user.online ann")
		set("ann", true)
		r.after(time.Minute, "")
		set("ann", false)
		r.after(10*time.Second, "user.offline ann")
		set("ann", true)
		r.after(0, "user.online ann")
		set("bob", true)
		r.after(0, "user.online bob")

		p.Close()
		homes.Clear()
		p = NewPresence(s, db, homes)
		defer p.Close()
		set("bob", true)
		r.after(time.Minute, "user.offline ann")
		p.suspect("ann") // as a slow pass over the store does, which read her row before that
		r.after(time.Minute, "")
		p.suspect("ann")
		set("ann", true)
		r.after(0, "user.online ann")
	})
}
