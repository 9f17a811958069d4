package proto_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/buzz/buzz/proto"
)

func parse(t *testing.T, text string) proto.Cursor {
	t.Helper()
	c, err := proto.ParseCursor(text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAnUnnamedOriginStandsAtTheLowest(t *testing.T) {
	c := parse(t, "1-9.2-5")
	for origin, n := range map[uint64]uint64{1: 9, 2: 5, 3: 5} {
		if !c.Covers(proto.Stamp{Origin: origin, N: n}) || c.Covers(proto.Stamp{Origin: origin, N: n + 1}) {
			t.Errorf("origin %d is at %d, want %d", origin, c.At(origin), n)
		}
	}
}

func TestAdvance(t *testing.T) {
	for _, c := range [][3]string{
		{"", "1-5", "1-5"},
		{"1-5", "1-7", "1-7"},
		{"1-9.2-5", "2-6.1-7", "2-6.1-9"},
		{"1-9.2-5", "3-4", "3-5"},
	} {
		from, to := parse(t, c[0]), parse(t, c[1])
		if got := from.Advance(to).String(); got != c[2] || from.String() != c[0] || to.String() != c[1] {
			t.Errorf("%q: got %q, and the operands are now %q and %q", c, got, from, to)
		}
	}
}

func TestParseCursorRefuses(t *testing.T) {
	tooMany := strings.Repeat("1-1.", proto.MaxOrigins) + "1-1"
	for _, text := range []string{"1", "1-", "-1", "1-1.", "1-1-1", "1-+1", "1- 1", "1-2gosa7pa2gw", tooMany} {
		if _, err := proto.ParseCursor(text); codeOf(err) != proto.CodeInvalid {
			t.Errorf("%.40q: %v", text, err)
		}
	}
}

// FuzzParseCursor checks that whatever parses fits the wire and survives a round trip.
func FuzzParseCursor(f *testing.F) {
	for _, text := range []string{"", "1-2", "A-0z.2gosa7pa2gv-0", "1-", "."} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := proto.ParseCursor(text)
		if err != nil {
			return
		}
		tooLarge := slices.ContainsFunc(c, func(s proto.Stamp) bool { return max(s.Origin, s.N) > proto.MaxInt })
		if tooLarge || len(c) > proto.MaxOrigins || !slices.Equal(parse(t, c.String()), c) {
			t.Fatalf("%q parsed as %v", text, c)
		}
	})
}
