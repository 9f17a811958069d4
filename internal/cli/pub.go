package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// byteOrderMark starts many files that were saved on Windows.
var byteOrderMark = []byte("\ufeff")

// maxReported keeps a long input whose lines all fail from flooding the terminal.
const maxReported = 10

var (
	errLongLine    = proto.Errorf(proto.CodeTooLarge, "the line is over %d bytes, which no max-payload allows", proto.MaxServerFrame)
	errInterrupted = errors.New("interrupted before the end of the input")
	errGaveUp      = errors.New("stopped at a failure that would repeat")
)

type pubCmd struct {
	Remote `embed:""`

	Priority proto.Priority `default:"normal" help:"high, normal or low."`
	Key      string         `help:"Lets a newer event with this key replace the event." placeholder:"K"`

	Topic   string  `arg:"" help:"The topic."`
	Payload *string `arg:"" name:"data" optional:"" help:"The payload. Without it, each line of standard input is an event."`
}

func (c *pubCmd) Run(ctx context.Context, stdio Stdio) error {
	// What is wrong with every line is said before the first is waited for.
	if err := (proto.Limits{MaxTopic: proto.MaxHello}).CheckPublish(&proto.Publish{Topic: c.Topic, Key: c.Key}); err != nil {
		return err
	}
	backend, err := c.backend(ctx)
	if err != nil {
		return err
	}
	defer backend.Close()
	m := client.Message{Topic: c.Topic, Priority: c.Priority, Key: c.Key}
	if c.Payload == nil {
		return publishLines(ctx, backend, m, stdio)
	}
	m.Data = []byte(*c.Payload)
	_, err = backend.Publish(ctx, m)
	return err
}

// publishLines accounts for every line that it sends, however it ends.
func publishLines(ctx context.Context, backend *client.Backend, m client.Message, stdio Stdio) error {
	reading, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	defer context.AfterFunc(ctx, func() { stop(errInterrupted) })()
	defer context.AfterFunc(reading, func() { time.AfterFunc(exitGrace, func() { _ = backend.Close() }) })()
	failed := failures{to: stdio.Err, stop: stop}
	lines := lineReader{from: bufio.NewReaderSize(interruptible(reading, stdio.In), 64<<10)}
	var count int
	var err error
	for err == nil {
		line := count + 1
		if m.Data, err = lines.next(); line == 1 {
			m.Data = bytes.TrimPrefix(m.Data, byteOrderMark)
		}
		if err == nil {
			err = backend.PublishAsync(reading, m, func(_ client.Result, err error) { failed.add(line, err) })
		}
		if tooLarge(err) {
			failed.add(line, err)
			err = nil
		}
		if err == nil {
			count = line
		}
	}
	_ = backend.Flush(context.WithoutCancel(ctx)) // every line has a callback
	switch {
	case errors.Is(err, io.EOF):
		return failed.summary(nil, count)
	case reading.Err() != nil:
		return failed.summary(context.Cause(reading), count)
	}
	return failed.summary(fmt.Errorf("line %d: %w", count+1, err), count)
}

func tooLarge(err error) bool { return err != nil && proto.AsError(err).Code == proto.CodeTooLarge }

// interruptible fails when ctx ends. A read of standard input can't be
// interrupted, so it is left behind.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { _ = r.Close() })
	go func() {
		_, err := io.Copy(w, from)
		_ = w.CloseWithError(err)
	}()
	return r
}

// lineReader, unlike a bufio.Scanner, goes on after a line that is too long, and
// does not take what came before an error for a whole line.
type lineReader struct {
	from *bufio.Reader
	long []byte
}

// next returns a line without its ending, valid until the next call.
func (r *lineReader) next() ([]byte, error) {
	line, err := r.from.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		for r.long = append(r.long[:0], line...); errors.Is(err, bufio.ErrBufferFull); {
			if line, err = r.from.ReadSlice('\n'); len(r.long) <= proto.MaxServerFrame {
				r.long = append(r.long, line...)
			}
		}
		line = r.long
	}
	switch {
	case err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)):
		return nil, err
	case len(line) > proto.MaxServerFrame:
		return nil, errLongLine
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), nil
}

// failures reports the lines that the node did not confirm.
type failures struct {
	to   io.Writer
	stop func(error)

	mu                   sync.Mutex
	refused, unconfirmed int
}

func (f *failures) add(line int, err error) {
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if errors.Is(err, client.ErrUnconfirmed) {
		f.unconfirmed++
	} else {
		f.refused++
	}
	if f.refused+f.unconfirmed <= maxReported {
		fmt.Fprintf(f.to, "buzz: line %d: %s\n", line, describe(err))
	}
	if !tooLarge(err) { // lines differ only in their data
		f.stop(errGaveUp)
	}
}

// summary is nil if the input was read to its end and all of it was published.
func (f *failures) summary(stopped error, lines int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if stopped == nil && f.refused+f.unconfirmed == 0 {
		return nil
	}
	counts := fmt.Sprintf("of the first %d lines, %d were published", lines, lines-f.refused-f.unconfirmed)
	if f.unconfirmed > 0 {
		counts += fmt.Sprintf(" and %d more may have been", f.unconfirmed)
	}
	if stopped == nil {
		return errors.New(counts)
	}
	return fmt.Errorf("%w: %s", stopped, counts)
}
