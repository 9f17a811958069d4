// Package auth mints and verifies the JWTs that sessions present, and remembers
// which of them have been revoked, or made stale by a refresh.
package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/buzz/buzz/proto"
)

const (
	// maxToken leaves room in a hello for the client's name and cursor.
	maxToken = proto.MaxHello - 1024
	// maxSkew is how far ahead an issuer's clock may be. A token dated later
	// than that would outlive a refresh.
	maxSkew = time.Minute
)

// Config is all that an Authority needs.
type Config struct {
	// Secret signs and verifies HS256 tokens.
	Secret string
	// SecretAlso, if set, verifies them too, while a secret is being replaced.
	SecretAlso string
	JWKS       JWKS
	Limits     proto.Limits
	Log        *slog.Logger
}

// Authority mints and verifies tokens. Its errors are *proto.Error.
type Authority struct {
	secret  []byte
	secrets jwt.VerificationKeySet
	limits  proto.Limits
	parser  *jwt.Parser
	cutoffs *cutoffs // of refreshes; its clock dates tokens
	bans    *cutoffs // of users whose tokens were revoked
	revoked *tokenIDs
	keys    *keySet // nil without a JWKS
}

// New makes an Authority. It does not wait for the JWKS.
func New(cfg Config) (*Authority, error) {
	a := &Authority{secret: []byte(cfg.Secret), limits: cfg.Limits, revoked: newTokenIDs()}
	a.cutoffs, a.bans = newCutoffs(cutoffsPerGeneration), newCutoffs(cutoffsPerGeneration)
	if a.secrets.Keys = []jwt.VerificationKey{a.secret}; cfg.SecretAlso != "" {
		a.secrets.Keys = append(a.secrets.Keys, []byte(cfg.SecretAlso))
	}
	if err := cfg.JWKS.Check(); err != nil {
		return nil, err
	}
	methods := []string{jwt.SigningMethodHS256.Alg()}
	if cfg.JWKS.URL != "" {
		methods = append(methods, jwt.SigningMethodRS256.Alg(), jwt.SigningMethodES256.Alg(), jwt.SigningMethodEdDSA.Alg())
		var err error
		if a.keys, err = newKeySet(cfg.JWKS, cfg.Log); err != nil {
			return nil, err
		}
	}
	a.parser = jwt.NewParser(jwt.WithValidMethods(methods), jwt.WithoutClaimsValidation())
	return a, nil
}

// Close stops fetching keys.
func (a *Authority) Close() {
	if a.keys != nil {
		a.keys.close()
	}
}

// Mint signs a token with g's user, device and patterns.
func (a *Authority) Mint(g proto.Grants, ttl time.Duration) (token string, expires time.Time, err error) {
	if err := checkGrants(&g, a.limits); err != nil {
		return "", expires, err
	}
	if ttl <= 0 || ttl > proto.MaxDuration {
		return "", expires, proto.Errorf(proto.CodeInvalid, "ttl must be positive and at most ten years")
	}
	g.TokenID, g.Issued = rand.Text(), time.UnixMicro(a.cutoffs.tick())
	g.Expires = time.Now().Add(ttl).Truncate(time.Millisecond)
	token, err = jwt.NewWithClaims(jwt.SigningMethodHS256, claimsOf(&g)).SignedString(a.secret)
	if len(token) > maxToken {
		return "", expires, proto.Errorf(proto.CodeTooLarge,
			"the token would be %d bytes; the limit is %d, so grant fewer, wider patterns", len(token), maxToken)
	}
	return token, g.Expires, err
}

// Verify returns what a token grants. It waits only if the token names a key
// that is not yet known.
func (a *Authority) Verify(ctx context.Context, token string) (*proto.Grants, error) {
	var c claims
	parsed, err := a.parser.ParseWithClaims(token, &c, func(t *jwt.Token) (any, error) {
		if t.Method == jwt.SigningMethodHS256 {
			return a.secrets, nil
		}
		return a.keys.find(ctx, t)
	})
	if err != nil {
		return nil, refusal(err)
	}
	if parsed.Method != jwt.SigningMethodHS256 {
		if err := a.keys.checkParties(&c); err != nil {
			return nil, err
		}
	}
	if err := c.checkTimes(time.Now()); err != nil {
		return nil, err
	}
	g := c.grants()
	if err := checkGrants(g, a.limits); err != nil {
		return nil, unauthorized("%s", proto.AsError(err).Message)
	}
	if err := a.Current(g); err != nil {
		return nil, err
	}
	return g, nil
}

// Current says, from memory, why grants that Verify gave no longer hold.
func (a *Authority) Current(g *proto.Grants) error {
	switch cutoff := a.cutoffs.of(g.User); {
	case g.User == "":
		return nil
	case max(g.Issued.UnixMicro(), 0) < a.bans.of(g.User), a.revoked.has(g.TokenID):
		return unauthorized("the token has been revoked")
	case cutoff == 0:
		return nil
	case g.Issued.IsZero():
		return proto.Errorf(proto.CodeTokenStale, "the user was refreshed, and the token has no iat to show that it is newer")
	case g.Issued.UnixMicro() < cutoff:
		return proto.Errorf(proto.CodeTokenStale, "the token is older than the user's last refresh")
	}
	return nil
}

// refusal explains a parser's error without quoting the token.
func refusal(err error) error {
	if e, ok := errors.AsType[*proto.Error](err); ok {
		return e
	}
	if errors.Is(err, jwt.ErrTokenMalformed) {
		return unauthorized("the token is not a well-formed JWT, or a claim has the wrong type")
	}
	return unauthorized("the token's signature is wrong, or its algorithm is not accepted")
}

func unauthorized(format string, args ...any) error {
	return proto.Errorf(proto.CodeUnauthorized, format, args...)
}
