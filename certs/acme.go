package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
)

// challengeALPN is what an authority offers when it comes to check a name.
const challengeALPN = "acme-tls/1"

// Order says which certificate to get, and from whom.
type Order struct {
	// Name is the host that the certificate is for.
	Name string
	// Directory is the authority's URL. Roots, if set, are trusted for it.
	Directory string
	Roots     *x509.CertPool
	Email     string
	// Storage is the folder for the account and the certificate.
	Storage string
	// Host and Port are where challenges arrive. With HTTP, a listener is opened
	// there for each. Without, they are a TCP listener's that uses ServerConfig.
	Host string
	Port int
	HTTP bool
}

// ACME is a Source that gets its certificate from an authority, and renews it.
type ACME struct {
	name  string
	cache *certmagic.Cache
	magic *certmagic.Config
	stop  context.CancelFunc
}

// NewACME contacts nobody until Start. It must be closed.
func NewACME(o Order, log *slog.Logger) *ACME {
	a, logger := &ACME{name: o.Name, stop: func() {}}, zap.New(slogCore{log})
	a.cache = certmagic.NewCache(certmagic.CacheOptions{
		Logger:           logger,
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return a.magic, nil },
	})
	a.magic = certmagic.New(a.cache, certmagic.Config{
		Storage: &certmagic.FileStorage{Path: o.Storage}, Logger: logger,
		OnEvent: func(_ context.Context, event string, _ map[string]any) error {
			if event == "cached_managed_cert" {
				log.Info("the ACME certificate is in use", "name", o.Name)
			}
			return nil
		},
	})
	a.magic.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(a.magic, certmagic.ACMEIssuer{
		CA: o.Directory, TrustedRoots: o.Roots, Email: o.Email, Agreed: true, Logger: logger,
		ListenHost: o.Host, AltHTTPPort: o.Port, AltTLSALPNPort: o.Port,
		DisableHTTPChallenge: !o.HTTP, DisableTLSALPNChallenge: o.HTTP, DisableDistributedSolvers: true,
	})}
	return a
}

// Start loads or orders the certificate in the background. Failures are logged and retried.
func (a *ACME) Start() error {
	ctx, stop := context.WithCancel(context.Background())
	a.stop = stop
	return a.magic.ManageAsync(ctx, []string{a.name})
}

// Close stops ordering and renewing.
func (a *ACME) Close() {
	a.stop()
	a.cache.Stop()
}

// Hashes are none: clients rely on the authority.
func (*ACME) Hashes() ([]string, error) { return nil, nil }

// Certificate fails until the first one has been issued.
func (a *ACME) Certificate() (*tls.Certificate, error) {
	found := a.cache.AllMatchingCertificates(a.name)
	if len(found) == 0 {
		return nil, fmt.Errorf("the certificate for %s has not been issued yet", a.name)
	}
	return &found[0].Certificate, nil
}

// answerChallenge takes over the handshake of an authority that we asked to call.
func (a *ACME) answerChallenge(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if !slices.Equal(hello.SupportedProtos, []string{challengeALPN}) || hello.Conn.LocalAddr().Network() != "tcp" {
		return nil, nil
	}
	if _, asked := certmagic.GetACMEChallenge(hello.ServerName); !asked {
		return nil, nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{challengeALPN}, GetCertificate: a.magic.GetCertificate}, nil
}
