package proto

import (
	"slices"
	"time"
)

// Credentials are all that an SDK needs to connect. The HTTP API makes them,
// and an app's backend passes them on as JSON.
type Credentials struct {
	Token     string     `json:"token"               doc:"A JWT. Empty for a logged-out session."`
	ExpiresAt time.Time  `json:"expires_at,omitzero" doc:"When the token expires."`
	Endpoints []Endpoint `json:"endpoints"           doc:"Where to connect, best first."`
}

// Endpoint is one address of the service.
type Endpoint struct {
	URL          string   `json:"url"                     doc:"https://HOST:PORT, for native QUIC and, with the path /buzz, WebTransport."`
	WebSocketURL string   `json:"websocket_url,omitempty" doc:"The whole ws:// or wss:// URL of the fallback."`
	CertHashes   []string `json:"cert_hashes,omitempty"   doc:"SHA-256 of each acceptable self-signed certificate, in hex. Absent when the certificate is from a trusted authority."`
}

// Grants are what a verified token allows.
type Grants struct {
	// User is empty for a logged-out session.
	User, Device string
	// TokenID, Issued and Expires are the token's jti, iat and exp.
	TokenID         string
	Issued, Expires time.Time

	Subscribe []string
	// Publish allows normal and low events, with keys that are the user's own.
	Publish []string
	// PublishHigh allows events of any priority.
	PublishHigh []string
	// SharedKeys are topics on which the user's keys and ids are everybody's.
	SharedKeys []string
	// Info is JSON that others see of the user in a topic's presence, or empty.
	Info string
}

// Granted reports whether one of the grant's patterns covers all of pattern.
func Granted(grant []string, pattern string) bool {
	return slices.ContainsFunc(grant, func(g string) bool { return Covers(g, pattern) })
}
