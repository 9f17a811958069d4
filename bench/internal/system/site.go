package system

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// Site is where and how one server runs. It is all that a client needs, and
// can be handed to another process.
type Site struct {
	// Bin holds the programs, and Dir this server's files.
	Bin, Dir string
	// Clients reach Host, and backends APIHost.
	Host, APIHost string
	// BuzzEnv is added to buzz's environment. Each of its flags has a variable.
	BuzzEnv []string
	// SaveMemory has peers favour memory, where otherwise they favour speed.
	SaveMemory bool
	// History has peers keep history. buzz always does.
	History bool

	// Redis, if set, is the address through which the engine's nodes reach each other.
	Redis string

	// Start sets the rest.
	Port, APIPort, IngestPort int
	Secret                    string
	Certificate               []byte
}

func (s *Site) addr() string       { return net.JoinHostPort(s.Host, strconv.Itoa(s.Port)) }
func (s *Site) apiAddr() string    { return net.JoinHostPort(s.APIHost, strconv.Itoa(s.APIPort)) }
func (s *Site) ingestAddr() string { return net.JoinHostPort(s.APIHost, strconv.Itoa(s.IngestPort)) }
func (s *Site) apiURL() string     { return "http://" + s.apiAddr() }
func (s *Site) certFile() string   { return filepath.Join(s.Dir, "cert.pem") }

// sharedHost is where a listener for both clients and backends binds, and
// backendAddr is where backends find it. The two hosts differ only in a network
// namespace of our own, so the wildcard exposes nothing.
func (s *Site) sharedHost() string {
	if s.Host != s.APIHost {
		return "0.0.0.0"
	}
	return s.Host
}

func (s *Site) backendAddr() string { return net.JoinHostPort(s.APIHost, strconv.Itoa(s.Port)) }

// peerEnv has a peer collect garbage a quarter as often, unless memory is being measured.
func (s *Site) peerEnv() []string {
	if s.SaveMemory {
		return nil
	}
	return []string{"GOGC=400"}
}

func (s *Site) prepare(ctx context.Context) error {
	s.Secret = rand.Text() + rand.Text()
	for _, port := range []*int{&s.Port, &s.APIPort, &s.IngestPort} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close() // Not sooner, or two ports could be the same.
		addr, _ := listener.Addr().(*net.TCPAddr)
		*port = addr.Port
	}
	return s.writeCertificate()
}

// writeCertificate gives the peers a P-256 certificate, as buzz makes for itself.
func (s *Site) writeCertificate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.ParseIP(s.Host)}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	s.Certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), s.Certificate...)
	return os.WriteFile(s.certFile(), both, 0o600)
}

// clientTLS trusts the peers' certificate.
func (s *Site) clientTLS(alpn ...string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.Certificate)
	return &tls.Config{RootCAs: roots, ServerName: s.Host, NextProtos: alpn}
}
