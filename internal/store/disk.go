package store

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// reserve is the space kept for compaction and for starting again. On a
	// small disk it is a quarter of the whole.
	reserve    = 128 << 20
	spaceRetry = 100 * time.Millisecond
)

// disk is Pebble's file system. Pebble ends the process when a write to its log
// fails, so a write that finds no space waits for some, and meanwhile the store
// refuses further writes.
type disk struct {
	vfs.FS
	dir     string
	log     *slog.Logger
	patient atomic.Bool  // unset while opening, when an error is better than a wait
	waiting atomic.Int32 // writes that are waiting for space
	low     atomic.Bool  // what room last found
}

func errFull() error { return unavailable("the store's disk is full: free some space under --data") }

func (d *disk) stalled() error {
	if d.waiting.Load() > 0 {
		return errFull()
	}
	return nil
}

// room refuses new data once only the reserve is left.
func (d *disk) room() error {
	if d.dir == "" {
		return nil
	}
	usage, err := d.GetDiskUsage(d.dir)
	if err != nil {
		return unavailable("the free space under --data is unknown: %v", err)
	}
	low := usage.AvailBytes < min(reserve, usage.TotalBytes/4)
	if was := d.low.Swap(low); !low {
		return nil
	} else if !was {
		d.log.Error("the store's disk is nearly full, so new data is refused", "dir", d.dir, "free", usage.AvailBytes)
	}
	return errFull()
}

func (d *disk) persist(try func() error) error {
	err := try()
	if !noSpace(err) || !d.patient.Load() {
		return err
	}
	if d.waiting.Add(1) == 1 {
		d.log.Error("the store's disk is full, so writes are refused", "error", err)
	}
	defer d.waiting.Add(-1)
	for ; noSpace(err); err = try() {
		time.Sleep(spaceRetry)
	}
	return err
}

func noSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open(func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open(func() (vfs.File, error) { return d.FS.ReuseForWrite(old, name, category) })
}

func (d *disk) Rename(old, name string) error {
	return d.persist(func() error { return d.FS.Rename(old, name) })
}

func (d *disk) Unwrap() vfs.FS { return d.FS }

func (d *disk) open(create func() (vfs.File, error)) (vfs.File, error) {
	f := &patientFile{disk: d}
	if err := d.persist(func() (err error) { f.File, err = create(); return err }); err != nil {
		return nil, err
	}
	return f, nil
}

type patientFile struct {
	vfs.File
	disk *disk
}

func (f *patientFile) Write(p []byte) (written int, err error) {
	err = f.disk.persist(func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}
