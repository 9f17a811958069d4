package topic

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/buzz/buzz/proto"
)

// Partitions is the number of groups into which topics fall. A group moves
// between homes as a whole, so all versions must agree on them.
const Partitions = 1024

// Partition is the group that a topic is in.
func Partition(name string) int { return int(xxhash.Sum64String(name) % Partitions) }

// Parcel is a topic on its way to another store.
type Parcel struct {
	Name string
	// Events are its history and current state.
	Events []*proto.Message
	// Losses and IDs are opaque. IDs may be cut at multiples of IDSize.
	Losses, IDs []byte
}

// IDSize is the length of one id in a Parcel.
const IDSize = len(idHash{}) + 8

const lossesSize = proto.Lanes * 3 * 8

var errParcel = errors.New("topic: malformed parcel")

// Export copies the chosen partitions. forgotten is what Import needs to know
// of the topics that are no longer kept.
func (s *Store) Export(chosen func(partition int) bool) (parcels []Parcel, forgotten []byte) {
	for _, t := range s.all {
		if !chosen(Partition(t.name)) {
			continue
		}
		p := Parcel{Name: t.name, Events: t.messages()}
		if t.lost != nil {
			p.Losses = t.lost.appendTo(nil)
		}
		if t.ids != nil {
			for _, id := range t.ids.order {
				p.IDs = binary.BigEndian.AppendUint64(append(p.IDs, id[:]...), t.ids.stamps[id])
			}
		}
		parcels = append(parcels, p)
	}
	forgotten = s.forgotAny.appendTo(nil)
	for i := range s.forgot {
		if chosen(i) {
			forgotten = s.forgot[i].appendTo(forgotten)
		}
	}
	return parcels, forgotten
}

// Import adds what another store exported. A topic that both have is merged, and
// of two values of a key the one with the higher stamp stays. The caller must
// Bump the store to the other's Last.
func (s *Store) Import(chosen func(partition int) bool, parcels []Parcel, forgotten []byte, now uint64) error {
	into := []*losses{&s.forgotAny}
	for i := range s.forgot {
		if chosen(i) {
			into = append(into, &s.forgot[i])
		}
	}
	if len(forgotten) != len(into)*lossesSize || slices.ContainsFunc(parcels, Parcel.malformed) {
		return errParcel
	}
	for _, p := range parcels {
		s.unpack(p, now)
	}
	for i, lost := range into {
		lost.mergeFrom(forgotten[i*lossesSize:])
	}
	return nil
}

func (p Parcel) malformed() bool {
	return len(p.Losses) != 0 && len(p.Losses) != lossesSize || len(p.IDs)%IDSize != 0
}

func (s *Store) unpack(p Parcel, now uint64) {
	t := s.open(p.Name)
	defer s.account(t, t.usage(), now)
	events := append(t.messages(), p.Events...)
	slices.SortStableFunc(events, func(a, b *proto.Message) int { return cmp.Compare(a.N, b.N) })
	*t = topic{name: t.name, place: t.place, ids: t.ids, lost: t.lost}
	for _, m := range slices.CompactFunc(events, func(a, b *proto.Message) bool { return a.N == b.N }) {
		t.keep(m)
		s.touch(t, m.N)
	}
	s.touch(t, s.last.N) // for what it has lost
	if len(p.Losses) > 0 {
		t.lost = cmp.Or(t.lost, new(losses))
		t.lost.mergeFrom(p.Losses)
	}
	if len(p.IDs) > 0 {
		t.ids = cmp.Or(t.ids, &idSet{stamps: map[idHash]uint64{}})
		stamps := t.ids.stamps
		for id := range slices.Chunk(p.IDs, IDSize) {
			stamps[idHash(id)] = binary.BigEndian.Uint64(id[len(idHash{}):])
		}
		t.ids.order = slices.SortedFunc(maps.Keys(stamps), func(a, b idHash) int { return cmp.Compare(stamps[a], stamps[b]) })
	}
	t.trim(&s.limits, now)
}

// Remove lets go of partitions that another store has imported.
func (s *Store) Remove(chosen func(partition int) bool) {
	for _, t := range slices.Backward(s.all) { // forget moves the last into the hole
		if chosen(Partition(t.name)) {
			before := t.usage()
			*t = topic{name: t.name, place: t.place}
			s.settle(t, before)
		}
	}
	for i := range s.forgot {
		if chosen(i) {
			s.forgot[i] = losses{}
		}
	}
}

// Leased lists the current values of ephemeral keys.
func (s *Store) Leased() (leased []*proto.Message) {
	for _, t := range s.all {
		if t.leased == 0 {
			continue
		}
		for _, e := range t.state.entries {
			if e.m != nil && e.m.Holder != 0 {
				leased = append(leased, e.m)
			}
		}
	}
	return leased
}

// Names lists the topics that a wildcard matches.
func (s *Store) Names(pattern string) (names []string) {
	s.tree.topicsOf(pattern, true, func(t *topic) { names = append(names, t.name) })
	return names
}

func (t *topic) messages() []*proto.Message {
	all := make([]*proto.Message, 0, t.history.count+t.state.count)
	for _, e := range slices.Concat(t.history.entries, t.state.entries) {
		if e.m != nil {
			all = append(all, e.m)
		}
	}
	return all
}

func (l *losses) appendTo(b []byte) []byte {
	for _, lane := range l {
		for _, n := range []uint64{lane.history, lane.evicted, lane.lapsed} {
			b = binary.BigEndian.AppendUint64(b, n)
		}
	}
	return b
}

func (l *losses) mergeFrom(b []byte) {
	for i := range l {
		for _, n := range []*uint64{&l[i].history, &l[i].evicted, &l[i].lapsed} {
			*n, b = max(*n, binary.BigEndian.Uint64(b)), b[8:]
		}
	}
}
