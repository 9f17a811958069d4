// Package system puts buzz and its peers behind one interface.
package system

import (
	"context"
	"io"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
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

// Subscriber describes a client. Its callbacks get times on the scale of rig.Now.
type Subscriber struct {
	User   string
	Topics []string
	// Direct says that events will be sent to User. Peers give each user a topic.
	Direct bool
	// Resume has each dial ask for the events missed since the last connection.
	Resume bool
	// OwnAddress gives a QUIC client a new socket, for scenarios in which the server tells clients apart by address.
	OwnAddress bool

	// OnDial, if set, is told when a dial starts by a client that first has to be launched.
	OnDial func(at time.Duration)
	// OnEvent must not keep data. While it blocks, the client reads no events.
	OnEvent func(data []byte, at time.Duration)
	// OnGap is called when the server reports that it dropped events.
	OnGap func()
	// OnDrop is called when an established connection ends.
	OnDrop func(error)
}

// channels are the subscriber's topics on a server that does not know users.
func (s Subscriber) channels() []string {
	if s.Direct {
		return append([]string{userChannel(s.User)}, s.Topics...)
	}
	return s.Topics
}

func userChannel(user string) string { return "u." + user }

// Dial connects a client, and returns when its subscriptions are confirmed.
type Dial func(ctx context.Context) (io.Closer, error)

// Event goes to a Topic or to a User. Peers have no Key or Priority.
type Event struct {
	Topic, User, Key string
	Priority         proto.Priority
	// Data is JSON, so that every ingest can carry it as it is.
	Data []byte
}

func (e Event) channel() string {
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

// Publisher is a backend, for one goroutine.
type Publisher interface {
	// Publish sends events, and does not keep them. It blocks if the server is behind.
	Publish(ctx context.Context, events []Event) error
	// Flush waits for the server's answers, if it gives any, and returns how many
	// events it has refused since the last Flush.
	Flush(ctx context.Context) (refused int, err error)
	io.Closer
}

// closer makes a function an io.Closer.
type closer func() error

func (c closer) Close() error { return c() }
