package heat

import (
	"fmt"
	"time"
)

// A board is stored as a log of chunks. A chunk holds the new state of whatever changed
// since the one before, so loading judges nothing again, and any prefix of the log is a
// state that the board was in. testdata/ has a log that every later version must load.
const formatVersion = 1

// The kinds of record.
const (
	recordItem = iota + 1
	recordRemoval
	recordMark
	recordUnmark
	recordAccount
)

// journal is what has changed since the last chunk.
type journal struct {
	records writer
	// items are written when the chunk is cut, once each however often they changed.
	items []*item
	// itemBytes is roughly what they will take.
	itemBytes int
}

func (j *journal) size() int { return len(j.records) + j.itemBytes }

func (j *journal) change(it *item, tally int) {
	const perItem, perTally = 64, 10
	if it.unsaved == 0 {
		j.items = append(j.items, it)
		j.itemBytes += perItem + len(it.id) + len(it.name)
		it.unsaved = int32(len(it.tallies) + 1)
	}
	if more := int(it.unsaved) - 1 - tally; more > 0 {
		j.itemBytes += more * perTally
		it.unsaved = int32(tally + 1)
	}
}

func (j *journal) removal(id string) {
	j.records.numbers(recordRemoval)
	j.records.text(id)
}

func (j *journal) mark(key uint64, m mark) {
	j.records.numbers(recordMark, m.serial)
	j.records.slot(m.slot)
	j.records.hash(key)
	j.records.hash(uint64(m.other))
}

func (j *journal) unmark(key uint64) {
	j.records.numbers(recordUnmark)
	j.records.hash(key)
}

func (j *journal) account(id ID, a account) {
	j.records.numbers(recordAccount, uint64(a.first), uint64(a.last), uint64(a.n))
	j.records.hash(uint64(id))
}

func (w *writer) slot(s slot) {
	w.numbers(uint64(s.sample), uint64(s.round), uint64(s.kind)<<1|bit(s.fresh))
}

func (r *reader) slot() slot {
	sample, round, kind := r.number(), r.number(), r.number()
	return slot{int32(sample), uint16(round), uint8(kind >> 1), kind&1 != 0}
}

func (w *writer) item(it *item) {
	w.numbers(recordItem)
	w.text(it.id)
	w.text(it.name)
	w.numbers(it.serial, uint64(it.published), uint64(it.audience), uint64(it.touched), uint64(it.round), uint64(it.cleared))
	for _, n := range it.dropped {
		w.numbers(uint64(n))
	}
	if w.numbers(bit(it.review != nil)); it.review != nil {
		w.numbers(uint64(it.review.since))
		w.text(it.review.reason)
	}
	kept := int(it.unsaved - 1)
	w.numbers(uint64(kept), uint64(len(it.tallies)-kept))
	for _, t := range it.tallies[kept:] {
		w.slot(t.slot)
		w.numbers(uint64(t.n), uint64(t.standing))
	}
}

// Chunk returns the changes since the last call, or nil if there are none.
func (b *Board) Chunk() []byte {
	j := &b.journal
	if j.size() == 0 {
		return nil
	}
	w := make(writer, 0, j.size()+128)
	w.numbers(formatVersion, b.serial, uint64(b.seasoned), uint64(len(b.kinds)))
	for _, kind := range b.kinds {
		w.text(kind)
	}
	w = append(w, j.records...)
	for _, it := range j.items {
		if !it.removed {
			w.item(it)
		}
		it.unsaved = 0
	}
	if clear(j.items); len(w) > 4*saveAt {
		*j = journal{}
	}
	j.records, j.items, j.itemBytes = j.records[:0], j.items[:0], 0
	return w
}

// Load applies the next chunk of a log to a new board. Loaded must follow the last.
func (b *Board) Load(chunk []byte) error {
	r := &reader{rest: chunk}
	if version := r.number(); version != formatVersion {
		return fmt.Errorf("its format is version %d, and this buzz reads version %d", version, formatVersion)
	}
	serial := r.number()
	b.seasoned = int64(r.number())
	for range r.count() {
		b.kind(r.text())
	}
	for len(r.rest) > 0 {
		switch r.number() {
		case recordItem:
			b.loadItem(r)
		case recordRemoval:
			delete(b.items, r.text())
		case recordMark:
			m := mark{serial: r.number(), slot: r.slot()}
			key := r.hash()
			m.other = ID(r.hash())
			b.marks[key] = m
		case recordUnmark:
			delete(b.marks, r.hash())
		case recordAccount:
			a := account{uint32(r.number()), uint32(r.number()), uint8(r.number())}
			b.accounts[ID(r.hash())] = a
		default:
			r.fail()
		}
	}
	b.serial = serial
	return r.err
}

func (b *Board) loadItem(r *reader) {
	it := b.item(r.text())
	it.contentType = b.rules.contentType(r.text())
	it.serial, it.published, it.audience = r.number(), int64(r.number()), int64(r.number())
	it.touched, it.round, it.cleared = int64(r.number()), uint16(r.number()), int32(r.number())
	for i := range it.dropped {
		it.dropped[i] = uint32(r.number())
	}
	if it.review = nil; r.number() != 0 {
		it.review = &review{int64(r.number()), r.text()}
	}
	// Earlier tallies are missing only where a sweep has cut the log, and then the whole item follows.
	it.tallies = it.tallies[:min(r.number(), uint64(len(it.tallies)))]
	for range r.count() {
		t := tally{r.slot(), uint32(r.number()), standing(r.number())}
		if r.err != nil || int(t.kind) >= len(b.kinds) {
			r.fail()
			return
		}
		it.tallies = append(it.tallies, t)
	}
}

// Loaded works out all that is not stored, under the board's own rules.
func (b *Board) Loaded(now time.Time) {
	b.advance(now)
	b.itemBytes, b.orphans = 0, len(b.marks)
	for _, it := range b.items {
		b.orphans -= b.marksOf(it)
		for i := range it.tallies {
			if t := &it.tallies[i]; t.standing.counts() {
				it.points += b.worth(t)
			}
		}
		if len(it.tallies) > 0 {
			b.opened = min(b.opened, int64(it.tallies[0].sample+1)*samplePeriod)
		}
		if it.review != nil {
			b.queue[it] = struct{}{}
		}
		b.itemBytes += it.bytes()
		b.rank(it)
	}
}
