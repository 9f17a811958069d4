package auth

import (
	"encoding/json"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v5"

	"github.com/buzz/buzz/proto"
)

// claims is a token's payload. Its own iat and exp hide the library's, which
// keep only whole seconds.
type claims struct {
	jwt.RegisteredClaims
	Issued      instant          `json:"iat,omitzero"`
	Expires     instant          `json:"exp,omitzero"`
	Device      string           `json:"device,omitempty"`
	Subscribe   jwt.ClaimStrings `json:"subscribe,omitempty"`
	Publish     jwt.ClaimStrings `json:"publish,omitempty"`
	PublishHigh jwt.ClaimStrings `json:"publish_high,omitempty"`
	SharedKeys  jwt.ClaimStrings `json:"shared_keys,omitempty"`
	Info        json.RawMessage  `json:"info,omitempty"`
}

func (c *claims) checkTimes(now time.Time) error {
	switch latest := now.Add(maxSkew); {
	case c.Expires.IsZero():
		return unauthorized("the token has no exp claim")
	case !now.Before(c.Expires.Time):
		return proto.Errorf(proto.CodeTokenExpired, "the token expired at %s", c.Expires.UTC().Format(time.RFC3339))
	case c.Issued.After(latest):
		return unauthorized("the token's iat is in the future")
	case c.NotBefore != nil && c.NotBefore.After(latest):
		return unauthorized("the token's nbf is in the future")
	}
	return nil
}

func claimsOf(g *proto.Grants) *claims {
	return &claims{
		RegisteredClaims: jwt.RegisteredClaims{Subject: g.User, ID: g.TokenID},
		Issued:           instant{g.Issued}, Expires: instant{g.Expires}, Device: g.Device,
		Subscribe: g.Subscribe, Publish: g.Publish, PublishHigh: g.PublishHigh, SharedKeys: g.SharedKeys,
		Info: json.RawMessage(g.Info),
	}
}

func (c *claims) grants() *proto.Grants {
	return &proto.Grants{
		User: c.Subject, Device: c.Device, TokenID: c.ID, Issued: c.Issued.Time, Expires: c.Expires.Time,
		Subscribe: c.Subscribe, Publish: c.Publish, PublishHigh: c.PublishHigh, SharedKeys: c.SharedKeys,
		Info: string(c.Info),
	}
}

// checkGrants says what makes g unfit for a token.
func checkGrants(g *proto.Grants, limits proto.Limits) error {
	if g.User == "" {
		return proto.Errorf(proto.CodeInvalid, "a token needs a user (the sub claim)")
	}
	if err := proto.CheckName("user", g.User); err != nil {
		return err
	}
	if err := proto.CheckName("device", g.Device); err != nil {
		return err
	}
	if len(g.Info) > proto.MaxInfo {
		return proto.Errorf(proto.CodeTooLarge, "the info is %d bytes; the limit is %d", len(g.Info), proto.MaxInfo)
	}
	if g.Info != "" && (!utf8.ValidString(g.Info) || !json.Valid([]byte(g.Info))) {
		return proto.Errorf(proto.CodeInvalid, "the info is not JSON in UTF-8")
	}
	for _, grant := range []struct {
		name     string
		patterns []string
	}{{"subscribe", g.Subscribe}, {"publish", g.Publish}, {"publish_high", g.PublishHigh}, {"shared_keys", g.SharedKeys}} {
		for _, pattern := range grant.patterns {
			if err := limits.CheckPattern(pattern); err != nil {
				e := proto.AsError(err)
				return proto.Errorf(e.Code, "%s: %s", grant.name, e.Message)
			}
		}
	}
	return nil
}

// instant is a JWT time, in seconds, kept to the microsecond.
type instant struct{ time.Time }

// lastSecond is the end of the year 9999.
const lastSecond = 253402300799

func (t instant) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(t.UnixMicro())/1e6, 'f', -1, 64), nil
}

func (t *instant) UnmarshalJSON(text []byte) error {
	var seconds float64
	err := json.Unmarshal(text, &seconds)
	t.Time = time.UnixMicro(int64(math.Round(min(max(seconds, 0), lastSecond) * 1e6)))
	return err
}
