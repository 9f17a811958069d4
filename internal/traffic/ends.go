package traffic

import (
	"context"
	"io"
	"time"

	"github.com/buzz/buzz/proto"
)

// Subscriber describes a client. Its callbacks get times on the scale of Now.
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

// Dial connects a client, and returns when its subscriptions are confirmed.
type Dial func(ctx context.Context) (io.Closer, error)

// Event goes to a Topic or to a User. Peers have no Key or Priority.
type Event struct {
	Topic, User, Key string
	Priority         proto.Priority
	// Data is JSON, so that every ingest can carry it as it is.
	Data []byte
}

// Publisher is a backend, for one goroutine.
type Publisher interface {
	// Publish sends events, and does not keep them. It blocks if the server is behind.
	Publish(ctx context.Context, events []Event) error
	// Flush waits for the server's answers, if it gives any, and returns how many
	// events it has refused since the last Flush.
	Flush(ctx context.Context) (refused int, err error)
	io.Closer
}
