package node

import (
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func testConfig(t *testing.T) Config {
	c := DefaultConfig()
	c.Data, c.Listen, c.APIListen = filepath.Join(t.TempDir(), "data"), "127.0.0.1:0", "127.0.0.1:0"
	return c
}

func start(t *testing.T, c Config) *Node {
	t.Helper()
	n, err := Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	return n
}

func TestDefaultsAreLoopbackWhateverTheEnvironment(t *testing.T) {
	t.Setenv("BUZZ_LISTEN", "0.0.0.0:1")
	c := DefaultConfig()
	if err := c.check(); err != nil || c.Listen != "127.0.0.1:4433" || c.APIListen != "127.0.0.1:8480" {
		t.Errorf("%v: %+v", err, c)
	}
}

// withACME names an authority on loopback, so that a check that fails reaches no real one.
func withACME(change func(*Config)) func(*Config) {
	return func(c *Config) {
		c.ACME, c.ACMEDirectory, c.PublicURL = true, "https://127.0.0.1:0/dir", "https://push.test"
		change(c)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	busy := start(t, testConfig(t))
	for want, change := range map[string]func(*Config){
		"--heartbeat must be more than 0":       func(c *Config) { c.Heartbeat = 0 },
		"--max-batch-events must be more":       func(c *Config) { c.API.MaxBatchEvents = -1 },
		"--history-age must be more":            func(c *Config) { c.Topics.HistoryAge = -time.Second },
		"--max-handshakes must not be negative": func(c *Config) { c.MaxHandshakes = -1 },
		"--shed-low-at must be more":            func(c *Config) { c.Queue.ShedLowAt = math.NaN() },
		"must rise in that order":               func(c *Config) { c.Queue.CoalesceAt = 0.9 },
		"--max-payload must be at most":         func(c *Config) { c.Limits.MaxPayload = 1 << 30 },
		"--queue-bytes":                         func(c *Config) { c.Queue.QueueBytes = 100 },
		"--memory":                              func(c *Config) { c.Memory = 4096 },
		"not HOST:PORT":                         func(c *Config) { c.Listen = "4433" },
		"--listen: ":                            func(c *Config) { c.Listen = busy.Addr().String() },
		"--api-listen: ":                        func(c *Config) { c.APIListen = strings.TrimPrefix(busy.APIURL(), "http://") },
		"--public-url":                          func(c *Config) { c.PublicURL = "https://push.test/path" },
		"need different ports":                  func(c *Config) { c.Listen, c.APIListen = ":4433", "127.0.0.1:4433" },
		"--public-url has the port":             func(c *Config) { c.PublicURL = "https://push.test:99999" },
		"--max-subscriptions is too large":      func(c *Config) { c.MaxSubscriptions = math.MaxInt },
		"--queue-delay is too large":            func(c *Config) { c.Queue.QueueDelay = math.MaxInt64 },
		"--data starts with ~":                  func(c *Config) { c.Data = "~/buzz" },
		"--websocket-url":                       func(c *Config) { c.WebSocketURL = "https://push.test/buzz" },
		"public-subscribe":                      func(c *Config) { c.PublicSubscribe = []string{"a..b"} },
		"can't be public":                       func(c *Config) { c.PublicSubscribe = []string{"$user.>"} },
		"allow-origin":                          func(c *Config) { c.AllowOrigin = []string{"app.test"} },
		"must be set together":                  func(c *Config) { c.TLSCert = "cert.pem" },
		"--tls-cert and --tls-key: ":            func(c *Config) { c.TLSCert, c.TLSKey = "no.pem", "no.key" },
		"--api-tls needs":                       func(c *Config) { c.APITLS = true },
		"--api-tls-cert and --api-tls-key: ":    func(c *Config) { c.APITLSCert, c.APITLSKey = "no.pem", "no.key" },
		"need --acme":                           func(c *Config) { c.ACMEEmail = "ops@push.test" },
		"--acme needs --public-url":             withACME(func(c *Config) { c.PublicURL = "https://127.0.0.1" }),
		"--acme needs --data":                   withACME(func(c *Config) { c.Data = "" }),
		"--acme is for a single node":           withACME(func(c *Config) { c.Cluster.ClusterListen = "127.0.0.1:0" }),
		"set --acme-http-listen":                withACME(func(c *Config) { c.PlainTCP = true }),
		"--acme-ca: ":                           withACME(func(c *Config) { c.ACMECA = "no.pem" }),
		"--jwks-issuer":                         func(c *Config) { c.JWKS.URL = "http://127.0.0.1:1" },
		"BUZZ_TOKEN_SECRET":                     func(c *Config) { c.TokenSecret = strings.Repeat("s", 31) },
		"line break":                            func(c *Config) { c.APIKey = strings.Repeat("s", 32) + "\n" },
		"--data":                                func(c *Config) { c.Data = filepath.Join(busy.cfg.Data, apiKeyName) },
	} {
		c := testConfig(t)
		change(&c)
		if err, onlyAtStart := c.Check(), strings.HasSuffix(want, "listen: "); onlyAtStart != (err == nil) || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("Check gives %v, want %q", err, want)
		}
		n, err := Start(c)
		if err == nil {
			n.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestGeneratedSecretsArePrivateAndKept(t *testing.T) {
	c := testConfig(t)
	c.TokenSecret = strings.Repeat("s", 32)
	first := start(t, c)
	first.Close()
	for name, want := range map[string]os.FileMode{".": 0o700, apiKeyName: 0o600, nodeSecretName: 0o600} {
		if info, err := os.Stat(filepath.Join(c.Data, name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	if files, _ := os.ReadDir(c.Data); len(files) != 3 { // with the store
		t.Errorf("a secret that was given must not be stored: %v", files)
	}
	second := start(t, c)
	if found, _ := c.FindAPIKey(); second.APIKey() != first.APIKey() || found != first.APIKey() || second.secret != first.secret {
		t.Error("the secrets changed")
	}
}

func TestMemoryBudgetLimitsSessions(t *testing.T) {
	c := testConfig(t)
	if err := c.Memory.UnmarshalText([]byte("1GiB")); err != nil {
		t.Fatal(err)
	}
	if got := start(t, c).cfg.MaxSessions; got != 6291 {
		t.Errorf("1 GiB has room for %d sessions", got)
	}
}

func TestEndpoints(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"https://127.0.0.1:PORT wss://127.0.0.1:PORT/buzz":    func(*Config) {},
		"https://127.0.0.1:PORT ws://127.0.0.1:PORT/buzz":     func(c *Config) { c.PlainTCP = true },
		"https://push.test:443 wss://push.test/buzz":          func(c *Config) { c.PublicURL, c.PlainTCP = "https://push.test/", true },
		"https://[2001:db8::1]:9 wss://[2001:db8::1]:9/buzz":  func(c *Config) { c.PublicURL = "https://[2001:db8::1]:9" },
		"https://127.0.0.1:PORT wss://proxy.test/realtime/ws": func(c *Config) { c.WebSocketURL = "wss://proxy.test/realtime/ws" },
	} {
		c := testConfig(t)
		change(&c)
		n := start(t, c)
		creds, err := n.Credentials(proto.Grants{}, 0)
		_, port, _ := net.SplitHostPort(n.Addr().String())
		if e := creds.Endpoints[0]; err != nil || e.URL+" "+e.WebSocketURL != strings.ReplaceAll(want, "PORT", port) {
			t.Errorf("got %+v, %v; want %s", e, err, want)
		}
	}
	for host, want := range map[string]string{"node.test": "node.test:9", "::1": "[::1]:9", "0.0.0.0": "127.0.0.1:9", "": "127.0.0.1:9"} {
		if got := reachable(&net.UDPAddr{IP: net.IPv6zero, Port: 9}, host); got != want {
			t.Errorf("listening everywhere, and called as %q: got %s", host, got)
		}
	}
}
