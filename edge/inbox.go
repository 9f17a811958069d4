package edge

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/buzz/buzz/proto"
)

// delivery is an event on its way to a route's subscriptions.
type delivery struct {
	m     *proto.Message
	route *route
}

// inbox is how other goroutines give a shard work.
type inbox struct {
	wake chan struct{}
	// bytes is the size of each lane's events. Publishers are slowed when it grows.
	bytes [proto.Lanes]atomic.Int64

	mu     sync.Mutex
	tasks  []func()
	events [proto.Lanes][]delivery
}

func (in *inbox) size() int64 { return in.bytes[0].Load() + in.bytes[1].Load() + in.bytes[2].Load() }

func (in *inbox) ring() {
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

func (in *inbox) put(m *proto.Message, r *route) { in.putSized(m, r, int64(len(m.Frame))+128) }

func (in *inbox) putSized(m *proto.Message, r *route, size int64) {
	in.mu.Lock()
	list := &in.events[m.Priority]
	in.bytes[m.Priority].Add(size)
	first := len(*list) == 0
	*list = append(*list, delivery{m, r})
	in.mu.Unlock()
	if first {
		in.ring()
	}
}

// post has the shard run task. Tasks run in the order in which they were posted.
func (sh *shard) post(task func()) {
	in := &sh.inbox
	in.mu.Lock()
	in.tasks = append(in.tasks, task)
	in.mu.Unlock()
	in.ring()
}

// take swaps a list of the inbox with spent, whose elements are done with.
func take[T any](in *inbox, list *[]T, spent []T) []T {
	clear(spent)
	if cap(spent) > 1<<14 {
		spent = nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	taken := *list
	*list = spent[:0]
	return taken
}

// coalesce keeps the newest event of each key in batch, at the place of the
// oldest. One comparison here saves one in every subscriber's queue. witness,
// unless it is nil, gets the others.
func coalesce(batch []delivery, counts *[proto.Lanes]uint64, witness func(delivery)) []delivery {
	type key struct {
		route *route
		topic string
		slot  proto.Slot
	}
	places := map[key]int{}
	for i, d := range batch {
		if !d.m.Keyed() {
			continue
		}
		k := key{d.route, d.m.Topic, d.m.Slot}
		first, seen := places[k]
		if !seen {
			places[k] = i
			continue
		}
		counts[batch[first].m.Priority] += uint64(len(d.route.subs))
		if d.m.N > batch[first].m.N {
			batch[first], d = d, batch[first]
		}
		if witness != nil {
			witness(d)
		}
		batch[i].m = nil
	}
	return slices.DeleteFunc(batch, func(d delivery) bool { return d.m == nil })
}
