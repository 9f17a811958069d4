package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

const acmeName = "push.buzz.test"

// authority is Pebble, Let's Encrypt's ACME server for tests, with a DNS
// server of its own that knows only acmeName.
type authority struct {
	t      *testing.T
	flags  []string
	store  *db.MemoryStore
	issuer *ca.CAImpl
	// handler is set by open, since Pebble must be told the port that it will call.
	handler atomic.Pointer[http.Handler]
	opened  chan struct{}
}

var quietLog = log.New(io.Discard, "", 0)

func newAuthority(t *testing.T, validity time.Duration) *authority {
	a := &authority{t: t, store: db.NewMemoryStore(), opened: make(chan struct{})}
	a.issuer = ca.New(quietLog, a.store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {ValidityPeriod: uint64(validity.Seconds())}})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-a.opened:
			(*a.handler.Load()).ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	a.flags = []string{
		"serve", "--log-format", "json", "--data", t.TempDir(), "--api-listen", "127.0.0.1:0", "--api-tls", "--public-url", "https://" + acmeName,
		"--acme", "--acme-directory", server.URL + wfe.DirectoryPath, "--acme-ca", writePEM(t, "CERTIFICATE", server.Certificate().Raw),
	}
	return a
}

func writePEM(t *testing.T, kind string, der []byte) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	// As Notepad would save it.
	text := "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// open has the authority check names at addr, by either kind of challenge.
func (a *authority) open(addr string) {
	names := &dns.Server{Listener: must(net.Listen("tcp", "127.0.0.1:0")), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) {
		reply := new(dns.Msg).SetReply(q)
		if q.Question[0].Qtype == dns.TypeA && q.Question[0].Name == acmeName+"." {
			reply.Answer = []dns.RR{must(dns.NewRR(acmeName + ". A 127.0.0.1"))}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = names.ActivateAndServe() }()
	a.t.Cleanup(func() { _ = names.Listener.Close() })
	port := int(netip.MustParseAddrPort(addr).Port())
	checker := va.New(quietLog, port, port, true, names.Listener.Addr().String(), a.store)
	front := wfe.New(quietLog, a.store, checker, a.issuer, nil, true, false, 0, 0)
	if a.handler.Swap(new(front.Handler())) == nil {
		close(a.opened)
	}
}

// acmeNode is a `buzz serve` that orders from an authority.
type acmeNode struct {
	*process
	clients, api string
	trust        *tls.Config
}

func (a *authority) serve(flags ...string) acmeNode {
	n := acmeNode{process: startProcess(a.t, []string{"BUZZ_API_KEY=" + strings.Repeat("k", 32)}, slices.Concat(a.flags, []string{"--listen", "127.0.0.1:0"}, flags)...)}
	n.clients, n.api = n.listening()
	n.trust = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: acmeName}
	n.trust.RootCAs.AddCert(a.issuer.GetRootCert(0).Cert)
	return n
}

// serial waits for a certificate that verifies, and is not the one before.
func (n acmeNode) serial(before string) (serial string) {
	eventually(n.t, "a new certificate is served", func() bool {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(n.api, "https://"), n.trust)
		if err != nil {
			time.Sleep(50 * time.Millisecond)
			return false
		}
		defer conn.Close()
		serial = conn.ConnectionState().PeerCertificates[0].SerialNumber.String()
		return serial != before
	})
	return serial
}

// deliver sends an event through the API to a client that trusts only the authority.
func (n acmeNode) deliver(transport client.Transport) {
	t := n.t
	backend := must(client.NewBackend(n.api, strings.Repeat("k", 32), client.BackendOptions{TLS: n.trust}))
	defer backend.Close()
	creds := must(backend.Credentials(patient(t), client.CredentialsRequest{User: "ann", Subscribe: []string{"news"}}))
	if e := creds.Endpoints[0]; e.URL != "https://"+acmeName+":443" || len(e.CertHashes) > 0 {
		t.Fatalf("the endpoint is %+v", e)
	}
	creds.Endpoints = []proto.Endpoint{{URL: "https://" + n.clients, WebSocketURL: "wss://" + n.clients + proto.SessionPath}} // in place of DNS
	c := must(client.Connect(client.Options{Credentials: client.Fixed(creds), Transport: transport, TLS: n.trust}))
	defer c.Close()
	events := listenTo(t, c, "news")
	must(backend.Publish(patient(t), client.Message{Topic: "news", Data: []byte("1")}))
	if e := receive(t, events); string(e.Data) != "1" {
		t.Errorf("got %+v", e)
	}
}

func TestACME(t *testing.T) {
	t.Parallel()
	// Pebble otherwise sleeps and rejects nonces at random. t.Setenv is not for parallel tests.
	_, _ = os.Setenv("PEBBLE_VA_NOSLEEP", "1"), os.Setenv("PEBBLE_WFE_NONCEREJECT", "0")

	t.Run("by TLS, and kept over a restart", func(t *testing.T) {
		a := newAuthority(t, 90*24*time.Hour)
		n := a.serve()
		a.open(n.clients)
		first := n.serial("")
		for _, transport := range []client.Transport{client.QUIC, client.WebTransport, client.WebSocket} {
			n.deliver(transport)
		}
		n.stopWith(syscall.SIGTERM)
		if again := a.serve().serial(""); again != first {
			t.Errorf("a restart changed the certificate from %s to %s", first, again)
		}
	})
	t.Run("by HTTP, and renewed near its end", func(t *testing.T) {
		a, port80 := newAuthority(t, 20*time.Minute), vacantAddr("127.0.0.1")
		a.open(port80)
		n := a.serve("--acme-http-listen", port80)
		first := n.serial("")
		n.stopWith(syscall.SIGTERM)
		n = a.serve("--acme-http-listen", port80) // which looks at once, not in ten minutes
		n.serial(first)
		n.deliver(client.QUIC)
	})
	t.Run("a failure is logged with its reason", func(t *testing.T) {
		a := newAuthority(t, time.Hour)
		other := httptest.NewUnstartedServer(nil) // the name leads to somebody else
		other.Config.ErrorLog = quietLog
		other.StartTLS()
		defer other.Close()
		a.open(other.Listener.Addr().String())
		n := a.serve()
		for line := ""; !strings.Contains(line, "ACME: will retry") || !strings.Contains(line, "acme:error"); {
			if line = receive(t, n.stderr); line == "" {
				t.Fatal("the node ended")
			}
		}
		n.stopWith(syscall.SIGTERM)
	})
}

func TestAPIOverTLS(t *testing.T) {
	t.Parallel()
	borrowed := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	borrowed.Close()
	cert := writePEM(t, "CERTIFICATE", borrowed.Certificate().Raw)
	key := writePEM(t, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(borrowed.TLS.Certificates[0].PrivateKey)))
	env := []string{"BUZZ_DATA=" + t.TempDir()}
	_, api := startProcess(t, env, "serve", "--log-format", "json", "--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0",
		"--api-tls-cert", cert, "--api-tls-key", key).listening()

	for url, want := range map[string]string{api: "give --ca", strings.Replace(api, "https", "http", 1): "start --api with https://"} {
		if _, err := startProcess(t, env, "status", "--api", url).finish(""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
	env = append(env, "BUZZ_API="+api, "BUZZ_CA="+cert)
	sub := startProcess(t, env, "sub", "--json", "news")
	sub.wantLines(`{"type":"connected"}`, `{"type":"subscribed","topic":"news"}`)
	mustRunCLI(t, env, "", "pub", "news", "1")
	sub.wantLines(`{"type":"event","topic":"news","priority":"normal","data":1}`)
}
