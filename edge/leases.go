package edge

import (
	"sync"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// maxLeases is how many ephemeral keys a session may hold.
const maxLeases = 1000

type leaseID struct{ topic, key string }

// leases are the ephemeral keys of a session, each as the delete that ends it.
// A delete names the session's own last value, so it leaves alone what another
// session has published since.
type leases struct {
	mu    sync.Mutex
	held  map[leaseID]*topic.Publication
	ended bool
}

// begin comes before p is published. It returns nil unless p is ephemeral.
func (ls *leases) begin(p *topic.Publication) (*topic.Publication, error) {
	if p.Flags&(proto.Ephemeral|proto.Delete) == 0 {
		return nil, nil
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	id := leaseID{p.Topic, p.Key}
	if p.Flags&proto.Delete != 0 {
		delete(ls.held, id)
		return nil, nil
	}
	if ls.held[id] == nil {
		if len(ls.held) >= maxLeases {
			return nil, proto.Errorf(proto.CodeLimit, "a session may hold at most %d ephemeral keys", maxLeases)
		}
		if ls.held == nil {
			ls.held = map[leaseID]*topic.Publication{}
		}
		ls.held[id] = &topic.Publication{
			Publish: proto.Publish{Topic: p.Topic, Key: p.Key, Priority: p.Priority, Flags: proto.Delete},
			Sender:  p.Sender,
		}
	}
	ls.held[id].Own = p.Own
	return ls.held[id], nil
}

// settle records the stamp that an ephemeral publish got, which is 0 if it failed.
func (ls *leases) settle(homes Homes, lease *topic.Publication, n uint64) {
	if lease == nil || n == 0 {
		return
	}
	ls.mu.Lock()
	lease.IfN = max(lease.IfN, n)
	late, ended := *lease, ls.ended
	ls.mu.Unlock()
	if ended {
		homes.Publish(&late, func(topic.Receipt, error) {})
	}
}

func (ls *leases) end(homes Homes) {
	ls.mu.Lock()
	held := ls.held
	ls.held, ls.ended = nil, true
	ls.mu.Unlock()
	for _, lease := range held {
		if lease.IfN != 0 {
			homes.Publish(lease, func(topic.Receipt, error) {})
		}
	}
}
