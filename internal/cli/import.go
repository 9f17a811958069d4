package cli

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/feed"
)

// importBatch keeps a call short, and within the default max-batch-bytes whatever the ids.
const importBatch = 5000

type importCmd struct {
	Remote `embed:""`

	Graph string `help:"The relation graph. The default is following." placeholder:"NAME"`
	File  string `arg:"" help:"A CSV file with the columns follower and followee."`
}

// Run reads the file twice: first to check it, so that a bad row imports nothing.
func (c *importCmd) Run(ctx context.Context, stdio Stdio) error {
	file, err := os.Open(c.File)
	if err != nil {
		return err
	}
	defer file.Close()
	total := 0
	self, err := feed.ReadCSV(file, func(feed.Edge) error {
		total++
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return fmt.Errorf("the file is read twice, so it can't be a pipe: %w", err)
	}
	sent, rows := 0, [][]string{{"follower", "followee"}}
	_, err = feed.ReadCSV(file, func(e feed.Edge) error {
		if rows = append(rows, []string{e.Follower, e.Followee}); len(rows) <= min(importBatch, total-sent) {
			return nil
		}
		if err := c.send(ctx, rows); err != nil {
			return err
		}
		sent, rows = sent+len(rows)-1, rows[:1]
		fmt.Fprintf(stdio.Err, "%d of %d (%d%%)\n", sent, total, 100*sent/total)
		return nil
	})
	if err != nil {
		return fmt.Errorf("after %d of %d follows (importing them again is harmless): %w", sent, total, err)
	}
	if self > 0 {
		fmt.Fprintf(stdio.Err, "left out %d rows in which a user follows themselves\n", self)
	}
	_, err = fmt.Fprintf(stdio.Out, "imported %d follows\n", sent)
	return err
}

func (c *importCmd) send(ctx context.Context, rows [][]string) error {
	var body bytes.Buffer
	if err := csv.NewWriter(&body).WriteAll(rows); err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, "/v1/follows?graph="+url.QueryEscape(c.Graph), &body, new(api.Imported))
}
