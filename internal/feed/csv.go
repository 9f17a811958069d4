package feed

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/buzz/buzz/proto"
)

// headerWithin is how far into a file its header may be, below a title.
const headerWithin = 32 << 10

var (
	followerNames = []string{"follower", "followerid"}
	followeeNames = []string{"followee", "followeeid", "followed", "followedid", "following", "followingid"}
	// rounded is what a spreadsheet makes of a long number.
	rounded = regexp.MustCompile(`^\d[.,]\d+E\+\d+$`)
)

// ReadCSV calls visit with each follow in a CSV file, and counts the rows that
// it leaves out because a user follows themselves. The file needs a header,
// since nothing else says which column follows which.
func ReadCSV(file io.Reader, visit func(Edge) error) (selfFollows int, err error) {
	text := bufio.NewReaderSize(transform.NewReader(file, textunicode.BOMOverride(encoding.Nop.NewDecoder())), headerWithin)
	start, err := text.Peek(headerWithin)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	h, err := findHeader(start)
	if err != nil {
		return 0, err
	}
	_, _ = text.Discard(h.end) // it has been peeked at
	for rows := newCSV(text, h.separator); ; {
		row, err := rows.Read()
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return 0, errLine(h.line+bad.StartLine, bad.Err.Error())
		} else if errors.Is(err, io.EOF) {
			return selfFollows, nil
		} else if err != nil {
			return 0, err
		}
		switch edge, err := h.edge(row); {
		case err != nil:
			line, _ := rows.FieldPos(0)
			return 0, errLine(h.line+line, proto.AsError(err).Message)
		case edge == Edge{}:
		case edge.Follower == edge.Followee:
			selfFollows++
		default:
			if err := visit(edge); err != nil {
				return 0, err
			}
		}
	}
}

func errLine(line int, why string) error {
	return proto.Errorf(proto.CodeInvalid, "line %d: %s", line, why)
}

func newCSV(r io.Reader, separator rune) *csv.Reader {
	rows := csv.NewReader(r)
	rows.Comma, rows.FieldsPerRecord, rows.ReuseRecord = separator, -1, true
	rows.TrimLeadingSpace = separator != '\t'
	return rows
}

// header is how a file is laid out.
type header struct {
	separator                   rune
	follower, followee, columns int
	line, end                   int // its number, and the offset after it
}

func findHeader(start []byte) (h header, err error) {
	for line := range bytes.Lines(start) {
		h.line, h.end = h.line+1, h.end+len(line)
		if bytes.ContainsRune(bytes.TrimRight(line, "\r\n"), '\r') {
			return h, errLine(h.line, "lines end in a bare carriage return: save the file with LF or CRLF")
		}
		for _, h.separator = range ",;\t|" {
			row, _ := newCSV(bytes.NewReader(line), h.separator).Read() // a title need not be CSV
			h.follower, h.followee, h.columns = column(row, followerNames), column(row, followeeNames), len(row)
			if h.follower < 0 || h.followee < 0 {
				continue
			}
			if column(row[h.follower+1:], followerNames) >= 0 || column(row[h.followee+1:], followeeNames) >= 0 {
				return h, errLine(h.line, "more than one column could be the follower, or the followee")
			}
			return h, nil
		}
	}
	return h, proto.Errorf(proto.CodeInvalid,
		"the file has no header with the columns follower and followee, separated by a comma, a semicolon, a tab or |")
}

// column finds a heading by its letters alone, in any case.
func column(row, names []string) int {
	return slices.IndexFunc(row, func(heading string) bool {
		return slices.Contains(names, strings.Map(func(r rune) rune {
			if !unicode.IsLetter(r) {
				return -1
			}
			return unicode.ToLower(r)
		}, heading))
	})
}

// edge is zero for an empty row, or for the header again.
func (h *header) edge(row []string) (Edge, error) {
	filled := 0
	for i := range row {
		if row[i] = strings.TrimSpace(row[i]); row[i] != "" {
			filled = i + 1
		}
	}
	switch {
	case filled == 0:
		return Edge{}, nil
	case filled > h.columns:
		return Edge{}, proto.Errorf(proto.CodeInvalid, "the row has %d fields, and the header %d", filled, h.columns)
	case filled <= max(h.follower, h.followee) || row[h.follower] == "" || row[h.followee] == "":
		return Edge{}, proto.Errorf(proto.CodeInvalid, "the row %.80q needs both a follower and a followee", row[:min(filled, 4)])
	case column(row[h.follower:][:1], followerNames) == 0 && column(row[h.followee:][:1], followeeNames) == 0 &&
		!strings.ContainsFunc(row[h.follower]+row[h.followee], unicode.IsDigit):
		return Edge{}, nil
	}
	e := Edge{row[h.follower], row[h.followee]}
	for _, user := range []string{e.Follower, e.Followee} {
		if strings.Contains(user, "E+") && rounded.MatchString(user) {
			return Edge{}, proto.Errorf(proto.CodeInvalid, "%q is an id that a spreadsheet has rounded: format the column as text", user)
		}
	}
	return e, checkUsers(e.Follower, e.Followee)
}
