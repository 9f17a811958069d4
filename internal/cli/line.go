package cli

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// line is one line of `buzz sub`.
type line struct {
	Type, Topic, Priority, Key, Sender string
	Time                               time.Time
	Deleted, Durable                   bool
	Category, Reason, Message          string
	Count                              uint64

	data []byte
	// printed, if set, is called once the line is out.
	printed func()
}

// appendJSON leaves out what is empty. An encoder would reformat the payload,
// and take several times as long as the rest of an event's delivery.
func (l *line) appendJSON(b []byte) []byte {
	b = appendField(b, `{"type":`, l.Type)
	b = appendField(b, `,"topic":`, l.Topic)
	b = appendField(b, `,"priority":`, l.Priority)
	b = appendField(b, `,"key":`, l.Key)
	b = appendField(b, `,"sender":`, l.Sender)
	if !l.Time.IsZero() {
		b = append(l.Time.AppendFormat(append(b, `,"time":"`...), time.RFC3339Nano), '"')
	}
	if l.Deleted {
		b = append(b, `,"deleted":true`...)
	}
	if l.Durable {
		b = append(b, `,"durable":true`...)
	}
	b = appendField(b, `,"category":`, l.Category)
	b = appendField(b, `,"reason":`, l.Reason)
	if l.Count > 0 {
		b = strconv.AppendUint(append(b, `,"count":`...), l.Count, 10)
	}
	b = appendField(b, `,"message":`, l.Message)
	if l.Type == "event" && !l.Deleted {
		b = appendPayload(b, l.data)
	}
	return append(b, "}\n"...)
}

// anyJSON takes what encoding/json takes, which checks long strings far more slowly.
var anyJSON = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

func appendPayload(b, data []byte) []byte {
	switch text := utf8.Valid(data); {
	case text && jsontext.Value(data).IsValid(anyJSON...):
		return append(append(b, `,"data":`...), oneLine(data)...)
	case text && !bytes.ContainsFunc(data, isBinary):
		return appendString(append(b, `,"text":true,"data":`...), string(data))
	default:
		return append(base64.StdEncoding.AppendEncode(append(b, `,"data_base64":"`...), data), '"')
	}
}

func isBinary(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

func appendField(b []byte, name, value string) []byte {
	if value == "" {
		return b
	}
	return appendString(append(b, name...), value)
}

func appendString(b []byte, s string) []byte {
	for _, r := range s {
		if r < ' ' || r == '"' || r == '\\' || r == utf8.RuneError || r == '\u2028' || r == '\u2029' {
			return appendEscaped(b, s)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}

func appendEscaped(b []byte, s string) []byte {
	to := bytes.NewBuffer(b)
	enc := json.NewEncoder(to)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(strings.Clone(s)) // the copy lets every other s stay on the stack
	return bytes.TrimSuffix(to.Bytes(), []byte("\n"))
}

// oneLine compacts valid JSON only if it has line breaks.
func oneLine(data []byte) []byte {
	if bytes.IndexByte(data, '\n') < 0 && bytes.IndexByte(data, '\r') < 0 {
		return data
	}
	var b bytes.Buffer
	_ = json.Compact(&b, data)
	return b.Bytes()
}

func (l *line) appendText(b []byte) []byte {
	switch topic := cmp.Or(l.Topic, "(user)"); {
	case l.Type == "event":
		b = l.appendEvent(appendPrintable(b, topic))
	case l.Type == "gap" && l.Count > 0:
		b = appendPrintable(b, fmt.Sprintf("%s (gap: %d %s)", topic, l.Count, l.Reason))
	case l.Type == "gap":
		b = appendPrintable(b, topic+" (gap: "+l.Reason+")")
	case l.Type == "subscribed":
		b = appendPrintable(b, "subscribed to "+topic)
	case l.Type == "disconnected":
		b = appendPrintable(b, "disconnected: "+l.Reason+": "+l.Message)
	default:
		b = append(b, l.Type...)
	}
	return append(b, '\n')
}

func (l *line) appendEvent(b []byte) []byte {
	if l.Priority != "normal" {
		b = append(append(b, " priority="...), l.Priority...)
	}
	if l.Key != "" {
		b = appendPrintable(append(b, " key="...), l.Key)
	}
	if l.Sender != "" {
		b = appendPrintable(append(b, " sender="...), l.Sender)
	}
	if l.Deleted {
		return append(b, " (deleted)"...)
	}
	return appendPrintable(append(b, ' '), string(l.data))
}

// describe is an SDK error's text, for a line that starts with the command's name.
func describe(err error) string { return printable(strings.ReplaceAll(err.Error(), "buzz: ", "")) }

// printable escapes what a terminal would act on, or could not show.
func printable(s string) string { return string(appendPrintable(nil, s)) }

func appendPrintable(b []byte, s string) []byte {
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 || unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			b = append(b, strings.Trim(strconv.Quote(s[:size]), `"`)...)
		} else {
			b = append(b, s[:size]...)
		}
		s = s[size:]
	}
	return b
}
