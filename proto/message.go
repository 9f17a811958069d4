package proto

// Slot is the identity of a key within a topic.
type Slot struct {
	// Owner is the sender, if the key is the sender's own.
	Owner string
	Key   string
}

// Message is a stamped event as servers hold it. History and all queues share
// one copy, so it is never changed.
type Message struct {
	Stamp
	Topic string
	// Frame is the encoded Event. It is nil for a notice.
	Frame []byte
	Slot  Slot
	// Expires is when the event is no longer worth delivering, on the scale of N, or 0.
	Expires uint64
	// Mute is the client that must not get this event, or 0.
	Mute uint64
	// Holder is the origin of the node whose session keeps an ephemeral key alive, or 0.
	Holder   uint64
	Priority Priority
	Deleted  bool
	// Lost, if set, makes this a notice that events up to Stamp are gone, from
	// Topic or, if that is empty, from any topic. Unkeyed says that none had a key.
	Lost    Reason
	Unkeyed bool
}

// Keyed reports whether a newer event can replace m.
func (m *Message) Keyed() bool { return m.Slot.Key != "" }

// ExpiredAt reports whether m has outlived its ttl at now, in microseconds since 1970.
func (m *Message) ExpiredAt(now uint64) bool { return m.Expires != 0 && now > m.Expires }
