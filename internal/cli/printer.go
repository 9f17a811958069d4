package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// maxHold is how long an event waits for a "connected" that may not be coming.
const maxHold = 500 * time.Millisecond

// printer writes the output of `buzz sub`. A resumed session has events before
// it counts as connected, so those lines wait.
type printer struct {
	out    *output
	errOut io.Writer
	json   bool
	fail   func(error)

	mu        sync.Mutex
	connected bool
	held      []line
	scratch   []byte
}

func newPrinter(stdio Stdio, json bool, fail func(error)) *printer {
	return &printer{out: newOutput(stdio.Out, fail), errOut: stdio.Err, json: json, fail: fail}
}

func (p *printer) subscribed(pattern string) { p.print(&line{Type: "subscribed", Topic: pattern}) }

func (p *printer) event(e client.Event) {
	l := line{
		Type: "event", Topic: e.Topic, Priority: e.Priority.String(), Key: e.Key,
		Sender: e.Sender, Time: e.Time().UTC(), Deleted: e.Deleted, data: e.Data,
		Durable: e.Durable, Category: e.Category,
	}
	if e.Durable {
		l.printed = e.Ack
	}
	p.print(&l)
}

func (p *printer) gap(g client.Gap) {
	p.print(&line{Type: "gap", Topic: g.Topic, Reason: g.Reason.String(), Count: g.Count})
}

func (p *printer) state(s client.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was := p.connected
	p.connected = s.Status == client.Connected
	switch {
	case p.connected:
		if !was {
			p.write(&line{Type: "connected"})
		}
		p.writeHeld(len(p.held))
	case s.Err == nil:
	case was:
		l := line{Type: "disconnected", Reason: "network", Message: describe(s.Err)}
		if e, ok := errors.AsType[*proto.Error](s.Err); ok {
			l.Reason, l.Message = string(e.Code), e.Message
		}
		p.write(&l)
	case s.Status == client.Disconnected:
		p.held = slices.DeleteFunc(p.held, isSubscribed) // that session has gone
		p.writeHeld(len(p.held))
		fmt.Fprintf(p.errOut, "buzz: trying again: %s\n", describe(s.Err))
	}
	if s.Status == client.Stopped {
		p.fail(s.Err)
	}
}

func isSubscribed(l line) bool { return l.Type == "subscribed" }

func (p *printer) print(l *line) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connected {
		p.write(l)
		return
	}
	held := *l
	held.data = slices.Clone(l.data)
	if p.held = append(p.held, held); len(p.held) == 1 {
		time.AfterFunc(maxHold, p.releaseLeftovers)
	}
}

// releaseLeftovers writes what a lost session had received. From a
// "subscribed" on, the lines are a new session's, whose state will follow.
func (p *printer) releaseLeftovers() {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := slices.IndexFunc(p.held, isSubscribed)
	if n < 0 {
		n = len(p.held)
	}
	p.writeHeld(n)
}

// close writes what still waits when the command ends, and nothing after it.
func (p *printer) close() error {
	flushed := make(chan struct{})
	go func() {
		defer close(flushed)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.writeHeld(len(p.held))
		p.out.close()
		p.out.flush()
	}()
	select {
	case <-flushed:
		return nil
	case <-time.After(exitGrace):
		p.out.close()
		return errUnread
	}
}

func (p *printer) writeHeld(n int) {
	for i := range n {
		p.write(&p.held[i])
	}
	p.held = slices.Clone(p.held[n:])
}

// write keeps standard output for events and gaps, unless the output is JSON.
func (p *printer) write(l *line) {
	if p.json {
		p.scratch = l.appendJSON(p.scratch[:0])
	} else {
		p.scratch = l.appendText(p.scratch[:0])
	}
	if p.json || l.Type == "event" || l.Type == "gap" {
		p.out.add(p.scratch, l.printed)
		return
	}
	p.out.flush() // on a terminal the two streams are one
	_, _ = p.errOut.Write(p.scratch)
}
