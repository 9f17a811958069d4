package cli

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

const (
	// maxWaiting is small, since a line that waits here can't be coalesced or overtaken.
	maxWaiting = 64 << 10
	// atomicWrite is the most that a pipe takes whole or not at all, so that no
	// line of that size is torn by a kill or by another writer.
	atomicWrite = 4 << 10
)

var errUnread = errors.New("standard output is not being read, so the last lines were not printed")

// output starts to write a line at once. Those that come meanwhile share the next writes.
type output struct {
	to   io.Writer
	fail func(error)

	mu             sync.Mutex
	changed        sync.Cond
	waiting, spare []byte
	printed        func() // of the last waiting line that has one
	writing        bool
	closed         bool
}

func newOutput(to io.Writer, fail func(error)) *output {
	o := &output{to: to, fail: fail}
	o.changed.L = &o.mu
	return o
}

// add copies a line, and waits while the reader is behind. printed, if set, is
// called once the line is out, unless a later line's is called in its place.
func (o *output) add(text []byte, printed func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.waiting) >= maxWaiting && !o.closed {
		o.changed.Wait()
	}
	if o.closed {
		return
	}
	if o.waiting = append(o.waiting, text...); printed != nil {
		o.printed = printed
	}
	if !o.writing {
		o.writing = true
		go o.drain()
	}
}

func (o *output) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.waiting) > 0 {
		lines, printed := o.waiting, o.printed
		o.waiting, o.printed = o.spare[:0], nil
		o.changed.Broadcast()
		o.mu.Unlock()
		err := writeLines(o.to, lines)
		if err != nil {
			o.fail(err)
		} else if printed != nil {
			printed()
		}
		o.mu.Lock()
		if o.spare = lines; err != nil {
			o.waiting, o.closed = nil, true // no later line may acknowledge the lost ones
		}
	}
	o.writing = false
	o.changed.Broadcast()
}

func writeLines(to io.Writer, lines []byte) error {
	for len(lines) > 0 {
		n := bytes.LastIndexByte(lines[:min(len(lines), atomicWrite)], '\n') + 1
		if n == 0 {
			n = bytes.IndexByte(lines, '\n') + 1
		}
		if _, err := to.Write(lines[:n]); err != nil {
			return err
		}
		lines = lines[n:]
	}
	return nil
}

// flush waits until every line is out.
func (o *output) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.writing {
		o.changed.Wait()
	}
}

// close takes no more lines.
func (o *output) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
}
