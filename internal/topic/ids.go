package topic

import (
	"crypto/sha256"
	"encoding/binary"
)

// idHash stands for an idempotency id. It has a fixed size and no pointer, so
// millions of them cost the garbage collector nothing.
type idHash [16]byte

func hashID(owner, id string) idHash {
	buf := make([]byte, 0, 128)
	buf = binary.AppendUvarint(buf, uint64(len(owner)))
	sum := sha256.Sum256(append(append(buf, owner...), id...))
	return idHash(sum[:])
}

// idSet holds a topic's recent ids, each with the stamp of its event.
type idSet struct {
	stamps map[idHash]uint64
	order  []idHash
}

// The memory that a set and each of its ids take.
const (
	idSetOverhead = 320
	idOverhead    = 64
)

func (s *idSet) add(id idHash, n uint64) {
	s.stamps[id] = n
	s.order = append(s.order, id)
}

// expire forgets the ids that are older than window, and reports whether none is left.
func (s *idSet) expire(now, window uint64) bool {
	for len(s.order) > 0 && s.stamps[s.order[0]]+window <= now {
		delete(s.stamps, s.order[0])
		s.order = s.order[1:]
	}
	return len(s.order) == 0
}

func (s *idSet) bytes() int64 {
	if s == nil {
		return 0
	}
	return idSetOverhead + idOverhead*int64(len(s.order))
}
