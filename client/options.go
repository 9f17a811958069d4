package client

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/proto"
)

// Options configure a Client. Only Credentials is required.
type Options struct {
	// Credentials asks the app's backend for a token and endpoints. It is called
	// whenever the client needs new ones, and is no longer waited for once ctx ends.
	Credentials func(ctx context.Context) (proto.Credentials, error)
	Transport   Transport

	// OnState is told of each change of state, and of each failed attempt.
	OnState func(State)
	// OnMessage gets the events sent to this user, and OnGap the gaps in them.
	OnMessage func(Event)
	OnGap     func(Gap)
	// ManualAck leaves a durable message unacknowledged until its Event.Ack is
	// called. The default is to acknowledge it when OnMessage returns.
	ManualAck bool

	// Setup runs inside Connect, before the first dial, so the subscriptions that
	// it makes are sure to be in the first flight. It must not wait for the server.
	Setup func(*Client) error
	// BorrowData makes Event.Data valid only until the handler returns, which
	// spares the garbage collector at hundreds of thousands of events a second.
	BorrowData bool
	// Cache lets a restarted app resume where it stopped.
	Cache Cache
	// OfflineWait is how long a Publish or a Request waits for a connection.
	// The default is 30 seconds.
	OfflineWait time.Duration

	// TLS is cloned for each connection. An endpoint's certificate hashes take
	// the place of its RootCAs.
	TLS *tls.Config
	// ListenPacket opens the UDP socket of a connection, which the client closes.
	// The default is a new socket on any port.
	ListenPacket func() (net.PacketConn, error)
	// SharedUDP carries the QUIC connections in place of ListenPacket, so that
	// many clients need one socket. Set its ConnectionIDLength to 8.
	SharedUDP *quic.Transport
	// DialTCP opens the WebSocket's connection.
	DialTCP func(ctx context.Context, network, addr string) (net.Conn, error)
}

// Fixed is an Options.Credentials that always gives the same credentials. When
// their token expires the client stops, until SetToken gives it another.
func Fixed(creds proto.Credentials) func(context.Context) (proto.Credentials, error) {
	return func(context.Context) (proto.Credentials, error) { return creds, nil }
}

// Transport is a way to reach the server.
type Transport uint8

const (
	// Auto tries native QUIC, and WebSocket if that fails or is slow to answer.
	Auto Transport = iota
	// QUIC is native QUIC, the only transport that resumes in one round trip.
	QUIC
	// WebTransport is what browsers use.
	WebTransport
	// WebSocket needs no UDP.
	WebSocket
)

var transportNames = []string{"auto", "quic", "webtransport", "websocket"}

func (t Transport) String() string {
	if int(t) >= len(transportNames) {
		return fmt.Sprintf("unknown(%d)", uint8(t))
	}
	return transportNames[t]
}

// UnmarshalText reads a transport's name.
func (t *Transport) UnmarshalText(text []byte) error {
	i := slices.Index(transportNames, string(text))
	if i < 0 {
		return fmt.Errorf("transport %.40q is not auto, quic, webtransport or websocket", text)
	}
	*t = Transport(i)
	return nil
}

// SubscribeOptions configure a Subscription. All are optional.
type SubscribeOptions struct {
	OnEvent func(Event)
	// OnGap is told of events that will not arrive.
	OnGap func(Gap)
	// OnSubscribed is called each time that a server confirms the subscription,
	// so again after a reconnect.
	OnSubscribed func()
	// OnLive follows each OnSubscribed, once the snapshot and the missed events
	// have been handled. incomplete says that the snapshot may lack keys.
	OnLive func(incomplete bool)
	// OnError is called once if the server refuses or ends the subscription.
	OnError func(error)

	// State asks for the newest event of each key before the live events.
	State bool
	// Cursor, from the HTTP API or from a Result, is where to start.
	Cursor string
	// MaxRate is the most normal or low events a second for each key.
	MaxRate float64
}

// PublishOptions qualify an event. All are optional.
type PublishOptions struct {
	Priority proto.Priority
	// Key lets a newer event with the same key replace this one.
	Key string
	// TTL is how long the event is worth delivering.
	TTL time.Duration
	// ID makes a repeat within five minutes a duplicate. The default is unique.
	ID string
	// Delete removes Key from the topic's current state.
	Delete bool
	// Ephemeral deletes Key when this session ends.
	Ephemeral bool
	// NoEcho keeps the event from this client's own subscriptions.
	NoEcho bool
}
