package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/internal/store"
)

// standardStream, as a file's name, means standard input or output.
const standardStream = "-"

type backupCmd struct {
	Remote `embed:""`

	File string `arg:"" help:"The file to write, or - for standard output."`
}

func (c *backupCmd) Run(ctx context.Context, stdio Stdio) error {
	if err := c.get(ctx, "/v1/cluster", new(api.Cluster)); err != nil { // which, unlike a download, has a deadline
		return err
	}
	body, err := c.open(ctx, http.MethodGet, api.BackupPath, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	var rows int
	download := func(to io.Writer) (err error) {
		out := &firstError{Writer: to}
		if rows, err = store.CheckBackup(io.TeeReader(body, out)); out.err != nil {
			return out.err
		}
		return err
	}
	if c.File == standardStream {
		err = download(stdio.Out)
	} else {
		err = writeWhole(c.File, download)
	}
	if err == nil {
		fmt.Fprintf(stdio.Err, "Backed up %d rows.\n", rows)
	}
	return err
}

// firstError keeps a failure to write from looking like damage to what was read.
type firstError struct {
	io.Writer
	err error
}

func (w *firstError) Write(p []byte) (n int, _ error) {
	if w.err == nil {
		n, w.err = w.Writer.Write(p)
	}
	return n, w.err
}

// writeWhole replaces a file only once all of the new one is on disk.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; give %s to write to standard output", path, standardStream)
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

type restoreCmd struct {
	Data string `default:"./buzz-data" help:"The directory of the node to be. It must have no store yet."`
	File string `arg:"" help:"A file from buzz backup, or - for standard input."`
}

func (c *restoreCmd) Run(stdio Stdio) error {
	from := stdio.In
	if c.File != standardStream {
		f, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer f.Close()
		from = f
	}
	rows, err := store.Restore(node.StoreDir(c.Data), from)
	if err == nil {
		fmt.Fprintf(stdio.Err, "Restored %d rows.\n", rows)
	}
	return err
}
