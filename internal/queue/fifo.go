package queue

// fifo is a first-in-first-out list whose elements keep their positions.
type fifo[T any] struct {
	items []T
	head  int // the first element's index in items
	first int // its position
}

func (f *fifo[T]) len() int { return len(f.items) - f.head }
func (f *fifo[T]) all() []T { return f.items[f.head:] }

func (f *fifo[T]) at(position int) *T { return &f.items[f.head+position-f.first] }

func (f *fifo[T]) push(v T) (position int) {
	if len(f.items) == cap(f.items) && f.head > f.len() {
		n := copy(f.items, f.all())
		clear(f.items[n:])
		f.items, f.head = f.items[:n], 0
	}
	f.items = append(f.items, v)
	return f.first + f.len() - 1
}

func (f *fifo[T]) pop() T {
	var zero T
	v := f.items[f.head]
	f.items[f.head] = zero
	f.head++
	f.first++
	return v
}
