package proto_test

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/buzz/buzz/proto"
)

var limits = proto.Limits{MaxPayload: 4, MaxTopic: 16}

func codeOf(err error) proto.Code {
	if err == nil {
		return ""
	}
	return proto.AsError(err).Code
}

func TestGrammar(t *testing.T) {
	const bad = proto.CodeInvalid
	for want, texts := range map[[2]proto.Code][]string{ // as a pattern, and as a topic
		{"", ""}:   {"a", "a.b c", "房间.😀", "$x.a", "%", strings.Repeat("a", 16)},
		{"", bad}:  {"*", ">", "a.*.b", "*.>"},
		{bad, bad}: {"", ".", "a.", ".a", "a..b", ">.a", "a*", "a.b>", "**", "a\n", "\x00", "\x7f", "\xff"},

		{proto.CodeTooLarge, proto.CodeTooLarge}: {strings.Repeat("a", 17), "房间房间房间"},
	} {
		for _, s := range texts {
			if got := [2]proto.Code{codeOf(limits.CheckPattern(s)), codeOf(limits.CheckTopic(s))}; got != want {
				t.Errorf("%q: got %q, want %q", s, got, want)
			}
		}
	}
}

// spell lists the valid patterns of up to depth of these segments.
func spell(depth int, segments ...string) []string {
	all := slices.Clone(segments)
	if depth > 1 {
		for _, rest := range spell(depth-1, segments...) {
			for _, first := range segments {
				all = append(all, first+"."+rest)
			}
		}
	}
	return slices.DeleteFunc(all, func(s string) bool { return limits.CheckPattern(s) != nil })
}

// naiveMatches says which of the topics the pattern matches.
func naiveMatches(pattern string, topics []string) []bool {
	re := regexp.MustCompile("^" + strings.NewReplacer(".", `\.`, "$", `\$`, "*", `[^.]+`, ">", ".+").Replace(pattern) + "$")
	matches := make([]bool, len(topics))
	for i, topic := range topics {
		matches[i] = re.MatchString(topic) && (topic[0] != '$' || pattern[0] == '$')
	}
	return matches
}

func TestCoversMeansMatchingEveryTopicOfTheOther(t *testing.T) {
	patterns, topics := spell(3, "a", "b", "$s", "*", ">"), spell(4, "a", "b", "c", "$s")
	matches := map[string][]bool{}
	for _, p := range patterns {
		matches[p] = naiveMatches(p, topics)
	}
	for _, outer := range patterns {
		for _, inner := range patterns {
			want := true
			for i, matched := range matches[inner] {
				want = want && (!matched || matches[outer][i])
			}
			if proto.Covers(outer, inner) != want {
				t.Errorf("Covers(%q, %q) is not %v", outer, inner, want)
			}
		}
	}
}

// FuzzEscape checks that any text becomes one plain segment, from which it can be recovered.
func FuzzEscape(f *testing.F) {
	for _, s := range []string{"", "%", "a.b", "$*>", "%2E", "房间\x00\x7f", "\xff\ufffd"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, text string) {
		segment := proto.Escape(text)
		err := proto.Limits{MaxTopic: 3*len(text) + 1}.CheckTopic(segment)
		if err != nil || strings.Contains(segment, ".") || proto.Reserved(segment) {
			t.Fatalf("%q became %q: %v", text, segment, err)
		}
		if back, _ := url.PathUnescape(segment); back != text {
			t.Fatalf("%q came back as %q", text, back)
		}
	})
}

func TestCheckPublish(t *testing.T) {
	long := strings.Repeat("x", proto.MaxName+1)
	for want, publishes := range map[proto.Code][]proto.Publish{
		"": {{Topic: "a", Data: []byte("1234")}, {User: "a.*|b"}, {Topic: "a", Key: long[1:], Flags: proto.Delete}},
		proto.CodeInvalid: {
			{}, {Topic: "a", User: "b"}, {Topic: "*"}, {Topic: "a", Priority: 3}, {Topic: "a", TTL: -1},
			{Topic: "a", Flags: 8}, {Topic: "a", Flags: proto.Ephemeral}, {Topic: "a", Key: "\xff"},
			{Topic: "a", Key: "k", Flags: proto.Delete, Data: []byte("1")},
		},
		proto.CodeTooLarge:  {{Topic: "a", Data: []byte("12345")}, {User: long}, {Topic: "a", Key: long}, {Topic: "a", ID: long}},
		proto.CodeForbidden: {{Topic: proto.UserTopic("ann")}},
	} {
		for _, p := range publishes {
			if err := limits.CheckPublish(&p); codeOf(err) != want {
				t.Errorf("%+v: got %v, want %q", p, err, want)
			}
		}
	}
}
