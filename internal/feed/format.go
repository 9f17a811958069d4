package feed

import (
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/buzz/buzz/internal/store"
)

// The stored format. A number in a key or a Value is 8 bytes, big-endian. A Body
// is a run of varints and of strings that start with their length; a later
// version may add fields at the end of a change, or of a Body.
//
//	Table         Part              Sort             Value            Body
//	feed_journal  j                 seq              last id          changes
//	              j                 \xffa            seq, last id                      applied to feeds
//	              j                 \xfff            see progress                      pushed to timelines
//	feeds         p id                               1, 2 if deleted  a change
//	              o box             id                                                 an outbox, or mentions
//	              k author          key              id                                idempotency
//	              u user                             seq              relations
//	              u user            o or m           highest id                        of the outbox, or of mentions
//	              u user            t graph                           saved pages
//	              b user            b or B, other    seq, 1 or 0                       blocks, or is blocked by
//	              c                 author                                             pulled, not pushed
//	              n author                           number                            for retention
//	              N number                           author
//	              N                                  next number
//	              d                 day              count            roaring bitmap
//	timelines     f author          graph \0 user    expiry                            active followers
//	              t graph \0 user   id
//	              r                 seq              earlier position boxes and ids     the latest posts

const (
	journalPart     = "j"
	celebritiesPart = "c"
	daysPart        = "d"
	// tombstoneLife keeps a node that is late in applying a record from undoing a later one.
	tombstoneLife = 24 * time.Hour
	keyLife       = 24 * time.Hour
)

var (
	appliedKey    = store.Key{Part: journalPart, Sort: "\xffa"}
	fannedKey     = store.Key{Part: journalPart, Sort: "\xfff"}
	nextNumberKey = store.Key{Part: "N"}

	postLive, postDeleted = []byte{1}, []byte{2}

	errDamaged = errors.New("a stored row of the timelines is damaged, or from a newer buzz")
)

func recordKey(seq uint64) store.Key { return store.Key{Part: journalPart, Sort: sortable(seq)} }
func postKey(id ID) store.Key        { return store.Key{Part: "p" + sortable(id)} }
func boxPart(box string) string      { return "o" + box }

func idempotencyKey(author, key string) store.Key { return store.Key{Part: "k" + author, Sort: key} }
func relationsKey(user string) store.Key          { return store.Key{Part: "u" + user} }
func savedKey(user, graph string) store.Key       { return store.Key{Part: "u" + user, Sort: "t" + graph} }
func blocksPart(user string) string               { return "b" + user }
func numberKey(author string) store.Key           { return store.Key{Part: "n" + author} }
func authorKey(n uint32) store.Key                { return store.Key{Part: "N" + sortable(uint64(n))} }
func followersPart(author string) string          { return "f" + author }
func readerName(user, graph string) string        { return graph + "\x00" + user }
func timelinePart(reader string) string           { return "t" + reader }

// mentionsOf is a box that can't be an author's, because it is not UTF-8.
func mentionsOf(user string) string { return "\xff" + user }

// headKey is beside the user's relations, so that one read has all that a page starts from.
func headKey(box string) store.Key {
	if user, ok := strings.CutPrefix(box, mentionsOf("")); ok {
		return store.Key{Part: "u" + user, Sort: "m"}
	}
	return store.Key{Part: "u" + box, Sort: "o"}
}

func sortable[N ~uint64](n N) string { return string(numbers(uint64(n))) }

func numbers(all ...uint64) []byte {
	b := make([]byte, 0, 8*len(all))
	for _, n := range all {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

// number is the ith number in b, or 0 if there is none.
func number[B string | []byte](b B, i int) uint64 {
	if len(b) < 8*(i+1) {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(b[8*i : 8*i+8]))
}

func putUint[N ~uint64 | ~int](b []byte, n N) []byte { return binary.AppendUvarint(b, uint64(n)) }

func putText[T ~string | []byte](b []byte, s T) []byte { return append(putUint(b, len(s)), s...) }

func putBool(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func putTexts(b []byte, all []string) []byte {
	b = putUint(b, len(all))
	for _, s := range all {
		b = putText(b, s)
	}
	return b
}

// fields reads a Body. After a failure it gives zeros.
type fields struct {
	rest []byte
	err  error
}

func (r *fields) uint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.err = nil, errDamaged
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// count reads the length of something whose elements take a byte or more.
func (r *fields) count() int {
	n := r.uint()
	if n > uint64(len(r.rest)) {
		r.rest, r.err = nil, errDamaged
		return 0
	}
	return int(n)
}

func (r *fields) bytes() []byte {
	n := r.count()
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *fields) text() string { return string(r.bytes()) }

func (r *fields) texts() (all []string) {
	for range r.count() {
		all = append(all, r.text())
	}
	return all
}
