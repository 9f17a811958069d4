// Package edge serves clients: it owns the listeners and sessions, fans events
// out to them, and keeps each session fresh when its link or the node is slow.
package edge

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	AllowOrigin     []string `help:"Origins whose pages may connect, such as https://app.example.com or https://*.example.com. Unset, any page may connect with a token, and only pages of this host or of localhost without one." placeholder:"ORIGIN"`
	PublicSubscribe []string `help:"Patterns that anybody may subscribe to, even with no token." placeholder:"PATTERN"`

	HelloTimeout time.Duration `default:"10s" help:"How long a new connection may take to say hello, or a session to replace a stale token."`
	Heartbeat    time.Duration `default:"25s" help:"Time between heartbeats on an idle session."`
	StallTimeout time.Duration `default:"30s" help:"A session that has events waiting and takes none for this long is closed."`

	MaxSubscriptions int `default:"1000" help:"Most subscriptions of a session."`
	MaxUserSessions  int `default:"64"   help:"Most sessions of a user on one node."`
	PublishRate      int `default:"500"  help:"Publishes and requests a second from a session. A burst may be twice that."`
	SubscribeRate    int `default:"500"  help:"Subscribes a second from a session. A burst may be that plus max-subscriptions."`
	UserRateFactor   int `default:"4"    help:"All of a user's sessions together may publish and subscribe at this many times one session's rate."`

	MaxHandshakes int `default:"0" help:"Most handshakes in progress. 0 means 128 a core."`
	HandshakeRate int `default:"0" help:"Most new handshakes a second. 0 means 2,000 a core. The node admits fewer while it lags."`

	Queue queue.Limits `embed:""`
}

// Check says what is wrong with s, naming each setting as its flag.
func (s Settings) Check(limits proto.Limits) error {
	_, errs := parseOrigins(s.AllowOrigin)
	for _, pattern := range s.PublicSubscribe {
		if err := limits.CheckPattern(pattern); err != nil {
			errs = errors.Join(errs, errors.New("--public-subscribe: "+proto.AsError(err).Message))
		}
	}
	return errs
}

// Config is all that a Server needs.
type Config struct {
	Settings
	Limits proto.Limits
	// Node is the name that clients see in their Welcome.
	Node string
	// QueueMemory is the most bytes that all sessions' queues may hold together.
	QueueMemory int64
	// MaxSessions is as many sessions as the node has memory for.
	MaxSessions int

	Homes Homes
	// Verify checks a token. Its errors are *proto.Error. It may block.
	Verify func(ctx context.Context, token string) (*proto.Grants, error)
	// Current says, from memory, why grants that Verify gave no longer hold.
	Current func(*proto.Grants) error
	// Methods answer sessions' requests, by name.
	Methods map[string]Method
	// Pulls are methods whose answer is lane frames for the user's subscription.
	Pulls map[string]Method
	// Timeline serves subscriptions to a proto.HomeTopic.
	Timeline Timeline
	// Traces may be nil. Retrace must follow a change to them.
	Traces *monitor.Traces
	Log    *slog.Logger
}

// Method answers a request from a session. It may block.
type Method func(ctx context.Context, from *proto.Grants, data []byte) ([]byte, error)

// Listeners are the sockets that a Server serves, and its identity on them.
type Listeners struct {
	// UDP serves native QUIC and WebTransport.
	UDP net.PacketConn
	// TCP serves the WebSocket fallback. It may be nil.
	TCP net.Listener
	// PlainTCP leaves TLS off on TCP, for a proxy that terminates it.
	PlainTCP bool
	// TLS is cloned, so it must get its certificate and ticket keys through
	// callbacks if they are to change.
	TLS *tls.Config
	// ResetKey signs stateless resets. It is one node's, and outlasts restarts.
	ResetKey [32]byte
	// AddressKey seals address tokens. It is shared by a cluster.
	AddressKey [32]byte
}

// Homes is what the edge needs from the homes of topics, wherever they are.
// No method blocks, and done may be called before the method returns or later,
// on any goroutine. The homes hand events to Server.Deliver.
type Homes interface {
	// Publish stamps p and has it delivered. p is not kept.
	Publish(p *topic.Publication, done func(topic.Receipt, error))
	// Watch registers interest in pattern. Every event after the Start's cursor
	// is delivered, until Unwatch has been called as often as Watch.
	Watch(pattern string, from proto.Cursor, done func(topic.Start))
	Unwatch(pattern string)
	// Read fetches a page of history and current state.
	Read(q topic.Query, done func(topic.Page))
	// Delivered is the cursor up to which all watched events have been handed over.
	Delivered() proto.Cursor
	// Arrive and Depart count a user's sessions on this node.
	Arrive(user string, done func())
	Depart(user string)
	// Enter and Exit count a user's sessions in a topic, for presence.
	Enter(topic, user, info string)
	Exit(topic, user string)
	// Joined reports whether the homes have been found.
	Joined() bool
}
