package proto

import "time"

// Ping asks for a Pong with the same Seq, except one from the server whose Seq is 0.
type Ping struct {
	Seq     uint64
	Padding []byte
}

func (*Ping) Type() Type { return TypePing }
func (m *Ping) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.Bytes(&m.Padding)
}

// Pong answers a Ping.
type Pong struct {
	Seq uint64
}

func (*Pong) Type() Type       { return TypePong }
func (m *Pong) Visit(f Fields) { f.Uint(&m.Seq) }

// Hello is a client's first frame. Subscribe frames may follow it at once.
type Hello struct {
	Version uint64
	Token   string
	// Client is a random name that one SDK instance keeps across reconnects.
	Client string
	// Cursor is where the user's events resume, if they do.
	Cursor Cursor
}

func (*Hello) Type() Type { return TypeHello }
func (m *Hello) Visit(f Fields) {
	f.Uint(&m.Version)
	f.String(&m.Token)
	f.String(&m.Client)
	f.Cursor(&m.Cursor)
}

// Subscribe starts a subscription. Sub must rise with each one on a connection.
type Subscribe struct {
	Sub     uint64
	Pattern string
	Flags   SubscribeFlags
	Cursor  Cursor
	// KeyInterval is the least time between two events of one key.
	KeyInterval time.Duration
}

func (*Subscribe) Type() Type { return TypeSubscribe }
func (m *Subscribe) Visit(f Fields) {
	f.Uint(&m.Sub)
	f.String(&m.Pattern)
	f.Byte((*uint8)(&m.Flags))
	f.Cursor(&m.Cursor)
	f.Millis(&m.KeyInterval)
}

// Unsubscribe ends a subscription. It has no answer.
type Unsubscribe struct {
	Sub uint64
}

func (*Unsubscribe) Type() Type       { return TypeUnsubscribe }
func (m *Unsubscribe) Visit(f Fields) { f.Uint(&m.Sub) }

// Publish sends an event to a topic or, from a backend, to a user. The answer
// is an Ack or a Refusal.
type Publish struct {
	Seq      uint64
	Topic    string
	Data     []byte
	Priority Priority
	Key      string
	ID       string
	TTL      time.Duration
	Flags    PublishFlags
	User     string
	// Category is a name that the user can mute.
	Category string
}

func (*Publish) Type() Type { return TypePublish }
func (m *Publish) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.String(&m.Topic)
	f.Bytes(&m.Data)
	f.Byte((*uint8)(&m.Priority))
	f.String(&m.Key)
	f.String(&m.ID)
	f.Millis(&m.TTL)
	f.Byte((*uint8)(&m.Flags))
	f.String(&m.User)
	f.String(&m.Category)
}

// Credit reports how many bytes of a lane the app has finished with, in all.
type Credit struct {
	Lane     Priority
	Consumed uint64
	// Busy says that the app has had a backlog for a while.
	Busy bool
}

func (*Credit) Type() Type { return TypeCredit }
func (m *Credit) Visit(f Fields) {
	f.Byte((*uint8)(&m.Lane))
	f.Uint(&m.Consumed)
	f.Bool(&m.Busy)
}

// Token replaces the session's token. The answer is a TokenOK or a Refusal.
type Token struct {
	Seq   uint64
	Token string
}

func (*Token) Type() Type { return TypeToken }
func (m *Token) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.String(&m.Token)
}

// Request calls a named method. The answer is a Reply or a Refusal.
type Request struct {
	Seq    uint64
	Method string
	Data   []byte
}

func (*Request) Type() Type { return TypeRequest }
func (m *Request) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.String(&m.Method)
	f.Bytes(&m.Data)
}

// SubscribeFlags are the options of a subscription.
type SubscribeFlags uint8

const (
	// WithState asks for the newest event of each key before the live events.
	WithState SubscribeFlags = 1 << iota
	// FromHello resumes from the Hello's cursor, which saves repeating it.
	FromHello
)

// PublishFlags are the options of a publish.
type PublishFlags uint8

const (
	// Delete removes the key from the topic's current state.
	Delete PublishFlags = 1 << iota
	// Ephemeral deletes the key when the publisher's session ends.
	Ephemeral
	// NoEcho keeps the event from the client that published it.
	NoEcho
	// Durable keeps a user's event in their inbox until it is acknowledged.
	Durable
)
