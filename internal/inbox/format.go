package inbox

import (
	"context"
	"encoding/binary"
	"strings"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// The sort keys of a user's rows. This is a stored format: docs/storage.md describes it.
const (
	highestRow   = "a"
	deviceRow    = "d" // and the device's name
	floorRow     = "f"
	announcedRow = "h"
	messagesRow  = "m" // and the seq of its first message
	pastMessages = "n"
)

const loadPage = 2000

func messagesSort(seq uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(messagesRow), seq))
}

// raiseRow stores numbers, of which the first never goes down.
func raiseRow(user, sort string, numbers ...uint64) store.Op {
	var value []byte
	for _, n := range numbers {
		value = binary.BigEndian.AppendUint64(value, n)
	}
	return store.Raise(store.Row{Key: store.Key{Part: user, Sort: sort}, Value: value})
}

func (f floor) op(user string) store.Op {
	return raiseRow(user, floorRow, f.seq, f.n, f.lost, uint64(f.reason), f.vague)
}

// appendEntries writes the Value of a row of messages. Their ids are in it, so
// a message and the record that dedupes it are stored together or not at all.
func appendEntries(b []byte, entries []entry) []byte {
	for _, e := range entries {
		for _, n := range [...]uint64{e.n, e.expires, uint64(e.priority), uint64(e.size)} {
			b = binary.AppendUvarint(b, n)
		}
		for _, s := range [...]string{e.id, e.key, e.category} {
			b = append(binary.AppendUvarint(b, uint64(len(s))), s...)
		}
	}
	return b
}

// fields reads a row's bytes. After a failure it gives zeros.
type fields struct {
	rest   []byte
	failed bool
}

func (f *fields) fixed() uint64 {
	if len(f.rest) < 8 {
		*f = fields{failed: true}
		return 0
	}
	n := binary.BigEndian.Uint64(f.rest)
	f.rest = f.rest[8:]
	return n
}

func (f *fields) number(most uint64) uint64 {
	n, size := binary.Uvarint(f.rest)
	if size <= 0 || n > most {
		*f = fields{failed: true}
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

func (f *fields) text() string {
	size := int(f.number(proto.MaxName))
	if size > len(f.rest) {
		*f = fields{failed: true}
		return ""
	}
	s := string(f.rest[:size])
	f.rest = f.rest[size:]
	return s
}

// load reads a user's log, without its payloads.
func load(from store.Store, user string, limits *Settings) (*log, error) {
	l := &log{limits: limits, confirmed: time.Now()}
	r := store.Range{Parts: []string{user}, Limit: loadPage, NoBody: true}
	for {
		rows, err := from.Scan(context.Background(), store.Inboxes, r, store.Settled)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if !l.restore(row.Sort, row.Value) {
				return nil, errDamaged()
			}
		}
		if len(rows) < loadPage {
			return l, nil
		}
		r.From = store.Next(rows[len(rows)-1].Sort)
	}
}

func errDamaged() error {
	return proto.Errorf(proto.CodeInternal, "the user's stored inbox is damaged")
}

// restore takes rows in order, and reports whether this one makes sense.
func (l *log) restore(sort string, value []byte) bool {
	f := fields{rest: value}
	switch {
	case sort == highestRow:
		l.highest = f.fixed()
	case strings.HasPrefix(sort, deviceRow):
		l.setDevice(sort[len(deviceRow):], f.fixed())
	case sort == floorRow:
		l.floor = floor{position{f.fixed(), f.fixed()}, f.fixed(), proto.Reason(f.fixed()), f.fixed()}
		l.last = l.floor.position
	case sort == announcedRow:
		l.announced = f.fixed()
	case strings.HasPrefix(sort, messagesRow):
		key := fields{rest: []byte(sort[len(messagesRow):])}
		return l.restoreMessages(key.fixed(), f) && !key.failed
	}
	return !f.failed
}

func (l *log) restoreMessages(row uint64, f fields) bool {
	if row <= l.floor.seq {
		l.litter = true // its removal was cut short
		return true
	}
	for seq, offset := row, 0; len(f.rest) > 0; seq++ {
		e := entry{
			position: position{seq, f.number(proto.MaxInt)}, expires: f.number(proto.MaxInt),
			priority: proto.Priority(f.number(proto.Lanes - 1)), size: int(f.number(store.MaxRow)),
			id: f.text(), key: f.text(), category: f.text(), row: row, offset: offset,
		}
		if f.failed || e.seq <= l.last.seq {
			return false
		}
		l.index(e)
		offset += e.size
	}
	return true
}

func (l *log) setDevice(name string, seq uint64) {
	if l.devices == nil {
		l.devices = map[string]uint64{}
	}
	l.devices[name] = seq
}
