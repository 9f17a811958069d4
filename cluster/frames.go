package cluster

import (
	"github.com/buzz/buzz/proto"
)

// The frames of a peer link. A node ignores types and trailing fields that it
// does not know, so new ones go at the end.
const (
	typeHello proto.Type = 1 + iota
	typeClaims
	typeMark
	typeInterest
	typeSynced
	typeEvent
	typeKept
	typeParcel
	typeRoute
	typeWantRoutes
	typeRoutes
	typeGoodbye
	typeReply
	typePublish
	typePosition
	typeRead
	typeState
	typeCall
	typeAdopt
)

var blanks = [256]func() proto.Frame{
	typeHello:      func() proto.Frame { return new(hello) },
	typeClaims:     func() proto.Frame { return new(claims) },
	typeMark:       func() proto.Frame { return new(mark) },
	typeInterest:   func() proto.Frame { return new(interest) },
	typeSynced:     func() proto.Frame { return new(synced) },
	typeEvent:      func() proto.Frame { return new(event) },
	typeKept:       func() proto.Frame { return new(kept) },
	typeParcel:     func() proto.Frame { return new(parcel) },
	typeRoute:      func() proto.Frame { return new(route) },
	typeWantRoutes: func() proto.Frame { return new(wantRoutes) },
	typeRoutes:     func() proto.Frame { return new(routeList) },
	typeGoodbye:    func() proto.Frame { return new(goodbye) },
	typeReply:      func() proto.Frame { return new(reply) },
	typePublish:    func() proto.Frame { return new(publish) },
	typePosition:   func() proto.Frame { return new(position) },
	typeRead:       func() proto.Frame { return new(read) },
	typeState:      func() proto.Frame { return new(state) },
	typeCall:       func() proto.Frame { return new(call) },
	typeAdopt:      func() proto.Frame { return new(adopt) },
}

func newFrame(t proto.Type) proto.Frame {
	if blanks[t] == nil {
		return nil
	}
	return blanks[t]()
}

// hello is each side's first frame.
type hello struct {
	// Origin names one run of a node.
	Origin         uint64
	Oldest, Newest uint64 // versions
	Name, Addr     string
	Info           []byte
}

func (*hello) Type() proto.Type { return typeHello }
func (m *hello) Visit(f proto.Fields) {
	f.Uint(&m.Origin)
	f.Uint(&m.Oldest)
	f.Uint(&m.Newest)
	f.String(&m.Name)
	f.String(&m.Addr)
	f.Bytes(&m.Info)
}

// claims is what a node says of itself, first on a link and then at each change.
type claims struct {
	// Version rises with each change of Held or Serving.
	Version, Clock uint64
	// Stamped is the N of its last event.
	Stamped uint64
	// Held are the partitions whose topics it keeps, and Serving those of them
	// that are not paused for a handover.
	Held, Serving partitions
	Draining      bool
	// Used says that it has had subscribers or events, so that its topics matter.
	Used bool
	// Links are the nodes that it exchanges events with.
	Links []byte
	// Breaks and Past are news for core.broken and core.past.
	Breaks, Past []byte
}

func (*claims) Type() proto.Type { return typeClaims }
func (m *claims) Visit(f proto.Fields) {
	f.Uint(&m.Version)
	f.Uint(&m.Clock)
	f.Uint(&m.Stamped)
	m.Held.visit(f)
	m.Serving.visit(f)
	f.Bool(&m.Draining)
	f.Bool(&m.Used)
	f.Bytes(&m.Links)
	f.Bytes(&m.Breaks)
	f.Bytes(&m.Past)
}

// mark is a watermark: every event up to N has been sent or reported lost, on all lanes.
type mark struct {
	N, Clock uint64
	// Routes is the version of the sender's routes.
	Routes uint64
	// Seq, if set, asks for a reply.
	Seq uint64
}

func (*mark) Type() proto.Type { return typeMark }
func (m *mark) Visit(f proto.Fields) {
	f.Uint(&m.N)
	f.Uint(&m.Clock)
	f.Uint(&m.Routes)
	f.Uint(&m.Seq)
}

// interest says that a pattern has got its first subscriber on the sender, or lost its last.
type interest struct {
	Pattern string
	Ended   bool
}

func (*interest) Type() proto.Type { return typeInterest }
func (m *interest) Visit(f proto.Fields) {
	f.String(&m.Pattern)
	f.Bool(&m.Ended)
}

// synced follows all of the sender's interest in partitions that claims of that Version held.
type synced struct {
	Version    uint64
	Partitions partitions
}

func (*synced) Type() proto.Type { return typeSynced }
func (m *synced) Visit(f proto.Fields) {
	f.Uint(&m.Version)
	m.Partitions.visit(f)
}

// event is a live event, or a notice of lost ones.
type event proto.Message

func (*event) Type() proto.Type { return typeEvent }
func (m *event) Visit(f proto.Fields) {
	f.Uint(&m.Origin)
	f.Uint(&m.N)
	f.String(&m.Topic)
	f.Bytes(&m.Frame)
	f.Byte((*uint8)(&m.Priority))
	f.String(&m.Slot.Key)
	f.String(&m.Slot.Owner)
	f.Uint(&m.Expires)
	f.Uint(&m.Mute)
	f.Bool(&m.Deleted)
	f.Uint(&m.Holder)
	f.Byte((*uint8)(&m.Lost))
	f.Bool(&m.Unkeyed)
}

// kept is an event that belongs to the next parcel, or to the next reply with Events set.
type kept event

func (*kept) Type() proto.Type       { return typeKept }
func (m *kept) Visit(f proto.Fields) { (*event)(m).Visit(f) }

// parcel is a topic that belongs to the next adopt. One with many ids takes several.
type parcel struct {
	Name        string
	Losses, IDs []byte
}

func (*parcel) Type() proto.Type { return typeParcel }
func (m *parcel) Visit(f proto.Fields) {
	f.String(&m.Name)
	f.Bytes(&m.Losses)
	f.Bytes(&m.IDs)
}

// route is one change to a node's routes: a user came to it, or into a topic on it, or went.
type route struct {
	Version uint64
	spot
	Info string
	Gone bool
}

func (*route) Type() proto.Type { return typeRoute }
func (m *route) Visit(f proto.Fields) {
	f.Uint(&m.Version)
	f.String(&m.user)
	f.String(&m.topic)
	f.String(&m.Info)
	f.Bool(&m.Gone)
}

// wantRoutes asks for all of a node's routes.
type wantRoutes struct{}

func (*wantRoutes) Type() proto.Type   { return typeWantRoutes }
func (*wantRoutes) Visit(proto.Fields) {}

// routeList holds encoded route frames. On a link it is a part of all of a node's
// routes, and in gossip its latest changes.
type routeList struct {
	Origin, Version uint64
	Routes          []byte
	More            bool
}

func (*routeList) Type() proto.Type { return typeRoutes }
func (m *routeList) Visit(f proto.Fields) {
	f.Uint(&m.Origin)
	f.Uint(&m.Version)
	f.Bytes(&m.Routes)
	f.Bool(&m.More)
}

// goodbye is the last frame of a node that stops.
type goodbye struct{}

func (*goodbye) Type() proto.Type   { return typeGoodbye }
func (*goodbye) Visit(proto.Fields) {}
