package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"math/big"
	"net"
	"time"
)

// Browsers accept a certificate by its hash only if it lasts under 14 days.
// Each is valid from a day before its turn until two days after, for clients
// whose clocks are wrong.
const (
	lifetime = 13 * 24 * time.Hour
	turn     = 10 * 24 * time.Hour
	backdate = 24 * time.Hour
)

type selfSigned struct {
	turns periodic[identity]
}

type identity struct {
	cert   *tls.Certificate
	hashes []string
	err    error
}

// SelfSigned derives a P-256 certificate for every ten days from secret, so a
// restart, or another node with the secret, presents the same one. Its hashes
// are the current and the next certificate's, and so hold for ten days or more.
func SelfSigned(secret string) Source {
	s := new(selfSigned)
	s.turns.length = turn
	s.turns.build = func(period int64) identity {
		current, errCurrent := deriveCertificate(secret, period)
		next, errNext := deriveCertificate(secret, period+1)
		if err := errors.Join(errCurrent, errNext); err != nil {
			return identity{err: err}
		}
		return identity{cert: current, hashes: []string{hash(current), hash(next)}}
	}
	return s
}

func (s *selfSigned) Certificate() (*tls.Certificate, error) {
	id := s.turns.current()
	return id.cert, id.err
}

func (s *selfSigned) Hashes() ([]string, error) {
	id := s.turns.current()
	return id.hashes, id.err
}

func hash(cert *tls.Certificate) string {
	sum := sha256.Sum256(cert.Certificate[0])
	return hex.EncodeToString(sum[:])
}

func deriveCertificate(secret string, period int64) (*tls.Certificate, error) {
	scalar := deriveFor(secret, "certificate key", period)
	scalar[0] &= 0x7f // keeps it below the curve's order
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar[:])
	if err != nil {
		return nil, err
	}
	serial := deriveFor(secret, "certificate serial", period)
	from := time.Unix(0, period*int64(turn)).Add(-backdate)
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:16]),
		Subject:      pkix.Name{CommonName: "buzz"},
		NotBefore:    from,
		NotAfter:     from.Add(lifetime),
		KeyUsage:     x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:     []string{"localhost"},
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	// With no source of randomness, ECDSA signs as in RFC 6979: the same bytes each time.
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
