package client

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"
)

var errPin = errors.New("the server's certificate has none of the endpoint's hashes")

// ticket is a TLS session, in a form that can be saved.
type ticket struct {
	Ticket, State []byte
	// Cert is the hash of the certificate that the session began with.
	Cert string
}

// handshake verifies one connection, and is its tls.ClientSessionCache.
type handshake struct {
	c    *Client
	key  string // the ALPN alone, because any node of a cluster takes any other's ticket
	pins []string
	cert string // set by verification, before any ticket comes
	// offered is the session that the client asks to resume, or nil.
	offered *tls.SessionState
}

// tlsConfig is for one connection. If that uses 0-RTT, its handshake waits for
// earlyOpened to close: quic-go races when a stream is opened as a handshake ends.
func (c *Client) tlsConfig(r route, target *url.URL, alpn string, earlyOpened <-chan struct{}) *tls.Config {
	config := cmp.Or(c.opts.TLS.Clone(), &tls.Config{})
	h := &handshake{c: c, key: alpn, pins: r.CertHashes}
	config.ServerName = cmp.Or(config.ServerName, target.Hostname())
	config.NextProtos, config.ClientSessionCache = []string{alpn}, h
	config.InsecureSkipVerify = config.InsecureSkipVerify || len(h.pins) > 0
	appCheck := config.VerifyConnection
	// Unlike VerifyPeerCertificate, this also runs for a resumed session.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if earlyOpened != nil && h.offered != nil && h.offered.EarlyData {
			select {
			case <-earlyOpened:
			case <-time.After(time.Second): // the dial did not return early after all
			}
		}
		sum := sha256.Sum256(state.PeerCertificates[0].Raw)
		h.cert = hex.EncodeToString(sum[:])
		// A proxy in front of the WebSocket has a certificate of its own.
		if !h.allows(h.cert) && (r.transport != WebSocket || !trusted(config, state.PeerCertificates)) {
			return errPin
		}
		if appCheck != nil {
			return appCheck(state)
		}
		return nil
	}
	return config
}

func trusted(config *tls.Config, chain []*x509.Certificate) bool {
	opts := x509.VerifyOptions{DNSName: config.ServerName, Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(opts)
	return err == nil
}

func (h *handshake) allows(cert string) bool {
	return len(h.pins) == 0 || slices.ContainsFunc(h.pins, func(pin string) bool { return strings.EqualFold(pin, cert) })
}

// Get withholds a ticket whose certificate is no longer pinned: 0-RTT would
// send the token before verification could object.
func (h *handshake) Get(string) (*tls.ClientSessionState, bool) {
	h.c.mu.Lock()
	t, ok := h.c.tickets[h.key]
	h.c.mu.Unlock()
	if !ok || !h.allows(t.Cert) {
		return nil, false
	}
	state, err := tls.ParseSessionState(t.State)
	if err != nil {
		return nil, false
	}
	h.offered = state
	resumed, err := tls.NewResumptionState(t.Ticket, state)
	return resumed, err == nil
}

func (h *handshake) Put(_ string, session *tls.ClientSessionState) {
	c := h.c
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tickets, h.key)
	id, state, err := session.ResumptionState()
	if err != nil || state == nil {
		return
	}
	encoded, err := state.Bytes()
	if err != nil {
		return
	}
	c.tickets[h.key] = ticket{Ticket: id, State: encoded, Cert: h.cert}
	c.saveSoon()
}
