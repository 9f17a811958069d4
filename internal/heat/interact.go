package heat

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

// ID stands for an account or a device. Boards keep no names of either.
type ID uint64

// UserID is the ID of an account.
func UserID(name []byte) ID { return hash(name, 0) }

// DeviceID is the ID of a device.
func DeviceID(name []byte) ID { return hash(name, 8) }

// hash is cryptographic, so that nobody can pick a name that has another's history.
func hash(name []byte, offset int) ID {
	sum := sha256.Sum256(name)
	return ID(binary.LittleEndian.Uint64(sum[offset:]))
}

// Interaction is one like, comment or the like.
type Interaction struct {
	Item, Kind string
	// If one of User and Device is 0, the other stands for it.
	User, Device ID
	// Time is in milliseconds since 1970. 0, or a time in the future, means now.
	Time int64
	// UserSince, if not 0, is when the app says that the account was made.
	UserSince int64
	Undo      bool
}

// Outcome is what became of an Interaction.
type Outcome uint8

// docs/trending.md says what each means.
const (
	Counted Outcome = iota
	Unlisted
	Held
	Duplicate
	RateLimited
	Undone
	NotFound
)

func (o Outcome) String() string {
	return [...]string{"counted", "unlisted", "held", "duplicate", "rate_limited", "undone", "not_found"}[o]
}

// A mark remembers an interaction, to refuse its repeats and to undo it. It is
// kept under its device, and a like's under its account as well.
type mark struct {
	slot
	serial uint64 // of the item
	other  ID     // the account under a device, and the device under an account
}

// The spaces of keys. A kind is added to byDevice, and a number to byPace.
const (
	byAccount = 0
	byDevice  = 1 << 8
	byPace    = 2 << 8
)

// key is stored. Multiplying by an odd number keeps each item and space apart.
func (it *item) key(space int, id ID) uint64 {
	return uint64(id) + (it.serial<<10|uint64(space))*0x9e3779b97f4a7c15
}

// Interact applies a batch in order, and appends each one's Outcome to out.
// After an error, nothing was applied.
func (b *Board) Interact(batch []Interaction, now time.Time, out []Outcome) ([]Outcome, error) {
	b.advance(now)
	for i := range batch {
		if _, ok := b.kind(batch[i].Kind); !ok {
			return nil, proto.Errorf(proto.CodeLimit, "the board has had %d kinds of interaction, and can take no new one", len(b.kinds))
		}
	}
	for _, in := range batch {
		if in.User == 0 {
			in.User = in.Device
		} else if in.Device == 0 {
			in.Device = in.User
		}
		if in.Time <= 0 || in.Time > b.now {
			in.Time = b.now
		}
		if kind, _ := b.kind(in.Kind); in.Undo {
			out = append(out, b.undo(&in, kind))
		} else {
			out = append(out, b.add(&in, kind))
		}
	}
	return out, nil
}

func (b *Board) add(in *Interaction, kind uint8) Outcome {
	it := b.item(in.Item)
	deviceKey, accountKey := it.key(byDevice+int(kind), in.Device), it.key(byAccount, in.User)
	if _, seen := b.marks[deviceKey]; seen {
		return b.discount(it, sameDevice, Duplicate)
	}
	if in.Kind == Like {
		if _, seen := b.marks[accountKey]; seen {
			return b.discount(it, sameAccount, Duplicate)
		}
	}
	if !b.pace.allow(it, in, b.rules.HeatRate) {
		return b.discount(it, tooFast, RateLimited)
	}

	history := b.accounts[in.User]
	s := slot{sample: sampleAt(in.Time), round: it.round, kind: kind, fresh: !history.established(in)}
	b.mark(deviceKey, mark{s, it.serial, in.User})
	if in.Kind == Like {
		b.mark(accountKey, mark{s, it.serial, in.Device})
	}
	i, found := it.find(s)
	if !found {
		it.tallies = slices.Insert(it.tallies, i, tally{slot: s})
		b.itemBytes += tallyCost
	}
	b.count(it, i, 1)
	b.opened = min(b.opened, in.Time)
	b.judge(it, in.Time, s)
	b.rank(it)
	if it.tallies[i].standing == held {
		return Held
	}
	b.remember(in, history, s.fresh)
	if it.published == 0 {
		return Unlisted
	}
	return Counted
}

func (b *Board) discount(it *item, reason int, o Outcome) Outcome {
	it.dropped[reason]++
	b.touch(it, len(it.tallies))
	return o
}

// count adds n, which may be negative, to the item's tally i.
func (b *Board) count(it *item, i, n int) {
	t := &it.tallies[i]
	t.n += uint32(n)
	if t.standing.counts() {
		it.points += millipoints(n) * b.weights[t.kind]
	}
	b.touch(it, i)
}

// undo takes back a like from any of the account's devices, and any other kind from the device that made it.
func (b *Board) undo(in *Interaction, kind uint8) Outcome {
	it := b.items[in.Item]
	if it == nil {
		return NotFound
	}
	accountKey := it.key(byAccount, in.User)
	if in.Kind == Like {
		in.Device = b.marks[accountKey].other
	}
	deviceKey := it.key(byDevice+int(kind), in.Device)
	m, seen := b.marks[deviceKey]
	i, found := it.find(m.slot)
	if !seen || !found || m.other != in.User {
		return NotFound
	}
	b.unmark(deviceKey)
	if in.Kind == Like {
		b.unmark(accountKey)
	}
	b.count(it, i, -1)
	it.burst.takeBack(m.slot, b.weights[kind])
	b.rank(it)
	return b.discount(it, undone, Undone)
}

func (b *Board) mark(key uint64, m mark) {
	b.marks[key] = m
	b.journal.mark(key, m)
}

func (b *Board) unmark(key uint64) {
	delete(b.marks, key)
	b.journal.unmark(key)
}

// pace holds the times of each account's latest interactions with each item, for one to two minutes.
type pace struct {
	current, previous map[uint64]int64
	turned            int64
}

func (p *pace) len() int { return len(p.current) + len(p.previous) }

func (p *pace) advance(now int64) {
	if since := now - p.turned; since >= minute {
		if since >= 2*minute {
			p.current = nil
		}
		p.previous, p.current, p.turned = p.current, map[uint64]int64{}, now-since%minute
	}
}

// allow takes one of the account's turns that was not used within a minute of in.
func (p *pace) allow(it *item, in *Interaction, turns int) bool {
	for turn := range turns {
		key := it.key(byPace+turn, in.User)
		used, ok := p.current[key]
		if !ok {
			used, ok = p.previous[key]
		}
		if !ok || max(in.Time-used, used-in.Time) >= minute {
			p.current[key] = in.Time
			return true
		}
	}
	return turns == 0
}
