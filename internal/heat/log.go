package heat

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// The partitions of store.Boards. In the first two, the sort key is a board's name.
const (
	// writersPart names the one load of each board that may write to its log.
	writersPart = "writers"
	// startsPart has the number of the first row that each log still needs.
	startsPart = "starts"
	// logPart and a board's name hold its rows by number. A row's Value is its writer, then 1 if its chunk goes on in the next.
	logPart = "log."
)

const (
	rowBytes = 1 << 20
	readRows = 8
)

var errFenced = errors.New("another node has loaded the board")

// chunkLog is one board's chunks in the store. It is not safe for concurrent use.
type chunkLog struct {
	store  store.Store
	board  string
	writer []byte

	next    uint64      // the number of the next row
	pending []store.Row // numbered, and not yet written
	bytes   int64       // since the log's start
}

func rowNumber(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func (l *chunkLog) key(part string) store.Key { return store.Key{Part: part, Sort: l.board} }

func (l *chunkLog) write(ctx context.Context, ops ...store.Op) error {
	refused, err := l.store.Write(ctx, store.Boards, ops, store.Synced)
	if err == nil && len(refused) > 0 {
		return errFenced
	}
	return err
}

// open takes the log from any earlier writer, and reads its chunks.
func (l *chunkLog) open(ctx context.Context, load func(chunk []byte) error) error {
	if err := l.write(ctx, store.Put(store.Row{Key: l.key(writersPart), Value: l.writer})); err != nil {
		return err
	}
	start, err := l.store.Get(ctx, store.Boards, []store.Key{l.key(startsPart)}, store.Latest)
	if err != nil {
		return err
	}
	if start[0] != nil {
		l.next = binary.BigEndian.Uint64(start[0].Value)
	}
	var chunk []byte
	for n, more := l.next, true; more; {
		rows, err := l.store.Scan(ctx, store.Boards, store.Range{Parts: []string{logPart + l.board}, From: string(rowNumber(n)), Limit: readRows}, store.Latest)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if row.Sort != string(rowNumber(n)) {
				return proto.Errorf(proto.CodeUnavailable, "row %d of the board's log is missing", n).After(tick)
			}
			n++
			if chunk = append(chunk, row.Body...); row.Value[len(row.Value)-1] == 0 {
				if err := load(chunk); err != nil {
					return err
				}
				l.next, l.bytes, chunk = n, l.bytes+int64(len(chunk)), chunk[:0]
			}
		}
		more = len(rows) == readRows
	}
	if len(chunk) == 0 {
		return nil
	}
	// A crash left part of a chunk.
	return l.write(ctx, store.DeleteRange(logPart+l.board, string(rowNumber(l.next)), ""))
}

// add queues a chunk for flush.
func (l *chunkLog) add(chunk []byte) {
	l.bytes += int64(len(chunk))
	for body := range slices.Chunk(chunk, rowBytes) {
		chunk = chunk[len(body):]
		l.pending = append(l.pending, store.Row{
			Key:   store.Key{Part: logPart + l.board, Sort: string(rowNumber(l.next))},
			Value: append(slices.Clip(l.writer), byte(bit(len(chunk) > 0))), Body: body,
		})
		l.next++
	}
}

// flush writes a row at a time, so that a crash leaves no hole. After an error it can be called again.
func (l *chunkLog) flush(ctx context.Context) error {
	for len(l.pending) > 0 {
		row := l.pending[0]
		if err := l.write(ctx, l.stillOurs(), store.Swap(row, row.Value)); err != nil {
			return err
		}
		l.pending = slices.Delete(l.pending, 0, 1)
	}
	return nil
}

func (l *chunkLog) stillOurs() store.Op {
	return store.Swap(store.Row{Key: l.key(writersPart), Value: l.writer}, l.writer)
}

// trim drops the rows before start.
func (l *chunkLog) trim(ctx context.Context, start uint64) error {
	for _, op := range []store.Op{
		l.stillOurs(),
		store.Put(store.Row{Key: l.key(startsPart), Value: rowNumber(start)}),
		store.DeleteRange(logPart+l.board, "", string(rowNumber(start))),
	} {
		if err := l.write(ctx, op); err != nil {
			return err
		}
	}
	return nil
}

// erase leaves nothing of the board in the store.
func (l *chunkLog) erase(ctx context.Context) error {
	if err := l.trim(ctx, l.next); err != nil {
		return err
	}
	return l.write(ctx, store.Delete(l.key(startsPart)), store.Delete(l.key(writersPart)))
}
