package client

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

const (
	maxPipelineBytes = 16 << 20
	// keptFrame is the largest buffer that a slot keeps for its next use.
	keptFrame = 1 << 10
)

// pipeline holds a backend's publishes from the call to the answer.
type pipeline struct {
	dial     func(context.Context) (*websocket.Conn, error)
	patience time.Duration
	ctx      context.Context
	cancel   context.CancelCauseFunc
	workers  sync.WaitGroup
	work     chan struct{} // there may be something to write

	// finishing keeps callbacks in order, and guards outcomes. Take it before mu.
	finishing sync.Mutex
	outcomes  []outcome

	mu      sync.Mutex
	changed signal
	started bool
	slots   []slot // a ring, by seq
	// Of the seqs, those below settled have been reported, those below head
	// answered, those below unsent written on this connection, and next is free.
	settled, head, unsent, next uint64
	bytes                       int
	encoder                     codec.Encoder
	scratch                     proto.Publish
	// progress is when an answer last came, or the pipeline last stopped being empty.
	progress   time.Time
	drop       context.CancelCauseFunc // ends the latest connection
	lastErr    error                   // of a connection
	unreported error
}

type slot struct {
	frame []byte
	done  func(Result, error)
	// open slots have no outcome yet. Written ones may have reached the server.
	open, written, repeatable bool
}

type outcome struct {
	done   func(Result, error)
	result Result
	err    error
}

func newPipeline(dial func(context.Context) (*websocket.Conn, error), size int, patience time.Duration) *pipeline {
	p := &pipeline{dial: dial, patience: patience, slots: make([]slot, size), work: make(chan struct{}, 1), drop: func(error) {}}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	return p
}

func (p *pipeline) slot(seq uint64) *slot { return &p.slots[seq%uint64(len(p.slots))] }

func (p *pipeline) add(ctx context.Context, f *proto.Publish, done func(Result, error)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.next-p.head == uint64(len(p.slots)) || p.bytes >= maxPipelineBytes {
		if err := p.changed.wait(ctx, &p.mu); err != nil {
			return because(err, p.lastErr)
		}
	}
	if p.ctx.Err() != nil {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if !p.started {
		p.started = true
		p.workers.Go(p.run)
		p.workers.Go(p.watch)
	}
	if p.head == p.next {
		p.progress = time.Now()
	}
	s := p.slot(p.next)
	p.scratch = *f // so that f stays on the caller's stack
	p.scratch.Seq = p.next
	*s = slot{frame: p.encoder.Append(s.frame[:0], &p.scratch), done: done, open: true, repeatable: f.ID != ""}
	p.scratch.Data = nil
	p.bytes += len(s.frame)
	if p.unsent == p.next {
		p.kick()
	}
	p.next++
	return nil
}

func (p *pipeline) kick() {
	select {
	case p.work <- struct{}{}:
	default:
	}
}

// finish calls decide, under mu, to resolve slots, and then their callbacks.
func (p *pipeline) finish(decide func()) {
	p.finishing.Lock()
	defer p.finishing.Unlock()
	p.mu.Lock()
	decide()
	for p.head < p.next && !p.slot(p.head).open {
		p.head++
	}
	p.unsent = max(p.unsent, p.head)
	head := p.head
	p.mu.Unlock()
	for _, o := range p.outcomes {
		o.done(o.result, o.err)
	}
	clear(p.outcomes)
	p.outcomes = p.outcomes[:0]
	p.mu.Lock()
	p.settled = head
	p.changed.broadcast()
	p.mu.Unlock()
}

// resolve gives seq its outcome, unless it has one. Only finish's decide calls it.
func (p *pipeline) resolve(seq uint64, result Result, err error) {
	s := p.slot(seq)
	if seq < p.head || seq >= p.next || !s.open {
		return
	}
	if s.done != nil {
		p.outcomes = append(p.outcomes, outcome{s.done, result, err})
	} else if err != nil {
		p.unreported = cmp.Or(p.unreported, err)
	}
	p.bytes -= len(s.frame)
	s.open, s.done = false, nil
	if cap(s.frame) > keptFrame {
		s.frame = nil
	}
}

// failAll resolves every slot, saying of each whether it may have been accepted.
func (p *pipeline) failAll(cause error) {
	sent, unsent := because(ErrUnconfirmed, cause), because(ErrOffline, cause)
	for seq := p.head; seq < p.next; seq++ {
		if p.slot(seq).written {
			p.resolve(seq, Result{}, sent)
		} else {
			p.resolve(seq, Result{}, unsent)
		}
	}
}

// watch gives up on a connection that answers nothing for a third of the
// patience, and on the publishes when all of it has passed.
func (p *pipeline) watch() {
	for wait := p.patience / 3; p.ctx.Err() == nil; {
		sleep(p.ctx, wait)
		p.finish(func() {
			wait = p.patience / 3
			silent := time.Since(p.progress)
			switch {
			case p.head == p.next:
			case silent >= p.patience:
				p.failAll(cmp.Or(p.lastErr, errSilent))
				p.drop(errSilent)
			case silent < wait:
				wait -= silent
			default:
				if p.head < p.unsent {
					p.drop(errSilent)
				}
				wait = min(wait, p.patience-silent)
			}
		})
	}
}

func (p *pipeline) flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for target := p.next; p.settled < target; {
		if err := p.changed.wait(ctx, &p.mu); err != nil {
			return because(err, p.lastErr)
		}
	}
	err := p.unreported
	p.unreported = nil
	return err
}

func (p *pipeline) close() {
	p.mu.Lock()
	p.cancel(ErrClosed)
	p.mu.Unlock()
	p.workers.Wait()
	p.finish(func() { p.failAll(ErrClosed) })
}
