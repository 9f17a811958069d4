package inbox

import (
	"context"
	"errors"
	"slices"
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
	user string
	log  *log // nil until it is loaded
	// stored says that the store may have messages for which no alarm is set.
	stored bool

	// Guarded by Service.mu. called is rung for each job for the home, once the box has forwarded.
	queue  []job
	called chan struct{}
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
	payload *payload // nil unless it is large
	done    func(topic.Receipt, error)
}

// forHome reports whether j is to be done here, wherever the user's home now is.
func (j job) forHome() bool { return j.send == nil || j.send.arrived }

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
	case !s.backlog.admit(j):
		return proto.Errorf(proto.CodeOverloaded, "too many calls are waiting for the store").After(100 * time.Millisecond)
	}
	b := s.boxes[user]
	if b == nil {
		b = &box{Service: s, user: user}
		s.boxes[user] = b
		s.running.Go(b.run)
	}
	if b.queue = append(b.queue, j); j.forHome() {
		select {
		case b.called <- struct{}{}:
		default:
		}
	}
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
	for batch := b.next(nil); batch != nil; batch = b.next(batch) {
		b.work(batch)
	}
}

// work does one task, or some sends.
func (b *box) work(batch []job) {
	defer b.tidy()
	if task := batch[0].task; task != nil {
		task(b)
		return
	}
	sends := make([]*send, len(batch))
	for i, j := range batch {
		sends[i] = j.send
	}
	if sends[0].arrived || b.owns(b.user) {
		b.accept(sends)
	} else {
		b.forward(sends)
	}
}

// next follows one batch with another. If there is none, it retires the box.
func (b *box) next(finished []job) []job {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.release(finished); len(b.queue) > 0 {
		return b.take(0)
	}
	delete(b.boxes, b.user)
	b.setAlarm()
	if b.log == nil || len(b.log.entries) == 0 {
		b.logs.Invalidate(b.user)
	} else {
		b.logs.Set(b.user, b.log)
	}
	return nil
}

// nextForHome is next for a box that is forwarding: it passes over this node's own sends.
func (b *box) nextForHome(finished []job) []job {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.release(finished); b.called == nil {
		b.called = make(chan struct{}, 1)
	}
	if i := slices.IndexFunc(b.queue, job.forHome); i >= 0 {
		return b.take(i)
	}
	return nil
}

func (b *box) release(finished []job) {
	for _, j := range finished {
		b.backlog.release(j)
	}
}

// take removes the batch that starts at i from the queue. It needs mu.
func (b *box) take(i int) []job {
	first, end := b.queue[i], i+1
	for bytes := first.size(); first.send != nil && end < len(b.queue); end++ {
		j := b.queue[end]
		if bytes += j.size(); j.send == nil || j.send.arrived != first.send.arrived || bytes > batchBytes {
			break
		}
	}
	batch := slices.Clone(b.queue[i:end])
	if i > 0 {
		b.queue = slices.Delete(b.queue, i, end)
	} else {
		clear(b.queue[:end])
		b.queue = b.queue[end:]
	}
	return batch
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
