package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// line is one line of `buzz sub`.
type line struct {
	Type     string    `json:"type"`
	Topic    string    `json:"topic,omitempty"`
	Priority string    `json:"priority,omitempty"`
	Key      string    `json:"key,omitempty"`
	Sender   string    `json:"sender,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	Deleted  bool      `json:"deleted,omitempty"`
	Durable  bool      `json:"durable,omitempty"`
	Category string    `json:"category,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Count    uint64    `json:"count,omitempty"`
	Message  string    `json:"message,omitempty"`

	data []byte
	// printed, if set, is called once the line is out.
	printed func()
}

// json adds the payload itself, because an encoder would reformat it.
func (l line) json() []byte {
	b := marshal(l)
	if l.Type != "event" || l.Deleted {
		return append(b, '\n')
	}
	b = b[:len(b)-1]
	switch text := utf8.Valid(l.data); {
	case text && json.Valid(l.data):
		b = append(append(b, `,"data":`...), oneLine(l.data)...)
	case text && !bytes.ContainsFunc(l.data, isBinary):
		b = append(append(b, `,"text":true,"data":`...), marshal(string(l.data))...)
	default:
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"data_base64":"`...), l.data), '"')
	}
	return append(b, "}\n"...)
}

func isBinary(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

func marshal(v any) []byte {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(v) // strings, numbers and a stamp's time can't fail
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

// oneLine compacts valid JSON only if it has line breaks.
func oneLine(data []byte) []byte {
	if !bytes.ContainsAny(data, "\r\n") {
		return data
	}
	var b bytes.Buffer
	_ = json.Compact(&b, data)
	return b.Bytes()
}

func (l line) text() []byte {
	topic := l.Topic
	if topic == "" {
		topic = "(user)"
	}
	var words []string
	switch l.Type {
	case "event":
		words = l.eventWords(topic)
	case "gap":
		words = []string{topic, "(gap: " + l.Reason + ")"}
		if l.Count > 0 {
			words[1] = fmt.Sprintf("(gap: %d %s)", l.Count, l.Reason)
		}
	case "subscribed":
		words = []string{"subscribed to", topic}
	case "disconnected":
		words = []string{"disconnected:", l.Reason + ":", l.Message}
	default:
		words = []string{l.Type}
	}
	return []byte(printable(strings.Join(words, " ")) + "\n")
}

func (l line) eventWords(topic string) []string {
	words := []string{topic}
	if l.Priority != "normal" {
		words = append(words, "priority="+l.Priority)
	}
	if l.Key != "" {
		words = append(words, "key="+l.Key)
	}
	if l.Sender != "" {
		words = append(words, "sender="+l.Sender)
	}
	if l.Deleted {
		return append(words, "(deleted)")
	}
	return append(words, string(l.data))
}

// printable escapes what a terminal would act on, or could not show.
func printable(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 || unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}
