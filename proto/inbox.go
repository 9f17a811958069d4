package proto

const (
	// InboxKey is the key of the user events that carry Letters as their data.
	InboxKey = "$inbox"
	// InboxMethod is the Request by which a session reads and acknowledges its
	// user's inbox. Its data is an InboxRequest as JSON.
	InboxMethod = "inbox"
)

// InboxRequest acknowledges, reads a page, or both. Its numbers are Letters' Ns.
type InboxRequest struct {
	// Ack acknowledges every message up to it, for the token's device.
	Ack uint64 `json:"ack,omitempty"`
	// Read asks for the Letters that follow After.
	Read  bool   `json:"read,omitempty"`
	After uint64 `json:"after,omitempty"`
	// Start marks a connection's first read, which skips what the device has acknowledged.
	Start bool `json:"start,omitempty"`
	// Known is the highest N that the client has heard of.
	Known uint64 `json:"known,omitempty"`
}

// Letter is one step through a user's inbox, from the position After to N: a
// durable message, a gap, or nothing. It is a lane frame.
type Letter struct {
	// N rises within an inbox, and is a message's time in microseconds since 1970.
	N, After uint64
	Flags    LetterFlags
	Data     []byte
	Priority Priority
	Key      string
	Category string
	ID       string
	Gap      Reason
	// Count is how many messages the gap covers, or 0 if that is not known.
	Count uint64
}

func (*Letter) Type() Type { return TypeLetter }
func (m *Letter) Visit(f Fields) {
	f.Uint(&m.N)
	f.Uint(&m.After)
	f.Byte((*uint8)(&m.Flags))
	f.Bytes(&m.Data)
	f.Byte((*uint8)(&m.Priority))
	f.String(&m.Key)
	f.String(&m.Category)
	f.String(&m.ID)
	f.Byte((*uint8)(&m.Gap))
	f.Uint(&m.Count)
}

// LetterFlags say what a Letter is.
type LetterFlags uint8

const (
	// HasMessage says that the Letter holds a durable message.
	HasMessage LetterFlags = 1 << iota
	// EndsPage is on the last Letter that answers a read.
	EndsPage
	// MoreWaits says that the page stops short of the inbox's end.
	MoreWaits
)

// ViaInbox reports whether p may have to wait for the store.
func (p *Publish) ViaInbox() bool { return p.Flags&Durable != 0 || p.Category != "" }

func checkUserOptions(p *Publish) error {
	switch {
	case p.User == "" && p.ViaInbox():
		return Errorf(CodeInvalid, "durable and category are for events to a user, not to a topic")
	case p.Flags&(Durable|Delete) == Durable|Delete:
		return Errorf(CodeInvalid, "a delete can't be durable")
	case p.User != "" && p.Key == InboxKey:
		return Errorf(CodeInvalid, "the key %s is the server's", InboxKey)
	}
	return CheckName("category", p.Category)
}
