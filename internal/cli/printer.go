package cli

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// printer writes the output of `buzz sub`. A resumed session has events before
// it counts as connected, so those lines wait.
type printer struct {
	stdio Stdio
	json  bool
	fail  func(error)

	mu        sync.Mutex
	connected bool
	held      []line
	broken    bool // a line was lost, so no later one may acknowledge it
}

func (p *printer) subscribed(pattern string) { p.print(line{Type: "subscribed", Topic: pattern}) }

func (p *printer) event(e client.Event) {
	p.print(line{
		Type: "event", Topic: e.Topic, Priority: e.Priority.String(), Key: e.Key,
		Sender: e.Sender, Time: e.Time().UTC(), Deleted: e.Deleted, data: e.Data,
		Durable: e.Durable, Category: e.Category, printed: e.Ack,
	})
}

func (p *printer) gap(g client.Gap) {
	p.print(line{Type: "gap", Topic: g.Topic, Reason: g.Reason.String(), Count: g.Count})
}

func (p *printer) state(s client.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was := p.connected
	p.connected = s.Status == client.Connected
	switch {
	case p.connected:
		if !was {
			p.write(line{Type: "connected"})
		}
		p.writeHeld()
	case s.Err == nil:
	case was:
		l := line{Type: "disconnected", Reason: "network", Message: s.Err.Error()}
		if e, ok := errors.AsType[*proto.Error](s.Err); ok {
			l.Reason, l.Message = string(e.Code), e.Message
		}
		p.write(l)
	case s.Status == client.Disconnected:
		fmt.Fprintf(p.stdio.Err, "buzz: trying again: %s\n", printable(strings.TrimPrefix(s.Err.Error(), "buzz: ")))
	}
	if s.Status == client.Stopped {
		p.fail(s.Err)
	}
}

func (p *printer) print(l line) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connected {
		p.write(l)
	} else {
		p.held = append(p.held, l)
	}
}

// release writes what still waits when the command ends.
func (p *printer) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeHeld()
}

func (p *printer) writeHeld() {
	for _, l := range p.held {
		p.write(l)
	}
	p.held = nil
}

// write keeps standard output for events and gaps, unless the output is JSON.
func (p *printer) write(l line) {
	to, format := p.stdio.Out, l.text
	if p.json {
		format = l.json
	} else if l.Type != "event" && l.Type != "gap" {
		to = p.stdio.Err
	}
	if _, err := to.Write(format()); err != nil {
		p.broken = true
		p.fail(err)
	} else if l.printed != nil && !p.broken {
		l.printed()
	}
}
