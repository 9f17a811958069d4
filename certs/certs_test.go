package certs

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
)

const day = 24 * time.Hour

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestSelfSignedSuitsBrowsersThroughRotations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := SelfSigned("secret")
		var advertised [][]string // one entry every 6 hours
		seen := map[string]bool{}
		for range 4 * 45 {
			cert := must(source.Certificate())
			leaf := cert.Leaf
			if leaf.PublicKey.(*ecdsa.PublicKey).Curve != elliptic.P256() || leaf.NotAfter.Sub(leaf.NotBefore) != 13*day {
				t.Fatalf("not a P-256 certificate of 13 days: %v to %v", leaf.NotBefore, leaf.NotAfter)
			}
			if time.Since(leaf.NotBefore) < day || time.Until(leaf.NotAfter) < 2*day {
				t.Fatalf("at %v, too near an end of %v to %v", time.Now(), leaf.NotBefore, leaf.NotAfter)
			}
			advertised = append(advertised, must(source.Hashes()))
			for _, hashes := range advertised[max(0, len(advertised)-41):] {
				if !slices.Contains(hashes, hash(cert)) {
					t.Fatalf("at %v, hashes from the last ten days no longer work", time.Now())
				}
			}
			seen[hash(cert)] = true
			time.Sleep(6 * time.Hour)
		}
		if len(seen) < 5 {
			t.Errorf("%d certificates in 45 days", len(seen))
		}
	})
}

func TestSelfSignedDependsOnlyOnSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hashes := must(SelfSigned("one").Hashes())
		if !slices.Equal(hashes, must(SelfSigned("one").Hashes())) {
			t.Error("a restart changes the certificate")
		}
		if hashes[0] == must(SelfSigned("two").Hashes())[0] {
			t.Error("another secret gives the same certificate")
		}
	})
}

func TestDeriveSeparatesPurposes(t *testing.T) {
	if key := Derive("s", "a"); key == Derive("s", "b") || key == Derive("t", "a") {
		t.Error("keys repeat")
	}
}

func pemPair(secret string) (chain, key []byte) {
	cert := must(deriveCertificate(secret, 1))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))})
}

func TestFilesReloadOnlyWholePairs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certPath, keyPath := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
		write := func(chain, key []byte) {
			if os.WriteFile(certPath, chain, 0o600) != nil || os.WriteFile(keyPath, key, 0o600) != nil {
				t.Fatal("could not write the pair")
			}
		}
		log := slog.New(slog.DiscardHandler)
		if _, err := Files(certPath, keyPath, log); err == nil {
			t.Fatal("missing files were accepted")
		}
		oldChain, oldKey := pemPair("old")
		newChain, newKey := pemPair("new")
		write(oldChain, oldKey)
		source := must(Files(certPath, keyPath, log))
		for _, step := range []struct {
			name             string
			chain, key, want []byte
		}{
			{"only the certificate is new", newChain, oldKey, oldChain},
			{"the key is half written", newChain, newKey[:40], oldChain},
			{"the chain is half written", slices.Concat(newChain, oldChain[:90]), newKey, oldChain},
			{"both are empty", nil, nil, oldChain},
			{"both are whole", newChain, newKey, newChain},
		} {
			write(step.chain, step.key)
			time.Sleep(recheckFiles)
			want, _ := pem.Decode(step.want)
			if !bytes.Equal(must(source.Certificate()).Certificate[0], want.Bytes) {
				t.Errorf("%s: the wrong certificate is in use", step.name)
			}
		}
		if len(must(source.Hashes())) > 0 {
			t.Error("a certificate from files is advertised by hash")
		}
	})
}

// lastTicket is a client's session cache.
type lastTicket struct {
	state  *tls.ClientSessionState
	stored chan *tls.ClientSessionState
}

func (c *lastTicket) Get(string) (*tls.ClientSessionState, bool) { return c.state, c.state != nil }
func (c *lastTicket) Put(_ string, s *tls.ClientSessionState) {
	if s != nil {
		c.stored <- s
	}
}

func clientConfig(ticket *tls.ClientSessionState) (*tls.Config, *lastTicket) {
	cache := &lastTicket{ticket, make(chan *tls.ClientSessionState, 4)}
	return &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"test"}, ServerName: "localhost", ClientSessionCache: cache}, cache
}

func TestZeroRTTSurvivesRestart(t *testing.T) {
	var ticket *tls.ClientSessionState
	for i, step := range []struct {
		secret string
		want   bool
	}{{"one", false}, {"one", true}, {"two", false}} {
		server := ServerConfig(SelfSigned(step.secret), step.secret).Clone()
		server.NextProtos = []string{"test"}
		listener := must(quic.ListenAddrEarly("127.0.0.1:0", server, &quic.Config{Allow0RTT: true}))
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		config, cache := clientConfig(ticket)
		conn := must(quic.DialAddrEarly(ctx, listener.Addr().String(), config, nil))
		select {
		case ticket = <-cache.stored:
		case <-ctx.Done():
			t.Fatal("no ticket came")
		}
		if got := conn.ConnectionState().Used0RTT; got != step.want {
			t.Errorf("connection %d: 0-RTT is %t", i, got)
		}
		cancel()
		_ = conn.CloseWithError(0, "")
		_ = listener.Close()
	}
}

func TestTicketKeysRotate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := ServerConfig(SelfSigned("secret"), "secret")
		config, cache := clientConfig(nil)
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			_ = tls.Server(far, server).Handshake()
		}()
		_, _ = tls.Client(near, config).Read(make([]byte, 1))
		ticket, _, _ := (<-cache.stored).ResumptionState()

		for days := range 10 {
			opens := must(server.UnwrapSession(ticket, tls.ConnectionState{})) != nil
			if opens != (days <= oldTicketKeys) {
				t.Errorf("after %d days, the ticket opens: %t", days, opens)
			}
			time.Sleep(day)
		}
	})
}
