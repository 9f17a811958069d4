package proto

import (
	"time"
	"unicode/utf8"
)

// Limits that are part of the protocol.
const (
	// MaxInt is the largest integer on the wire: JavaScript holds it exactly.
	MaxInt = 1<<53 - 1
	// MaxDuration is the longest duration on the wire.
	MaxDuration = 10 * 365 * 24 * time.Hour
	// MaxHello bounds the first frame, which comes from a stranger.
	MaxHello = 8 << 10
	// MaxName bounds a user id, a device, a key and an idempotency id.
	MaxName = 255
	// MaxInfo bounds what a token says of its user for presence.
	MaxInfo = 1 << 10
	// MaxOrigins bounds the entries of a cursor.
	MaxOrigins = 256
	// MaxServerFrame bounds a frame that a server sends, whatever its settings.
	MaxServerFrame = 16 << 20
	// FrameSlack is what a client's frame may hold beside its payload and topic.
	FrameSlack = MaxHello
	// InitialWindow is each lane's window until a Window frame changes it.
	InitialWindow = 64 << 10
	// MaxWindow is the largest window that a server sets.
	MaxWindow = 4 << 20
	// PingPadding makes a packet large enough to draw a stateless reset.
	PingPadding = 64
)

// Limits are the limits on an event that an operator can set.
type Limits struct {
	MaxPayload int `default:"65536" help:"Largest payload of an event, in bytes."`
	MaxTopic   int `default:"255"   help:"Longest topic or pattern, in bytes."`
}

// MaxFrame is the size of the largest frame that a client may send.
func (l Limits) MaxFrame() int { return l.MaxPayload + l.MaxTopic + FrameSlack }

// CheckPublish says what is wrong with p, whoever sends it.
func (l Limits) CheckPublish(p *Publish) error {
	if err := l.checkTarget(p); err != nil {
		return err
	}
	switch {
	case len(p.Data) > l.MaxPayload:
		return Errorf(CodeTooLarge, "the payload is %d bytes; max-payload is %d", len(p.Data), l.MaxPayload)
	case p.Priority >= Lanes:
		return Errorf(CodeInvalid, "priority %d is not high, normal or low", p.Priority)
	case p.TTL < 0 || p.TTL > MaxDuration:
		return Errorf(CodeInvalid, "ttl must be positive and at most ten years")
	case p.Flags&^(Delete|Ephemeral|NoEcho|Durable) != 0:
		return Errorf(CodeInvalid, "this server does not know publish flags %#x", p.Flags)
	case p.Flags&(Delete|Ephemeral) != 0 && p.Key == "":
		return Errorf(CodeInvalid, "delete and ephemeral need a key")
	case p.Flags&Delete != 0 && len(p.Data) > 0:
		return Errorf(CodeInvalid, "a delete carries no data")
	}
	if err := checkUserOptions(p); err != nil {
		return err
	}
	if err := CheckName("key", p.Key); err != nil {
		return err
	}
	return CheckName("id", p.ID)
}

func (l Limits) checkTarget(p *Publish) error {
	switch {
	case (p.Topic == "") == (p.User == ""):
		return Errorf(CodeInvalid, "an event needs either a topic or a user")
	case p.User != "":
		return CheckName("user", p.User)
	case Reserved(p.Topic):
		return Errorf(CodeForbidden, "topics that start with $ are the server's")
	}
	return l.CheckTopic(p.Topic)
}

// CheckName checks the length and encoding of an opaque name, such as a user id.
func CheckName(what, s string) error {
	if len(s) > MaxName {
		return Errorf(CodeTooLarge, "the %s is %d bytes; the limit is %d", what, len(s), MaxName)
	}
	if !utf8.ValidString(s) {
		return Errorf(CodeInvalid, "the %s is not UTF-8", what)
	}
	return nil
}
