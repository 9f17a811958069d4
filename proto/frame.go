package proto

import "time"

// Type is a frame's first element.
type Type uint8

// Frame is one message of the protocol.
type Frame interface {
	Type() Type
	// Visit shows each field to f in wire order, so that one method serves both
	// encoding and decoding. New fields go at the end.
	Visit(f Fields)
}

// Fields reads or writes the fields of a frame.
type Fields interface {
	Uint(*uint64)
	Byte(*uint8)
	Bool(*bool)
	Millis(*time.Duration)
	String(*string)
	Bytes(*[]byte)
	Cursor(*Cursor)
}

// Frames that either side sends.
const (
	TypePing Type = 1 + iota
	TypePong
)

// Frames that a client sends.
const (
	TypeHello Type = 16 + iota
	TypeSubscribe
	TypeUnsubscribe
	TypePublish
	TypeCredit
	TypeToken
	TypeRequest
)

// Control frames that a server sends.
const (
	TypeWelcome Type = 32 + iota
	TypeReady
	TypeSubscribed
	TypeLive
	TypeUnsubscribed
	TypeAck
	TypeReply
	TypeRefusal
	TypeCheckpoint
	TypeWindow
	TypeReauth
	TypeTokenOK
	TypeClose
)

// Lane frames, which count against a lane's window.
const (
	TypeSource Type = 64 + iota
	TypeEvent
	TypeGap
	TypeLetter
)

// OnLane reports whether frames of this type, known or not, are lane frames.
func (t Type) OnLane() bool { return t >= TypeSource }

func blank[T any, P interface {
	*T
	Frame
}]() Frame {
	return P(new(T))
}

var blanks = [256]func() Frame{
	TypePing: blank[Ping], TypePong: blank[Pong],
	TypeHello: blank[Hello], TypeSubscribe: blank[Subscribe], TypeUnsubscribe: blank[Unsubscribe],
	TypePublish: blank[Publish], TypeCredit: blank[Credit], TypeToken: blank[Token], TypeRequest: blank[Request],
	TypeWelcome: blank[Welcome], TypeReady: blank[Ready], TypeSubscribed: blank[Subscribed], TypeLive: blank[Live],
	TypeUnsubscribed: blank[Unsubscribed], TypeAck: blank[Ack], TypeReply: blank[Reply], TypeRefusal: blank[Refusal],
	TypeCheckpoint: blank[Checkpoint], TypeWindow: blank[Window], TypeReauth: blank[Reauth],
	TypeTokenOK: blank[TokenOK], TypeClose: blank[Close],
	TypeSource: blank[Source], TypeEvent: blank[Event], TypeGap: blank[Gap], TypeLetter: blank[Letter],
}

// NewFrame returns an empty frame of type t, or nil if t is unknown.
func NewFrame(t Type) Frame {
	if blanks[t] == nil {
		return nil
	}
	return blanks[t]()
}

// Unknown stands for a frame of a type that this version does not know.
type Unknown struct{ Of Type }

func (u *Unknown) Type() Type { return u.Of }
func (*Unknown) Visit(Fields) {}

// Offsets are a byte count for each lane, indexed by Priority.
type Offsets [Lanes]uint64

// Reached reports whether every lane of o is at or past target.
func (o Offsets) Reached(target Offsets) bool {
	return o[Normal] >= target[Normal] && o[High] >= target[High] && o[Low] >= target[Low]
}

func (o *Offsets) visit(f Fields) {
	for i := range o {
		f.Uint(&o[i])
	}
}
