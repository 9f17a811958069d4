// Package topic is a home's memory of its topics: stamps, history, current
// state and idempotency ids, and the pattern index. It does no I/O and reads no clock.
package topic

import (
	"github.com/buzz/buzz/proto"
)

// Publication is an event on its way to its home.
type Publication struct {
	// Publish has passed proto.Limits.CheckPublish.
	proto.Publish
	// Sender is the verified user, if a client published it.
	Sender string
	// Own scopes the key and the id to the sender.
	Own bool
	// Client identifies the publishing client, for proto.NoEcho.
	Client uint64
	// IfN, if set, makes a delete apply only while the key's value has that stamp.
	IfN uint64
	// Via is the origin of the node that passed it on, or 0.
	Via uint64
}

// Target is the topic that p goes to, which for a user is their reserved topic.
func (p *Publication) Target() string {
	if p.User != "" {
		return proto.UserTopic(p.User)
	}
	return p.Topic
}

// Receipt is a home's answer to a Publication.
type Receipt struct {
	Status proto.Status
	// Stamp is the event's, or for a duplicate the original's.
	Stamp proto.Stamp
	// Online is as in proto.Ack.
	Online bool
}

// Start is where a subscription begins.
type Start struct {
	// Now is the homes' position when they registered the subscription.
	Now proto.Cursor
	// From is where to replay from: the cursor asked for, as far as it makes sense.
	From proto.Cursor
	// Gap and Forget are as in proto.Subscribed.
	Gap    proto.Reason
	Forget bool
}

// Query asks for the events of one lane that a subscription has not had.
type Query struct {
	Pattern string
	Lane    proto.Priority
	// History and State are the positions after which unkeyed and keyed events
	// are wanted. An empty cursor asks for none.
	History, State proto.Cursor
	// Since is where the subscription began. Keys that were deleted or had expired
	// by then are left out.
	Since proto.Cursor
	// Room is the size of the page, in bytes. It holds at least one event.
	Room int
}

// Page answers a Query.
type Page struct {
	// Events are in the order of their stamps, and include notices of what is gone.
	Events []*proto.Message
	// Upto is the position that the page reaches.
	Upto proto.Cursor
	// More says that the page stops short of the present.
	More bool
	// Incomplete says that keys which were asked for may be missing.
	Incomplete bool
}
