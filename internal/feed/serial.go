package feed

import "sync"

// serial hands what has been added to run, in order, a batch at a time. It has
// no goroutine while idle.
type serial[T any] struct {
	run func([]T)

	mu              sync.Mutex
	waiting         []T
	running, closed bool
	done            sync.WaitGroup
}

// add reports whether run will get item. The run begins after add was called.
func (s *serial[T]) add(item T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.waiting = append(s.waiting, item); !s.running {
		s.running = true
		s.done.Go(func() {
			for batch := s.take(); batch != nil; batch = s.take() {
				s.run(batch)
			}
		})
	}
	return true
}

func (s *serial[T]) take() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := s.waiting
	s.waiting, s.running = nil, batch != nil
	return batch
}

func (s *serial[T]) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting)
}

func (s *serial[T]) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.done.Wait()
}
