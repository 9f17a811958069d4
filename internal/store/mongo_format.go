package store

import (
	"fmt"
	"hash/crc32"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A document is {p: partition, s: sort key, v: Value, b: Body, x: expiry},
// unique by (p, s), which is also the shard key.

// spreadLen is the length of the hash in front of a partition's name, which
// spreads users evenly over a ranged shard key.
const spreadLen = 4

func partField(part string) string {
	return fmt.Sprintf("%04x%s", crc32.ChecksumIEEE([]byte(part))>>16, toText(part))
}

// toText writes each byte as the code point of that number. MongoDB orders
// binary data by its length first, and text as we need it.
func toText(key string) string {
	text := make([]byte, 0, 2*len(key))
	for i := range len(key) {
		text = utf8.AppendRune(text, rune(key[i]))
	}
	return string(text)
}

func fromText(text string) string {
	key := make([]byte, 0, len(text))
	for _, r := range text {
		key = append(key, byte(r))
	}
	return string(key)
}

func field(name string, value any) bson.E { return bson.E{Key: name, Value: value} }

// is makes a condition such as {name: {$lt: value}}.
func is(name, operator string, value any) bson.E { return field(name, bson.D{field(operator, value)}) }

func keyFields(k Key) bson.D {
	return bson.D{field("p", partField(k.Part)), field("s", toText(k.Sort))}
}

func sortBetween(from, to string) bson.E {
	between := bson.D{field("$gte", toText(from))}
	if to != "" {
		between = append(between, field("$lt", toText(to)))
	}
	return field("s", between)
}

// binaryField keeps an empty value binary, where nil would become null.
func binaryField(b []byte) bson.Binary { return bson.Binary{Data: b} }

func document(r *Row) bson.D {
	doc := append(keyFields(r.Key), field("v", binaryField(r.Value)))
	if len(r.Body) > 0 {
		doc = append(doc, field("b", r.Body))
	}
	if !r.Expires.IsZero() {
		doc = append(doc, field("x", r.Expires))
	}
	return doc
}

func parseDocument(doc bson.Raw) (r Row, err error) {
	part, okPart := doc.Lookup("p").StringValueOK()
	sort, okSort := doc.Lookup("s").StringValueOK()
	if !okPart || !okSort || len(part) < spreadLen {
		return r, errDamaged
	}
	r.Key = Key{fromText(part[spreadLen:]), fromText(sort)}
	_, r.Value, _ = doc.Lookup("v").BinaryOK()
	_, r.Body, _ = doc.Lookup("b").BinaryOK()
	if ms, ok := doc.Lookup("x").DateTimeOK(); ok {
		r.Expires = time.UnixMilli(ms)
	}
	r.detach(false)
	return r, nil
}
