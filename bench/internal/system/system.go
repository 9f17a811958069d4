// Package system puts buzz and its peers behind one interface.
package system

import (
	"context"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/traffic"
)

// System is a server and a way for clients to reach it.
type System interface {
	// Program is the server's binary.
	Program() Program
	// Launch says how to run the server at site. It may write files in site.Dir.
	Launch(site *Site) (Launch, error)
	// Subscriber gets a client's credentials, and returns a way to connect it.
	Subscriber(ctx context.Context, site *Site, sub Subscriber) (Dial, error)
	// Publisher connects a backend. Its error is errors.ErrUnsupported for an
	// ingest that the server lacks.
	Publisher(ctx context.Context, site *Site, ingest Ingest) (Publisher, error)
}

// The systems' names.
const (
	Buzz         = "buzz"
	BuzzCold     = "buzz-cold"
	BuzzWT       = "buzz-wt"
	BuzzWS       = "buzz-ws"
	BuzzChromium = "buzz-chromium"
	BuzzLean     = "buzz-lean"
	CentrifugoWS = "centrifugo-ws"
	CentrifugoWT = "centrifugo-wt"
	// EngineBatched has batching options that the engine offers and open-source Centrifugo does not.
	EngineBatched = "centrifuge-wt-batched"
	NATS          = "nats"
	JetStream     = "nats-jetstream"
	Bare          = "bare"
)

// All are the systems, by name.
var All = map[string]System{
	Buzz:          buzz{transport: client.QUIC},
	BuzzCold:      buzz{transport: client.QUIC, cold: true},
	BuzzWT:        buzz{transport: client.WebTransport},
	BuzzWS:        buzz{transport: client.WebSocket},
	BuzzChromium:  chromium{},
	BuzzLean:      lean{},
	CentrifugoWS:  centrifugo{},
	CentrifugoWT:  engine{},
	EngineBatched: engine{writeDelay: 3 * time.Millisecond},
	NATS:          nats{},
	JetStream:     jetStream{},
	Bare:          bare{},
}

// Peers are the systems that a user might run in place of buzz.
var Peers = []string{CentrifugoWS, CentrifugoWT, EngineBatched, NATS}

// Launch is how to run a server.
type Launch struct {
	Args, Env []string
	// Ready is a path on the API listener that answers 200 once the server serves.
	Ready string
}

// What every system's clients and backends look like.
type (
	Subscriber = traffic.Subscriber
	Dial       = traffic.Dial
	Event      = traffic.Event
	Publisher  = traffic.Publisher
)

// channels are the subscriber's topics on a server that does not know users.
func channels(s Subscriber) []string {
	if s.Direct {
		return append([]string{userChannel(s.User)}, s.Topics...)
	}
	return s.Topics
}

func userChannel(user string) string { return "u." + user }

func channel(e Event) string {
	if e.User != "" {
		return userChannel(e.User)
	}
	return e.Topic
}

// Ingest is a way to publish.
type Ingest string

const (
	// Fastest is the cheapest ingest that keeps events in order.
	Fastest Ingest = "fastest"
	// HTTP is one JSON request an event, on connections that are kept open.
	HTTP Ingest = "http"
)

// closer makes a function an io.Closer.
type closer func() error

func (c closer) Close() error { return c() }
