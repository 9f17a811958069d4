package feed

import "bytes"

// kind is part of the stored format.
type kind uint64

const (
	posted kind = iota + 1
	deleted
	// trimmed is a delete by retention, which live readers are not told of.
	trimmed
	followed
	unfollowed
	blocked
	unblocked
	// famous makes an author one whose posts are pulled.
	famous
)

// change is one entry in the journal.
type change struct {
	kind kind
	// Post is what was posted or deleted. Of other changes, Author is the user who acts.
	Post
	// stamp is the change's place among ids: for a new post, its ID.
	stamp        ID
	other, graph string
	key          string
}

func (c *change) encode() []byte {
	b := make([]byte, 0, 64+len(c.Data))
	b = putUint(putUint(putUint(b, c.kind), c.stamp), c.ID)
	b = putText(putText(putText(putText(b, c.Author), c.other), c.graph), c.key)
	return putText(putTexts(putTexts(putText(b, c.Visibility), c.To), c.Mentions), c.Data)
}

func decodeChange(b []byte) (*change, error) {
	r := fields{rest: b}
	c := &change{kind: kind(r.uint()), stamp: ID(r.uint())}
	c.ID, c.Author, c.other, c.graph, c.key = ID(r.uint()), r.text(), r.text(), r.text(), r.text()
	// A cached post must not hold on to its whole record.
	c.Visibility, c.To, c.Mentions, c.Data = Visibility(r.text()), r.texts(), r.texts(), bytes.Clone(r.bytes())
	if c.kind < posted || c.kind > famous {
		return nil, errDamaged
	}
	return c, r.err
}

func encodeChanges(changes []*change) (b []byte) {
	for _, c := range changes {
		b = putText(b, c.encode())
	}
	return b
}

func decodeChanges(b []byte) (changes []*change, err error) {
	for r := (fields{rest: b}); len(r.rest) > 0; {
		c, err := decodeChange(r.bytes())
		if err != nil {
			return nil, err
		}
		changes = append(changes, c)
	}
	return changes, nil
}

// users are those whose relations the change alters.
func (c *change) users() []string {
	switch c.kind {
	case followed, unfollowed:
		return []string{c.Author}
	case blocked, unblocked:
		return []string{c.Author, c.other}
	default:
		return nil
	}
}

// record is changes that were committed together.
type record struct {
	position
	changes []*change
}

// position is a place in the journal: a record, and the last id given out by then.
type position struct {
	seq  uint64
	last ID
}
