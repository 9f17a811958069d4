package proto

import "time"

// Welcome accepts a Hello.
type Welcome struct {
	User string
	// ExpiresIn is what is left of the token, or 0 without one.
	ExpiresIn  time.Duration
	Heartbeat  time.Duration
	MaxPayload uint64
	MaxTopic   uint64
	Node       string
}

func (*Welcome) Type() Type { return TypeWelcome }
func (m *Welcome) Visit(f Fields) {
	f.String(&m.User)
	f.Millis(&m.ExpiresIn)
	f.Millis(&m.Heartbeat)
	f.Uint(&m.MaxPayload)
	f.Uint(&m.MaxTopic)
	f.String(&m.Node)
}

// Ready says that the handshake is complete and the user is online.
type Ready struct{}

func (*Ready) Type() Type   { return TypeReady }
func (*Ready) Visit(Fields) {}

// Subscribed confirms a subscription.
type Subscribed struct {
	Sub uint64
	// Cursor is where the subscription starts. It replaces the client's.
	Cursor Cursor
	// Gap is set if the client's cursor could not be honoured.
	Gap Reason
	// Forget says that earlier stamps can't be compared with those to come.
	Forget bool
}

func (*Subscribed) Type() Type { return TypeSubscribed }
func (m *Subscribed) Visit(f Fields) {
	f.Uint(&m.Sub)
	f.Cursor(&m.Cursor)
	f.Byte((*uint8)(&m.Gap))
	f.Bool(&m.Forget)
}

// Live says that replay and snapshot are over, once Sent has been consumed.
type Live struct {
	Sub  uint64
	Sent Offsets
	// Incomplete says that the snapshot may lack keys.
	Incomplete bool
}

func (*Live) Type() Type { return TypeLive }
func (m *Live) Visit(f Fields) {
	f.Uint(&m.Sub)
	m.Sent.visit(f)
	f.Bool(&m.Incomplete)
}

// Unsubscribed refuses a subscription, or ends one that lost its grant.
type Unsubscribed struct {
	Sub   uint64
	Error Error
}

func (*Unsubscribed) Type() Type { return TypeUnsubscribed }
func (m *Unsubscribed) Visit(f Fields) {
	f.Uint(&m.Sub)
	m.Error.visit(f)
}

// Ack accepts a Publish.
type Ack struct {
	Seq    uint64
	Status Status
	Origin uint64
	N      uint64
	// Online says, of an event that is Stored, that the user has a session.
	Online bool
}

func (*Ack) Type() Type { return TypeAck }
func (m *Ack) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.Byte((*uint8)(&m.Status))
	f.Uint(&m.Origin)
	f.Uint(&m.N)
	f.Bool(&m.Online)
}

// Reply answers a Request.
type Reply struct {
	Seq  uint64
	Data []byte
}

func (*Reply) Type() Type { return TypeReply }
func (m *Reply) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.Bytes(&m.Data)
}

// Refusal turns down a Publish, a Token or a Request. The session goes on.
type Refusal struct {
	Seq   uint64
	Error Error
}

func (*Refusal) Type() Type { return TypeRefusal }
func (m *Refusal) Visit(f Fields) {
	f.Uint(&m.Seq)
	m.Error.visit(f)
}

// Checkpoint advances the subscriptions numbered up to LastSub to Cursor, once
// Sent has been consumed.
type Checkpoint struct {
	Cursor  Cursor
	LastSub uint64
	Sent    Offsets
}

func (*Checkpoint) Type() Type { return TypeCheckpoint }
func (m *Checkpoint) Visit(f Fields) {
	f.Cursor(&m.Cursor)
	f.Uint(&m.LastSub)
	m.Sent.visit(f)
}

// Window sets how many unconsumed bytes the server will leave on a lane.
type Window struct {
	Lane Priority
	Size uint64
}

func (*Window) Type() Type { return TypeWindow }
func (m *Window) Visit(f Fields) {
	f.Byte((*uint8)(&m.Lane))
	f.Uint(&m.Size)
}

// Reauth says that the token is stale. Events wait until a new one is accepted.
type Reauth struct{}

func (*Reauth) Type() Type   { return TypeReauth }
func (*Reauth) Visit(Fields) {}

// TokenOK accepts a Token.
type TokenOK struct {
	Seq       uint64
	ExpiresIn time.Duration
}

func (*TokenOK) Type() Type { return TypeTokenOK }
func (m *TokenOK) Visit(f Fields) {
	f.Uint(&m.Seq)
	f.Millis(&m.ExpiresIn)
}

// Close ends the session. The client then closes the connection.
type Close struct {
	Error  Error
	Advice Advice
}

func (*Close) Type() Type { return TypeClose }
func (m *Close) Visit(f Fields) {
	m.Error.visit(f)
	f.Byte((*uint8)(&m.Advice))
}
