package store

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// A backup is gzip, whose checksum shows that it is whole. Inside are a line
// that gives the format, and then each Pebble key and value after its length.
const backupHeader = "buzz backup, format "

// Backup writes all of the embedded store as it was at one moment. Other calls go on meanwhile.
func (db *DB) Backup(w io.Writer) (err error) {
	e, ok := db.backend.(*embedded)
	if !ok {
		return errors.New("only the embedded store makes backups")
	}
	if err := db.enter(context.Background(), Meta); err != nil {
		return err
	}
	defer db.leave()
	it, err := e.db.NewIter(nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, it.Close()) }()
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	out := bufio.NewWriter(zipped)
	_, _ = fmt.Fprintf(out, "%s%d\n", backupHeader, Format)
	var record []byte
	for ok := it.First(); ok; ok = it.Next() {
		value, err := it.ValueAndErr()
		if err != nil {
			return err
		}
		record = append(binary.AppendUvarint(record[:0], uint64(len(it.Key()))), it.Key()...)
		record = append(binary.AppendUvarint(record, uint64(len(value))), value...)
		if _, err := out.Write(record); err != nil {
			return err
		}
	}
	if err := errors.Join(it.Error(), out.Flush()); err != nil {
		return err
	}
	return zipped.Close()
}

// CheckBackup reads a backup to its end, and counts its rows.
func CheckBackup(r io.Reader) (rows int, err error) {
	return readBackup(r, func(_, _ []byte) error { return nil })
}

// Restore makes an embedded store in dir, which must not exist, whole or not at all.
func Restore(dir string, r io.Reader) (rows int, err error) {
	if _, err := os.Lstat(dir); err == nil {
		return 0, fmt.Errorf("%s exists: stop the node and move it away, or restore into another --data", dir)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return 0, err
	}
	partial, err := os.MkdirTemp(parent, "restoring-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(partial)
	if rows, err = fill(partial, r); err != nil {
		return 0, err
	}
	if err := os.Rename(partial, dir); err != nil {
		return 0, err
	}
	f, err := vfs.Default.OpenDir(parent)
	if err != nil {
		return 0, err
	}
	return rows, errors.Join(f.Sync(), f.Close())
}

func fill(dir string, r io.Reader) (rows int, err error) {
	e, err := openPebble(Config{Dir: dir, Log: slog.New(slog.NewTextHandler(os.Stderr, nil))})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	batch := e.db.NewBatch()
	defer batch.Close()
	commit := func() error {
		defer batch.Reset()
		if err := e.disk.room(); err != nil {
			return err
		}
		return batch.Commit(pebble.Sync)
	}
	rows, err = readBackup(r, func(key, value []byte) error {
		if err := batch.Set(key, value, nil); err != nil || batch.Len() < groupBytes/2 {
			return err
		}
		return commit()
	})
	if err != nil {
		return 0, err
	}
	return rows, commit()
}

func readBackup(r io.Reader, visit func(key, value []byte) error) (rows int, err error) {
	errNotBackup := errors.New("this is not a buzz backup")
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return 0, errNotBackup
	}
	in := bufio.NewReader(zipped)
	line, err := in.ReadSlice('\n')
	version, ok := strings.CutPrefix(strings.TrimSpace(string(line)), backupHeader)
	if _, numeric := strconv.Atoi(version); err != nil || !ok || numeric != nil {
		return 0, errNotBackup
	}
	if err := checkFormat(version); err != nil {
		return 0, err
	}
	var key, value bytes.Buffer
	for ; ; rows++ {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return rows, nil
		}
		if err := errors.Join(readSized(in, &key), readSized(in, &value)); err != nil {
			return 0, errors.New("the backup is damaged or cut short")
		}
		if err := visit(key.Bytes(), value.Bytes()); err != nil {
			return 0, err
		}
	}
}

func readSized(in *bufio.Reader, into *bytes.Buffer) error {
	size, err := binary.ReadUvarint(in)
	if err != nil || size > 2*MaxRow {
		return errDamaged
	}
	into.Reset()
	_, err = io.CopyN(into, in, int64(size))
	return err
}
