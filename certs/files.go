package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const recheckFiles = time.Second

type files struct {
	certPath, keyPath string
	log               *slog.Logger
	current           atomic.Pointer[tls.Certificate]

	mu      sync.Mutex // held by the one handshake that looks at the files
	checked time.Time
	problem string // the last one logged
}

// Files serves a PEM certificate chain and key, and follows changes to them.
// While the files are not a whole, matching pair, the last good one stays in use.
func Files(certPath, keyPath string, log *slog.Logger) (Source, error) {
	f := &files{certPath: certPath, keyPath: keyPath, log: log, checked: time.Now()}
	cert, err := f.read()
	if err != nil {
		return nil, err
	}
	f.current.Store(cert)
	return f, nil
}

func (*files) Hashes() ([]string, error) { return nil, nil }

func (f *files) Certificate() (*tls.Certificate, error) {
	if f.mu.TryLock() {
		if time.Since(f.checked) >= recheckFiles {
			f.checked = time.Now()
			f.reload()
		}
		f.mu.Unlock()
	}
	return f.current.Load(), nil
}

func (f *files) reload() {
	cert, err := f.read()
	if err != nil {
		if err.Error() != f.problem {
			f.problem = err.Error()
			f.log.Warn("keeping the previous certificate", "error", err)
		}
		return
	}
	f.problem = ""
	if old := f.current.Swap(cert); !slices.EqualFunc(old.Certificate, cert.Certificate, bytes.Equal) {
		f.log.Info("reloaded the certificate", "expires", cert.Leaf.NotAfter)
	}
}

func (f *files) read() (*tls.Certificate, error) {
	chain, errChain := readPEM(f.certPath)
	key, errKey := readPEM(f.keyPath)
	if err := errors.Join(errChain, errKey); err != nil {
		return nil, err
	}
	// crypto/tls would take the whole certificates and ignore one that is cut short.
	if bytes.Count(chain, []byte("-----BEGIN CERT")) != bytes.Count(chain, []byte("-----END CERTIFICATE-----")) {
		return nil, fmt.Errorf("%s ends inside a certificate", f.certPath)
	}
	cert, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", f.certPath, f.keyPath, err)
	}
	return &cert, nil
}

// Roots reads a PEM file of authorities to trust. With no path it is nil, which means the system's.
func Roots(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}

// readPEM drops a byte order mark, behind which the first block would be skipped in silence.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}
