package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// byteOrderMark starts many files that were saved on Windows.
var byteOrderMark = []byte("\ufeff")

// maxReported keeps a long input whose lines all fail from flooding the terminal.
const maxReported = 10

type pubCmd struct {
	Remote `embed:""`

	Priority proto.Priority `default:"normal" help:"high, normal or low."`
	Key      string         `help:"Lets a newer event with this key replace the event." placeholder:"K"`

	Topic   string  `arg:"" help:"The topic."`
	Payload *string `arg:"" name:"data" optional:"" help:"The payload. Without it, each line of standard input is an event."`
}

func (c *pubCmd) Run(ctx context.Context, stdio Stdio) error {
	backend, err := c.backend(ctx)
	if err != nil {
		return err
	}
	defer backend.Close()
	m := client.Message{Topic: c.Topic, Priority: c.Priority, Key: c.Key}
	if c.Payload != nil {
		m.Data = []byte(*c.Payload)
		_, err := backend.Publish(ctx, m)
		return err
	}

	// A read of standard input can't be interrupted, so it is left behind.
	done := make(chan error, 1)
	go func() { done <- publishLines(ctx, backend, m, stdio) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		return errors.Join(errors.New("interrupted before the end of the input"), backend.Flush(grace))
	}
}

func publishLines(ctx context.Context, backend *client.Backend, m client.Message, stdio Stdio) error {
	failed := failures{to: stdio.Err}
	lines := bufio.NewScanner(stdio.In)
	lines.Buffer(make([]byte, 64<<10), proto.MaxServerFrame)
	count := 0
	for lines.Scan() {
		count++
		line := count
		if m.Data = lines.Bytes(); line == 1 {
			m.Data = bytes.TrimPrefix(m.Data, byteOrderMark)
		}
		err := backend.PublishAsync(ctx, m, func(_ client.Result, err error) { failed.add(line, err) })
		failed.add(line, err)
		if failed.hopeless() {
			break
		}
	}
	err := backend.Flush(ctx)
	if lines.Err() != nil {
		return errors.Join(err, fmt.Errorf("line %d: %w", count+1, lines.Err()))
	}
	if n := failed.total(); n > 0 {
		return fmt.Errorf("%d of the %d lines read were not published", n, count)
	}
	return err
}

// failures reports the lines that were not published.
type failures struct {
	to io.Writer

	mu    sync.Mutex
	count int
	stop  bool
}

func (f *failures) add(line int, err error) {
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.count++; f.count <= maxReported {
		fmt.Fprintf(f.to, "buzz: line %d: %v\n", line, err)
	}
	// Lines differ only in their data, so any other failure would repeat.
	f.stop = f.stop || proto.AsError(err).Code != proto.CodeTooLarge
}

func (f *failures) hopeless() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stop
}

func (f *failures) total() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.count
}
