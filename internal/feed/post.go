package feed

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/buzz/buzz/proto"
)

// maxNamed bounds a post's To, and its Mentions.
const maxNamed = 1000

// ID orders posts, and is also a post's time in microseconds since 1970. Once
// an ID can be read, no lower one appears.
type ID uint64

// String has a fixed width, so that ids compare as text too.
func (id ID) String() string { return fmt.Sprintf("%016d", uint64(id)) }

func (id ID) time() time.Time { return time.UnixMicro(int64(id)) }

// ParseID reads what String wrote.
func ParseID(text string) (ID, error) {
	n, err := strconv.ParseUint(text, 10, 53)
	if err != nil || len(text) != 16 {
		return 0, proto.Errorf(proto.CodeInvalid, "%.60q is not a post's id", text)
	}
	return ID(n), nil
}

// Visibility says who may see a post, beside its author.
type Visibility string

// Those whom a post mentions can always see it, unless there is a block.
const (
	Everyone  Visibility = "everyone"
	Followers Visibility = "followers"
	Listed    Visibility = "listed"
)

// Post is never changed once it has its ID.
type Post struct {
	ID     ID
	Author string
	// Data is a JSON value, kept as its bytes.
	Data []byte
	// Visibility is Everyone if empty, or Listed if there is a To.
	Visibility Visibility
	To         []string
	Mentions   []string
}

// normalize checks a new post and fills in its defaults.
func (p *Post) normalize(limits proto.Limits) error {
	if p.Visibility == "" {
		if p.Visibility = Everyone; p.To != nil {
			p.Visibility = Listed
		}
	}
	switch {
	case len(p.Data) > limits.MaxPayload:
		return proto.Errorf(proto.CodeTooLarge, "the data is %d bytes; max-payload is %d", len(p.Data), limits.MaxPayload)
	case !json.Valid(p.Data) || !utf8.Valid(p.Data):
		return proto.Errorf(proto.CodeInvalid, "a post needs data, which is any JSON value in UTF-8")
	case p.Visibility != Everyone && p.Visibility != Followers && p.Visibility != Listed:
		return proto.Errorf(proto.CodeInvalid, "visibility is %.40q, not everyone, followers or listed", p.Visibility)
	case len(p.To) > 0 && p.Visibility != Listed:
		return proto.Errorf(proto.CodeInvalid, "to goes only with the visibility listed")
	case len(p.To) > maxNamed || len(p.Mentions) > maxNamed:
		return proto.Errorf(proto.CodeTooLarge, "to and mentions may each name %d users", maxNamed)
	}
	p.To, p.Mentions = distinct(p.To), distinct(p.Mentions)
	for _, user := range p.Mentions {
		if p.Visibility == Listed && !has(p.To, user) {
			return proto.Errorf(proto.CodeInvalid, "the post mentions %.60q, who is not in to", user)
		}
	}
	return checkUsers(slices.Concat([]string{p.Author}, p.To, p.Mentions)...)
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func checkUsers(users ...string) error {
	for _, user := range users {
		if user == "" {
			return proto.Errorf(proto.CodeInvalid, "a user's id is empty")
		}
		if err := proto.CheckName("user", user); err != nil {
			return err
		}
	}
	return nil
}

// boxes names the lists of ids that the post goes in.
func (p *Post) boxes() []string {
	boxes := []string{p.Author}
	for _, user := range p.Mentions {
		boxes = append(boxes, mentionsOf(user))
	}
	return boxes
}

// appendJSON writes the post as its readers get it, which leaves out To.
func (p *Post) appendJSON(b []byte) []byte {
	b = append(p.appendHead(b), `,"time":"`...)
	b = append(p.ID.time().UTC().AppendFormat(b, time.RFC3339Nano), '"')
	if p.Visibility != Everyone {
		b = appendValue(append(b, `,"visibility":`...), p.Visibility)
	}
	if len(p.Mentions) > 0 {
		b = appendValue(append(b, `,"mentions":`...), p.Mentions)
	}
	return append(append(append(b, `,"data":`...), p.Data...), '}')
}

func (p *Post) appendHead(b []byte) []byte {
	return appendValue(fmt.Appendf(b, `{"id":"%s","author":`, p.ID), p.Author)
}

func appendValue[T Visibility | string | []string](b []byte, v T) []byte {
	text, _ := json.Marshal(v) // text always has a JSON form
	return append(b, text...)
}

// Page is a run of posts, newest first.
type Page struct {
	Posts []*Post
	// Next is the cursor of the page after, or empty at the end.
	Next string
}

// JSON has each post's data byte for byte.
func (p Page) JSON() []byte {
	size := 64
	for _, post := range p.Posts {
		size += len(post.Data) + 128
	}
	b := append(make([]byte, 0, size), `{"posts":[`...)
	for i, post := range p.Posts {
		if i > 0 {
			b = append(b, ',')
		}
		b = post.appendJSON(b)
	}
	if b = append(b, ']'); p.Next != "" {
		b = appendValue(append(b, `,"next":`...), p.Next)
	}
	return append(b, '}')
}
