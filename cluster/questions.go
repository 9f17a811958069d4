package cluster

import (
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// question is a frame that gets a reply.
type question interface {
	proto.Frame
	head() *header
	// subject is the topic or key whose home must answer, unless Tenure is 0.
	subject() string
}

type header struct {
	Seq uint64
	// Tenure is the Version of the claims by which the sender chose this home. A
	// home that has paused since then refuses, so that no later question overtakes
	// a refused one. It is 0 in a question for the node, whatever it holds.
	Tenure uint64
}

func (h *header) head() *header { return h }
func (h *header) visit(f proto.Fields) {
	f.Uint(&h.Seq)
	f.Uint(&h.Tenure)
}

type reply struct {
	Seq, Clock uint64
	Status     proto.Status
	proto.Stamp
	// Moved says that the question is for another home, or for a moment later.
	Moved bool
	// Events says that kept frames came before it.
	Events           bool
	More, Incomplete bool
	Data             []byte
	proto.Error

	events []*proto.Message
}

func (*reply) Type() proto.Type { return typeReply }
func (m *reply) Visit(f proto.Fields) {
	f.Uint(&m.Seq)
	f.Uint(&m.Clock)
	f.Byte((*uint8)(&m.Status))
	f.Uint(&m.Origin)
	f.Uint(&m.N)
	f.Bool(&m.Moved)
	f.Bool(&m.Events)
	f.Bool(&m.More)
	f.Bool(&m.Incomplete)
	f.Bytes(&m.Data)
	f.String((*string)(&m.Code))
	f.String(&m.Message)
	f.Millis(&m.RetryAfter)
}

func failure(err error) *reply { return &reply{Error: *proto.AsError(err)} }

func unavailable(format string, args ...any) *reply {
	return failure(proto.Errorf(proto.CodeUnavailable, format, args...).After(retryAfter))
}

func (m *reply) weight() int { return requestOverhead + len(m.Data) }

func (m *reply) failed() bool { return m.Code != "" }

func (m *reply) err() error {
	if !m.failed() {
		return nil
	}
	e := m.Error
	return &e
}

type publish struct {
	header
	p topic.Publication
}

func (*publish) Type() proto.Type  { return typePublish }
func (m *publish) subject() string { return m.p.Target() }
func (m *publish) Visit(f proto.Fields) {
	m.visit(f)
	f.String(&m.p.Topic)
	f.Bytes(&m.p.Data)
	f.Byte((*uint8)(&m.p.Priority))
	f.String(&m.p.Key)
	f.String(&m.p.ID)
	f.Millis(&m.p.TTL)
	f.Byte((*uint8)(&m.p.Flags))
	f.String(&m.p.Sender)
	f.Bool(&m.p.Own)
	f.Uint(&m.p.Client)
	f.Uint(&m.p.IfN)
}

// position asks for the clock, which shows that all sent before has been acted on.
type position struct {
	header
	Topic string
	Clock uint64
}

func (*position) Type() proto.Type  { return typePosition }
func (m *position) subject() string { return m.Topic }
func (m *position) Visit(f proto.Fields) {
	m.visit(f)
	f.String(&m.Topic)
	f.Uint(&m.Clock)
}

// read asks for a page. For a wildcard, the reply's Data is the partitions that it covers.
type read struct {
	header
	q           topic.Query
	Room, Clock uint64
}

func (*read) Type() proto.Type  { return typeRead }
func (m *read) subject() string { return m.q.Pattern }
func (m *read) Visit(f proto.Fields) {
	m.visit(f)
	f.String(&m.q.Pattern)
	f.Byte((*uint8)(&m.q.Lane))
	f.Cursor(&m.q.History)
	f.Cursor(&m.q.State)
	f.Cursor(&m.q.Since)
	f.Uint(&m.Room)
	f.Uint(&m.Clock)
}

// state asks for a topic's current state.
type state struct {
	header
	Topic string
}

func (*state) Type() proto.Type  { return typeState }
func (m *state) subject() string { return m.Topic }
func (m *state) Visit(f proto.Fields) {
	m.visit(f)
	f.String(&m.Topic)
}

// call runs a Handler.
type call struct {
	header
	Name      string
	Key, Data []byte
	Timeout   time.Duration
}

func (*call) Type() proto.Type  { return typeCall }
func (m *call) subject() string { return string(m.Key) }
func (m *call) Visit(f proto.Fields) {
	m.visit(f)
	f.String(&m.Name)
	f.Bytes(&m.Key)
	f.Bytes(&m.Data)
	f.Millis(&m.Timeout)
}

// adopt hands over partitions, whose parcels came before it.
type adopt struct {
	header
	Clock      uint64
	Partitions partitions
	Forgotten  []byte
	Used       bool
	// Unreported is route frames for the users who came or went during the pause.
	Unreported []byte
}

func (*adopt) Type() proto.Type { return typeAdopt }
func (*adopt) subject() string  { return "" }
func (m *adopt) Visit(f proto.Fields) {
	m.visit(f)
	f.Uint(&m.Clock)
	m.Partitions.visit(f)
	f.Bytes(&m.Forgotten)
	f.Bool(&m.Used)
	f.Bytes(&m.Unreported)
}
