// Package store keeps durable rows, in Pebble or in MongoDB, behind one interface.
//
// A row lives in a table, in a partition (usually a user), under a sort key.
// Keys are any bytes. One row is the only unit that is atomic on both back
// ends, so whatever must survive a crash together goes in one row, and writers
// that may race settle it with Insert, Swap or Raise.
package store

import (
	"context"
	"time"
)

// Limits of one row and of one read.
const (
	// MaxKey is the most bytes in a partition's name and a sort key together.
	MaxKey = 4 << 10
	// MaxRow is the most bytes in a row's Value and Body together.
	MaxRow = 12 << 20
	// MaxParts is the most partitions in a Range. MongoDB sorts in memory beyond it.
	MaxParts = 200
)

// Store is safe for concurrent use. Every call has the store's own deadline,
// and its errors are *proto.Error, with RetryAfter set if trying again may help.
// The rows that a call returns are the caller's.
type Store interface {
	// Get fetches rows in one round trip. The result lines up with keys, and
	// has nil where there is no row.
	Get(ctx context.Context, t Table, keys []Key, from Freshness) ([]*Row, error)
	// Scan reads the rows of r in order.
	Scan(ctx context.Context, t Table, r Range, from Freshness) ([]Row, error)
	// Walk reads a page of a whole table. A partition's rows come together and
	// in order, but the order of partitions is the back end's own.
	Walk(ctx context.Context, t Table, p Page, from Freshness) ([]Row, error)
	// Write applies ops, which must not overlap, and lists by index, in order,
	// those whose condition failed. Each op is atomic on its own; after an
	// error any of them may have happened, or may yet. Concurrent calls share
	// one sync. Keep a call to some thousands of ops, to meet the deadline.
	// The ops' bytes must not be changed afterwards.
	Write(ctx context.Context, t Table, ops []Op, d Durability) (refused []int, err error)
	// Close waits for calls in progress.
	Close() error
}

// Key names a row within its table.
type Key struct {
	Part string
	Sort string
}

// Row is what is stored. An empty Value or Body is read back as nil.
type Row struct {
	Key
	// Value is what conditions compare.
	Value []byte
	// Body is the bulky part, which a read can leave out.
	Body []byte
	// Expires, if set, is when the row stops existing. It is kept to the millisecond.
	Expires time.Time
}

// Range selects rows from one or more partitions, merged by sort key. Rows of
// different partitions with equal sort keys come in no fixed order.
type Range struct {
	Parts []string
	// From is the lowest sort key, and To the first that is too high. An empty To has no bound.
	From, To string
	// Reverse starts at the high end.
	Reverse bool
	// Limit is the most rows to read. It is required.
	Limit  int
	NoBody bool
}

// Page selects the next rows of a Walk. A page shorter than Limit is the last.
type Page struct {
	// After is the last key of the page before, or nil to start.
	After  *Key
	Limit  int
	NoBody bool
}

// Next is the lowest sort key above sort, for going on with a Scan.
func Next(sort string) string { return sort + "\x00" }

// Freshness says which copy of replicated data a read sees.
type Freshness uint8

const (
	// Latest sees every Write that has returned.
	Latest Freshness = iota
	// Settled sees every Synced write that has returned, and of those that timed
	// out none that a crash or a failover could undo.
	Settled
	// Stale prefers a secondary, which may be behind.
	Stale
)

// Durability says when a Write returns.
type Durability uint8

const (
	// Synced writes are on disk, on a majority of replicas.
	Synced Durability = iota
	// Unsynced writes can be read at once, but a crash may lose them.
	Unsynced
)

// Op is one change. The functions below make them.
type Op struct {
	kind opKind
	row  Row
	old  []byte // for opSwap
	to   string // for opDeleteRange
}

type opKind uint8

const (
	opPut opKind = iota
	opInsert
	opSwap
	opRaise
	opDelete
	opDeleteRange
)

// Put stores r, whatever was there.
func Put(r Row) Op { return Op{kind: opPut, row: r} }

// Insert stores r unless there is a row with its key.
func Insert(r Row) Op { return Op{kind: opInsert, row: r} }

// Swap stores r unless there is a row with its key whose Value is not old.
func Swap(r Row, old []byte) Op { return Op{kind: opSwap, row: r, old: old} }

// Raise stores r unless there is a row with its key whose Value is as high.
// Values compare by length and then as bytes, as big-endian numbers do.
func Raise(r Row) Op { return Op{kind: opRaise, row: r} }

// Delete removes a row, if it is there.
func Delete(k Key) Op { return Op{kind: opDelete, row: Row{Key: k}} }

// DeleteRange removes the rows of part between from and to, as in a Range.
// Unlike the other ops it is not atomic, and takes time for each row.
func DeleteRange(part, from, to string) Op {
	return Op{kind: opDeleteRange, row: Row{Key: Key{part, from}}, to: to}
}

// adds is false of deletes and raised marks, which are how space is freed.
func (o Op) adds() bool { return o.kind < opRaise }

func (o *Op) size() int {
	return len(o.row.Part) + len(o.row.Sort) + len(o.row.Value) + len(o.row.Body)
}

// Each calls visit with every row of a table, a page at a time, until it fails.
func Each(ctx context.Context, s Store, t Table, p Page, from Freshness, visit func(Row) error) error {
	for {
		rows, err := s.Walk(ctx, t, p, from)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if err := visit(row); err != nil {
				return err
			}
		}
		if len(rows) < p.Limit {
			return nil
		}
		p.After = &rows[len(rows)-1].Key
	}
}
