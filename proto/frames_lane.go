package proto

// Source says where the events and gaps that follow it on its lane belong.
type Source struct {
	Sub uint64
	// Topic is empty when it is the subscription's own pattern.
	Topic string
	// Origin is 0 when it has not changed on this lane.
	Origin uint64
}

func (*Source) Type() Type { return TypeSource }
func (m *Source) Visit(f Fields) {
	f.Uint(&m.Sub)
	f.String(&m.Topic)
	f.Uint(&m.Origin)
}

// Event is one event. It names no subscription, so it is encoded once for all.
type Event struct {
	N      uint64
	Data   []byte
	Key    string
	Sender string
	Flags  EventFlags
}

func (*Event) Type() Type { return TypeEvent }
func (m *Event) Visit(f Fields) {
	f.Uint(&m.N)
	f.Bytes(&m.Data)
	f.String(&m.Key)
	f.String(&m.Sender)
	f.Byte((*uint8)(&m.Flags))
}

// Gap reports events that will not arrive.
type Gap struct {
	Reason Reason
	// Count is 0 when it is not known.
	Count uint64
	// N is the highest stamp among the unkeyed events missed, or 0.
	N uint64
}

func (*Gap) Type() Type { return TypeGap }
func (m *Gap) Visit(f Fields) {
	f.Byte((*uint8)(&m.Reason))
	f.Uint(&m.Count)
	f.Uint(&m.N)
}

// EventFlags qualify an event's key.
type EventFlags uint8

const (
	// Deleted says that the key has left the topic's current state.
	Deleted EventFlags = 1 << iota
	// OwnKey says that the key is the sender's own: another sender's key of the
	// same name is a different key.
	OwnKey
)
