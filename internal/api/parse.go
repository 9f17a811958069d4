package api

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// field is one of Event's.
type field uint

const (
	fieldTopic field = iota
	fieldData
	fieldUser
	fieldKey
	fieldPriority
	fieldID
	fieldTTL
	fieldUsers
	fieldDataBase64
	fieldDelete
	fieldDurable
	fieldCategory
)

var fieldNames = []string{"topic", "data", "user", "key", "priority", "id", "ttl", "users", "data_base64", "delete", "durable", "category"}

// A payload is opaque, so it may repeat a name or escape half a surrogate pair.
// The event's own fields are checked for both.
var opaque = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// parser turns the body of a publish call into checked sends, in one pass.
// Their payloads point into the body.
type parser struct {
	sends []*send
	array bool

	limits    proto.Limits
	maxEvents int
	src       []byte
	dec       jsontext.Decoder
	scratch   []byte

	// The event being read.
	event proto.Publish
	users []string
	seen  uint
}

func invalid(format string, args ...any) error {
	return proto.Errorf(proto.CodeInvalid, format, args...)
}

func (p *parser) parse(body *bytes.Buffer, limits proto.Limits, maxEvents int) error {
	p.src, p.sends, p.limits, p.maxEvents = body.Bytes(), p.sends[:0], limits, maxEvents
	if !utf8.Valid(p.src) {
		return invalid("the body is not UTF-8; send binary payloads as data_base64")
	}
	return p.oneOrMany(body, "event", p.readEvent)
}

// oneOrMany calls read for a body's one value, or for each in its array. noun is what errors call a value.
func (p *parser) oneOrMany(body *bytes.Buffer, noun string, read func() error) error {
	p.dec.Reset(body, opaque...)
	err := p.readBody(noun, read)
	if _, ours := errors.AsType[*proto.Error](err); err == nil || ours {
		return err
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return invalid("the body is not JSON: %v at byte %d", syntax.Err, syntax.ByteOffset)
	}
	return invalid("the body is empty; send an %s or an array of %[1]ss", noun)
}

func (p *parser) readBody(noun string, read func() error) (err error) {
	if p.array = p.dec.PeekKind() == '['; p.array {
		err = p.readArray(noun, read)
	} else {
		err = read()
	}
	if err != nil {
		return err
	}
	if _, err := p.dec.ReadToken(); !errors.Is(err, io.EOF) {
		return invalid("the body goes on after its first value; send several %ss as an array", noun)
	}
	return nil
}

func (p *parser) readArray(noun string, read func() error) error {
	i := 0
	return p.each('[', "", func() error {
		err := read()
		if e, ok := errors.AsType[*proto.Error](err); ok {
			return proto.Errorf(e.Code, "%s %d: %s", noun, i, e.Message)
		}
		i++
		return err
	})
}

// each calls read for every member of the array or object that comes next.
func (p *parser) each(open jsontext.Kind, otherwise string, read func() error) error {
	token, err := p.dec.ReadToken()
	if err != nil {
		return err
	}
	if token.Kind() != open {
		return invalid("%s", otherwise)
	}
	for k := p.dec.PeekKind(); k != ']' && k != '}'; k = p.dec.PeekKind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err = p.dec.ReadToken()
	return err
}

func (p *parser) readEvent() error {
	p.event, p.users, p.seen = proto.Publish{}, p.users[:0], 0
	if err := p.each('{', "an event must be a JSON object", p.readField); err != nil {
		return err
	}
	switch {
	case p.event.Data == nil && p.event.Flags&proto.Delete == 0:
		return invalid("an event needs data or data_base64")
	case len(p.users) == 0:
		return p.add(0)
	case p.event.Topic != "" || p.event.User != "":
		return invalid("an event takes only one of topic, user and users")
	}
	slices.Sort(p.users)
	p.users = slices.Compact(p.users)
	group := len(p.users)
	for _, p.event.User = range p.users {
		if err := p.add(group); err != nil {
			return err
		}
		group = 0
	}
	return nil
}

func (p *parser) add(group int) error {
	if err := p.limits.CheckPublish(&p.event); err != nil {
		return err
	}
	n := len(p.sends)
	if n == p.maxEvents {
		return p.tooMany()
	}
	p.sends = slices.Grow(p.sends, 1)[:n+1]
	if p.sends[n] == nil {
		p.sends[n] = new(send)
	}
	*p.sends[n] = send{Publication: topic.Publication{Publish: p.event}, group: group, done: p.sends[n].done}
	return nil
}

