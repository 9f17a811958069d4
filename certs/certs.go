// Package certs is a node's TLS identity: a self-signed certificate that
// rotates, files that are reloaded or one from an ACME authority, and the keys
// of session tickets. Only ACME runs in the background: the other parts look at
// the clock when used.
package certs

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"strconv"
	"sync/atomic"
	"time"
)

// Source is where a node's certificate comes from.
type Source interface {
	// Certificate is the one to present now.
	Certificate() (*tls.Certificate, error)
	// Hashes are the SHA-256 hashes, in hex, that clients should accept. There
	// are none if clients should rely on an authority.
	Hashes() ([]string, error)
}

// ServerConfig presents source's certificate and seals session tickets with
// keys derived from secret. It works through callbacks, so its clones rotate too.
func ServerConfig(source Source, secret string) *tls.Config {
	t := newTickets(secret)
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return source.Certificate() },
		WrapSession:    t.wrap,
		UnwrapSession:  t.unwrap,
	}
	if acme, ok := source.(*ACME); ok {
		config.GetConfigForClient = acme.answerChallenge
	}
	return config
}

// Derive makes the key for one purpose from a secret. Keys for different
// purposes say nothing about each other or about the secret.
func Derive(secret, purpose string) [32]byte {
	key, err := hkdf.Key(sha256.New, []byte(secret), []byte("buzz"), purpose, 32)
	if err != nil {
		panic(err) // only a length that SHA-256 cannot give is an error
	}
	return [32]byte(key)
}

func deriveFor(secret, purpose string, period int64) [32]byte {
	return Derive(secret, purpose+" "+strconv.FormatInt(period, 10))
}

// periodic keeps the value for the current period. Periods count from 1970, so
// nodes and restarts agree on them.
type periodic[T any] struct {
	length time.Duration
	build  func(period int64) T
	latest atomic.Pointer[periodValue[T]]
}

type periodValue[T any] struct {
	period int64
	value  T
}

func (p *periodic[T]) current() T {
	period := time.Now().UnixNano() / int64(p.length)
	v := p.latest.Load()
	if v == nil || v.period != period {
		v = &periodValue[T]{period, p.build(period)}
		p.latest.Store(v)
	}
	return v.value
}
