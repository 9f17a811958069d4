package cluster

import (
	"encoding/binary"
	"iter"

	"github.com/cespare/xxhash/v2"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// partitions is a set of them.
type partitions [topic.Partitions / 8]byte

var (
	noPartitions  partitions
	allPartitions = noPartitions.inverse()
)

func (s *partitions) has(p int) bool { return s[p/8]&(1<<(p%8)) != 0 }
func (s *partitions) add(p int)      { s[p/8] |= 1 << (p % 8) }

func (s partitions) inverse() partitions {
	for i := range s {
		s[i] = ^s[i]
	}
	return s
}

func (s partitions) with(other partitions) partitions {
	for i := range s {
		s[i] |= other[i]
	}
	return s
}

func (s partitions) without(other partitions) partitions { return s.inverse().with(other).inverse() }
func (s partitions) within(other partitions) partitions  { return s.without(other.inverse()) }

func (s partitions) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for p := range topic.Partitions {
			if s.has(p) && !yield(p) {
				return
			}
		}
	}
}

func (s partitions) count() (n int) {
	for range s.all() {
		n++
	}
	return n
}

func (s *partitions) visit(f proto.Fields) {
	b := s[:]
	f.Bytes(&b)
	copy(s[:], b)
}

// score ranks the nodes for a partition, which belongs with the highest. A node
// that comes or goes so moves only its own share.
func score(origin uint64, partition int) uint64 {
	var b [16]byte
	binary.LittleEndian.PutUint64(b[:], origin)
	binary.LittleEndian.PutUint64(b[8:], uint64(partition))
	return xxhash.Sum64(b[:])
}

// better returns whichever of the two ranks higher for a partition. a may be nil.
func better(a, b *peer, partition int) *peer {
	if a == nil || score(b.Origin, partition) > score(a.Origin, partition) {
		return b
	}
	return a
}
