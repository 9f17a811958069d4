package proto

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The wildcards of subscriptions and grants.
const (
	AnySegment = "*"
	AnyRest    = ">"
)

const (
	userPrefix     = "$user."
	presencePrefix = "$presence."
)

// CheckTopic says why s is not a topic.
func (l Limits) CheckTopic(s string) error {
	if err := l.CheckPattern(s); err != nil {
		return err
	}
	if HasWildcard(s) {
		return Errorf(CodeInvalid, "topic %q has a wildcard, which only subscriptions and grants may have", s)
	}
	return nil
}

// CheckPattern says why s is neither a topic nor a wildcard pattern.
func (l Limits) CheckPattern(s string) error {
	if len(s) > l.MaxTopic {
		return Errorf(CodeTooLarge, "the topic is %d bytes; max-topic is %d", len(s), l.MaxTopic)
	}
	if !utf8.ValidString(s) || strings.ContainsFunc(s, isControl) {
		return Errorf(CodeInvalid, "topic %q is not UTF-8 free of control characters", s)
	}
	for rest, more := s, true; more; {
		var segment string
		segment, rest, more = strings.Cut(rest, ".")
		switch {
		case segment == "":
			return Errorf(CodeInvalid, "topic %q has an empty segment", s)
		case segment == AnyRest && more:
			return Errorf(CodeInvalid, "in %q, > is not the last segment", s)
		case len(segment) > 1 && HasWildcard(segment):
			return Errorf(CodeInvalid, "in %q, a wildcard is not a whole segment", s)
		}
	}
	return nil
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// HasWildcard reports whether a valid pattern can match more than one topic.
func HasWildcard(pattern string) bool {
	return strings.IndexByte(pattern, '*') >= 0 || strings.IndexByte(pattern, '>') >= 0
}

// Reserved reports whether a topic or pattern is the server's.
func Reserved(topic string) bool { return strings.HasPrefix(topic, "$") }

// Covers reports whether outer matches every topic that inner matches. Both
// must be valid. With a topic for inner, this is plain matching.
func Covers(outer, inner string) bool {
	if Reserved(inner) && !Reserved(outer) {
		return false
	}
	for {
		o, outerRest, outerMore := strings.Cut(outer, ".")
		i, innerRest, innerMore := strings.Cut(inner, ".")
		switch {
		case o == AnyRest:
			return true
		case i == AnyRest, o != AnySegment && o != i:
			return false
		case !outerMore || !innerMore:
			return outerMore == innerMore
		}
		outer, inner = outerRest, innerRest
	}
}

// Escape turns any text into one segment. Different texts give different segments.
func Escape(text string) string {
	if text == "" {
		return "%"
	}
	var b strings.Builder
	b.Grow(len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case isControl(r), r == '%', r == '.', r == '*', r == '>', r == '$', r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, "%%%02X", text[0])
		default:
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// UserTopic is the reserved topic that all of a user's sessions receive. The id
// is not escaped: no pattern is ever matched against these topics.
func UserTopic(user string) string { return userPrefix + user }

// TopicUser returns the user whose reserved topic this is.
func TopicUser(topic string) (user string, ok bool) { return strings.CutPrefix(topic, userPrefix) }

// PresenceTopic is the reserved topic whose current state is who is in topic:
// each key is a user, and its data their info. Subscribing to it is being in topic.
func PresenceTopic(topic string) string { return presencePrefix + topic }

// PresenceOf returns the topic whose PresenceTopic a subscription names.
func PresenceOf(pattern string) (topic string, ok bool) {
	topic, ok = strings.CutPrefix(pattern, presencePrefix)
	return topic, ok && !HasWildcard(topic) && !Reserved(topic)
}

// Exact reports whether a subscription names one topic.
func Exact(pattern string) bool {
	return strings.HasPrefix(pattern, userPrefix) || !HasWildcard(pattern)
}
