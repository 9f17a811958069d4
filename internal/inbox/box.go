package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const (
	// batchBytes bounds the sends that share a row, and a push, unless there is only one.
	batchBytes = 32 << 10
	// letterCost is a generous size of a message's numbers, stored or on the wire.
	letterCost = 48
	maxTries   = 8
)

// errOutdated means that another node has changed the inbox.
var errOutdated = errors.New("the inbox has changed")

// box is the work for one user. Its goroutine lives while there is any.
type box struct {
	*Service
	user  string
	queue []job // guarded by Service.mu
	log   *log  // nil until it is loaded
}

// job is a send or a task.
type job struct {
	send *send
	task func(*box)
}

type send struct {
	proto.Publish
	// arrived says that another node took this one for the user's home.
	arrived bool
	done    func(topic.Receipt, error)
}

func (j job) size() int {
	if j.send == nil {
		return 0
	}
	return letterCost + len(j.send.Data) + len(j.send.Key) + len(j.send.ID) + len(j.send.Category)
}

func (s *Service) enqueue(user string, j job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.life.Err() != nil:
		return proto.Errorf(proto.CodeShutdown, "the node is stopping").After(time.Second)
	case s.jobs >= maxJobs || s.bytes >= maxJobBytes:
		return proto.Errorf(proto.CodeOverloaded, "too many calls are waiting for the store").After(100 * time.Millisecond)
	}
	s.jobs, s.bytes = s.jobs+1, s.bytes+j.size()
	b := s.boxes[user]
	if b == nil {
		b = &box{Service: s, user: user}
		s.boxes[user] = b
		s.running.Go(b.run)
	}
	b.queue = append(b.queue, j)
	return nil
}

// do runs task in the user's turn, and waits for it.
func (s *Service) do(ctx context.Context, user string, task func(*box) error) error {
	done := make(chan error, 1)
	if err := s.enqueue(user, job{task: func(b *box) { done <- task(b) }}); err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errCancelled()
	}
}

func errCancelled() error {
	return proto.Errorf(proto.CodeUnavailable, "the store did not answer in time").After(time.Second)
}

func (b *box) run() {
	b.log, _ = b.logs.GetIfPresent(b.user)
	for {
		task, sends := b.next()
		switch {
		case task != nil:
			task(b)
		case sends == nil:
			return
		case sends[0].arrived || b.owns(b.user):
			b.accept(sends)
		default:
			b.forward(sends)
		}
		b.tidy()
	}
}

// next takes a task or a batch of sends. If there is neither, it retires the box.
func (b *box) next() (task func(*box), sends []*send) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		delete(b.boxes, b.user)
		b.setAlarm()
		if b.log == nil || len(b.log.entries) == 0 {
			b.logs.Invalidate(b.user)
		} else {
			b.logs.Set(b.user, b.log)
		}
		return nil, nil
	}
	first, n, bytes := b.queue[0], 1, b.queue[0].size()
	if first.send != nil {
		sends = append(sends, first.send)
		for _, j := range b.queue[1:] {
			if j.send == nil || j.send.arrived != first.send.arrived || bytes+j.size() > batchBytes {
				break
			}
			sends, n, bytes = append(sends, j.send), n+1, bytes+j.size()
		}
	}
	clear(b.queue[:n])
	b.queue, b.jobs, b.bytes = b.queue[n:], b.jobs-n, b.bytes-bytes
	return first.task, sends
}

// withLog runs step on the user's log. A step may change the log before it
// writes, so if it fails the log is read again.
func (b *box) withLog(step func(*log) error) (err error) {
	b.workers <- struct{}{}
	defer func() { <-b.workers }()
	for range maxTries {
		if b.log == nil || b.cfg.Shared && time.Since(b.log.confirmed) > trustFor {
			if b.log, err = load(b.cfg.Store, b.user, &b.cfg.Settings); err != nil {
				return err
			}
		}
		if err = step(b.log); err == nil {
			return nil
		}
		if b.log = nil; !errors.Is(err, errOutdated) {
			return err
		}
	}
	return proto.Errorf(proto.CodeUnavailable, "another node keeps changing the user's inbox").After(100 * time.Millisecond)
}
