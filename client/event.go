package client

import (
	"encoding/json"
	"time"

	"github.com/buzz/buzz/proto"
)

// Event is a delivered event.
type Event struct {
	// Topic is empty for an event sent to the user.
	Topic string
	// Data stays valid after the handler returns, unless Options.BorrowData is
	// set. It shares up to 32 KiB with its neighbours: clone it to keep a few for long.
	Data []byte
	Key  string
	// Sender is the verified user, if a client published the event.
	Sender   string
	Stamp    proto.Stamp
	Priority proto.Priority
	// Deleted says that Key has left the topic's current state.
	Deleted bool
	// Durable says that the event is from the user's inbox. Only then does it
	// have the Category and the ID that it was sent with.
	Durable      bool
	Category, ID string

	receipts *receipts
}

// Time is when the server accepted the event.
func (e Event) Time() time.Time { return e.Stamp.Time() }

// JSON decodes the event's data into v.
func (e Event) JSON(v any) error { return json.Unmarshal(e.Data, v) }

// Gap reports events that will not arrive.
type Gap struct {
	// Topic is the subscription's pattern if the gap may touch all of it, and
	// empty for the user's events.
	Topic  string
	Reason proto.Reason
	// Count is 0 when it is not known.
	Count    uint64
	Priority proto.Priority
}

// Result is the server's answer to a publish.
type Result struct {
	Status proto.Status
	Stamp  proto.Stamp
	// Online says, of a message that is proto.Stored, that the user has a session.
	Online bool
}

// Cursor is the position just after the event, for SubscribeOptions.Cursor.
// A durable message's is its position in the inbox, as the HTTP API gives it.
func (r Result) Cursor() string {
	if r.Stamp.N == 0 {
		return ""
	}
	return proto.Cursor{r.Stamp}.String()
}

// Status is the stage that a client is in.
type Status uint8

const (
	// Connecting is the status until the first attempt succeeds or fails.
	Connecting Status = iota
	// Connected means that the session is up and the user is online.
	Connected
	// Disconnected means that the client has no session and keeps trying.
	Disconnected
	// Suspended lasts from Suspend to Resume.
	Suspended
	// Stopped means that trying again cannot help. SetToken or Resume ends it.
	Stopped
	// Closed is final.
	Closed
)

func (s Status) String() string {
	return [...]string{"connecting", "connected", "disconnected", "suspended", "stopped", "closed"}[s]
}

// State describes a client's connection.
type State struct {
	Status Status
	// Err is why the client is Disconnected or Stopped. It holds a *proto.Error
	// if the server gave the reason.
	Err error

	// The rest is set while Connected.
	Transport  Transport
	User, Node string
	// ZeroRTT says that the server accepted the session's first flight.
	ZeroRTT bool
}

// Escape turns any text into one segment of a topic.
func Escape(text string) string { return proto.Escape(text) }
