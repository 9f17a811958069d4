package cluster

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"slices"

	"github.com/hashicorp/memberlist"

	"github.com/buzz/buzz/certs"
)

// One TCP port carries both kinds of connection.
const (
	alpnLink   = "buzz-peer"
	alpnGossip = "buzz-gossip"
)

var errWrongSecret = errors.New("it has a different cluster secret")

// peerTLS serves both ends of a connection. Each proves that it has a key which
// derives from a secret, so names, dates and authorities play no part.
func peerTLS(secrets []string) (*tls.Config, error) {
	var keys []ed25519.PrivateKey
	for _, secret := range secrets {
		seed := certs.Derive(secret, "peer link")
		keys = append(keys, ed25519.NewKeyFromSeed(seed[:]))
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(nil, template, template, keys[0].Public(), keys[0])
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: keys[0]}},
		NextProtos:             []string{alpnLink, alpnGossip},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection takes its place
		VerifyConnection: func(state tls.ConnectionState) error {
			theirs, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
			if !slices.ContainsFunc(keys, func(key ed25519.PrivateKey) bool { return theirs.Equal(key.Public()) }) {
				return errWrongSecret
			}
			return nil
		},
	}, err
}

// wrongSecret reports whether a handshake failed because one end refused the other's key.
func wrongSecret(err error) bool {
	return errors.Is(err, errWrongSecret) || err != nil && err.Error() == "remote error: tls: bad certificate"
}

func gossipKeys(secrets []string) (*memberlist.Keyring, error) {
	var keys [][]byte
	for _, secret := range secrets {
		key := certs.Derive(secret, "gossip")
		keys = append(keys, key[:])
	}
	return memberlist.NewKeyring(keys, keys[0])
}
