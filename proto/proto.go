// Package proto is buzz's vocabulary: frames, priorities, codes, limits and
// the topic grammar. docs/protocol.md describes the same things for people.
package proto

import "fmt"

const (
	// Version is the protocol version that a Hello names.
	Version = 1
	// ALPN selects native QUIC on the port that also serves WebTransport.
	ALPN = "buzz/1"
	// SessionPath is where WebTransport and WebSocket sessions start.
	SessionPath = "/buzz"
	// StreamPath is the backends' binary publish path, on the API listener.
	StreamPath = "/v1/stream"
	// UserSub is the subscription on which a session gets its user's events.
	UserSub = 0
)

// Priority says how urgent an event is. It is also the number of its lane.
type Priority uint8

// The zero value is the default, so the numbers are not in order of urgency.
const (
	Normal Priority = iota
	High
	Low
)

// Lanes is the number of priorities.
const Lanes = 3

// ByUrgency lists the priorities in the order in which they are served.
var ByUrgency = [Lanes]Priority{High, Normal, Low}

var priorityNames = []string{"normal", "high", "low"}

func (p Priority) String() string { return name(priorityNames, p) }

// MarshalText gives the priority's name.
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads a priority's name.
func (p *Priority) UnmarshalText(text []byte) error {
	for i, n := range priorityNames {
		if n == string(text) {
			*p = Priority(i)
			return nil
		}
	}
	return Errorf(CodeInvalid, "priority %.40q is not high, normal or low", text)
}

// Status is what became of a publish.
type Status uint8

// An event for a topic is Published; one for a user is Online or Offline,
// or Stored if it is durable, unless they have Muted its category.
const (
	Published Status = iota
	Duplicate
	Online
	Offline
	Stored
	Muted
)

func (s Status) String() string {
	return name([]string{"published", "duplicate", "online", "offline", "stored", "muted"}, s)
}

// Reason says why a subscriber missed events.
type Reason uint8

const (
	// NoGap means that nothing was missed.
	NoGap Reason = iota
	// Shed events were dropped to relieve the session.
	Shed
	// Expired events outlived their ttl.
	Expired
	// Evicted events left history or current state before they were fetched.
	Evicted
	// Reset means that the server does not know the cursor: it is from before
	// a restart, or from the future.
	Reset
	// Unreachable means that a node which may have had events did not answer.
	Unreachable
)

func (r Reason) String() string {
	return name([]string{"none", "shed", "expired", "evicted", "reset", "unreachable"}, r)
}

func name[T ~uint8](names []string, v T) string {
	if int(v) < len(names) {
		return names[v]
	}
	return fmt.Sprintf("unknown(%d)", uint8(v))
}