func (p *parser) tooMany() error {
	return proto.Errorf(proto.CodeTooLarge, "the call has more events than max-batch-events, which is %d", p.maxEvents)
}

// readName returns the index in names of the next field, which must not have been seen.
func (p *parser) readName(names []string) (int, error) {
	name, err := p.readString("a field's name")
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(names, func(known string) bool { return known == string(name) })
	switch {
	case i < 0:
		return 0, invalid("unknown field %.60q", name)
	case p.seen&(1<<i) != 0:
		return 0, invalid("field %q appears twice", name)
	}
	p.seen |= 1 << i
	return i, nil
}

func (p *parser) readField() error {
	i, err := p.readName(fieldNames)
	if err != nil {
		return err
	}
	switch f := field(i); {
	case f == fieldData:
		return p.readData()
	case p.dec.PeekKind() == 'n': // many encoders write null for what is unset
		return p.dec.SkipValue()
	case f == fieldUsers:
		return p.readUsers()
	case f == fieldDelete:
		return p.readFlag(f, proto.Delete)
	case f == fieldDurable:
		return p.readFlag(f, proto.Durable)
	default:
		text, err := p.readString(fieldNames[f])
		if err != nil {
			return err
		}
		return p.setText(f, text)
	}
}

// readString returns the next string's text, which is valid until the next read.
func (p *parser) readString(what string) ([]byte, error) {
	v, err := p.dec.ReadValue()
	switch {
	case err != nil:
		return nil, err
	case v.Kind() != '"':
		return nil, invalid("%s must be a string", what)
	case bytes.IndexByte(v, '\\') < 0:
		return v[1 : len(v)-1], nil
	}
	if p.scratch, err = jsontext.AppendUnquote(p.scratch[:0], v); err != nil {
		return nil, invalid("%s is not valid Unicode", what)
	}
	return p.scratch, nil
}

func (p *parser) setText(f field, text []byte) (err error) {
	switch f {
	case fieldTopic:
		p.event.Topic = string(text)
	case fieldUser:
		p.event.User = string(text)
	case fieldKey:
		p.event.Key = string(text)
	case fieldID:
		p.event.ID = string(text)
	case fieldCategory:
		p.event.Category = string(text)
	case fieldPriority:
		err = p.event.Priority.UnmarshalText(text)
	case fieldTTL:
		p.event.TTL, err = parseTTL(string(text))
	case fieldDataBase64:
		data, err := base64.StdEncoding.AppendDecode([]byte{}, text)
		if err != nil {
			return invalid("data_base64 is not standard, padded base64")
		}
		return p.setData(data)
	}
	return err
}

func parseTTL(text string) (time.Duration, error) {
	ttl, err := time.ParseDuration(text)
	if err != nil || ttl <= 0 {
		return 0, invalid(`ttl %.40q is not a positive duration such as "2s" or "1h"`, text)
	}
	return ttl, nil
}

func (p *parser) readData() error {
	v, err := p.dec.ReadValue()
	if err != nil {
		return err
	}
	// The decoder promises v only until its next read.
	end := int(p.dec.InputOffset())
	return p.setData(p.src[end-len(v) : end])
}

func (p *parser) setData(data []byte) error {
	if p.event.Data != nil {
		return invalid("an event takes only one of data and data_base64")
	}
	p.event.Data = data
	return nil
}

func (p *parser) readUsers() error {
	err := p.each('[', "users must be an array of strings", func() error {
		if len(p.users) == p.maxEvents {
			return p.tooMany()
		}
		user, err := p.readString("each of users")
		p.users = append(p.users, string(user))
		return err
	})
	if err == nil && (len(p.users) == 0 || slices.Contains(p.users, "")) {
		return invalid("users is empty, or has an empty id")
	}
	return err
}

func (p *parser) readFlag(f field, flag proto.PublishFlags) error {
	token, err := p.dec.ReadToken()
	switch {
	case err != nil:
		return err
	case token.Kind() == 't':
		p.event.Flags |= flag
	case token.Kind() != 'f':
		return invalid("%s must be true or false", fieldNames[f])
	}
	return nil
}
