package inbox

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

const (
	// A session's page ends once it has this many bytes or messages.
	pageBytes   = 64 << 10
	pageLetters = 500
	// listBytes is the same for the HTTP API.
	listBytes = 1 << 20
	// maxDevices bounds a user's devices. The one furthest behind makes way.
	maxDevices = 64
)

// query is a request with what the server adds to it.
type query struct {
	proto.InboxRequest
	Device string
	// Register has the inbox keep messages for Device from now on.
	Register       bool
	Letters, Bytes int
}

// Request answers a session's proto.InboxMethod, with lane frames.
func (s *Service) Request(ctx context.Context, from *proto.Grants, data []byte) ([]byte, error) {
	if s.cfg.Store == nil {
		return nil, proto.Errorf(proto.CodeNotFound, "%s", proto.AsError(errNoStore()).Message)
	}
	q := query{Device: from.Device, Register: true, Letters: pageLetters, Bytes: pageBytes}
	if json.Unmarshal(data, &q.InboxRequest) != nil || max(q.Ack, q.After, q.Known) > proto.MaxInt {
		return nil, proto.Errorf(proto.CodeInvalid, "the data is not an inbox request")
	}
	letters, err := s.ask(ctx, from.User, q)
	return encode(letters), err
}

// List reads up to limit messages that a device has not acknowledged, from the
// position after. The last Letter ends the page.
func (s *Service) List(ctx context.Context, user, device string, after uint64, limit int) ([]proto.Letter, error) {
	request := proto.InboxRequest{Read: true, Start: true, After: after}
	return s.ask(ctx, user, query{InboxRequest: request, Device: device, Letters: limit, Bytes: listBytes})
}

// Ack acknowledges a user's messages up to the position n, for a device.
func (s *Service) Ack(ctx context.Context, user, device string, n uint64) error {
	_, err := s.ask(ctx, user, query{InboxRequest: proto.InboxRequest{Ack: n}, Device: device, Register: true})
	return err
}

func (s *Service) ask(ctx context.Context, user string, q query) ([]proto.Letter, error) {
	switch {
	case s.cfg.Store == nil:
		return nil, errNoStore()
	case s.owns(user):
		return s.answer(ctx, user, q)
	}
	return callHome[[]proto.Letter](ctx, s, queryCall, user, q)
}

func (s *Service) answer(ctx context.Context, user string, q query) ([]proto.Letter, error) {
	var letters []proto.Letter
	err := s.do(ctx, user, func(b *box) error {
		// Only the store knows what another node wrote before the session began.
		if b.log != nil && b.cfg.Shared && (q.Start || max(q.Ack, q.Known) > b.log.last.n) {
			b.log = nil
		}
		return b.withLog(func(l *log) (err error) {
			if err = b.acknowledge(l, q); err == nil && q.Read {
				letters, err = b.read(l, q)
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return letters, nil
}

func (b *box) acknowledge(l *log, q query) error {
	var ops []store.Op
	seq := max(l.seqAt(q.Ack), l.acked(q.Device))
	if was, known := l.devices[q.Device]; q.Device != "" && q.Register && (!known || seq > was) {
		if !known && len(l.devices) >= maxDevices {
			names := slices.Sorted(maps.Keys(l.devices))
			last := slices.MinFunc(names, func(a, b string) int { return int(l.devices[a] - l.devices[b]) })
			delete(l.devices, last)
			ops = append(ops, store.Delete(store.Key{Part: b.user, Sort: deviceRow + last}))
		}
		l.setDevice(q.Device, seq)
		ops = append(ops, raiseRow(b.user, deviceRow+q.Device, seq))
	}
	if seq > l.highest {
		l.raise(seq, now())
		ops = append(ops, raiseRow(b.user, highestRow, seq))
	}
	_, err := b.cfg.Store.Write(context.Background(), store.Inboxes, ops, store.Synced)
	return err
}

func (b *box) read(l *log, q query) ([]proto.Letter, error) {
	letters, entries := l.page(q, now())
	var keys []store.Key
	for i, e := range entries {
		if i == 0 || e.row != entries[i-1].row {
			keys = append(keys, store.Key{Part: b.user, Sort: messagesSort(e.row)})
		}
	}
	rows, err := b.cfg.Store.Get(context.Background(), store.Inboxes, keys, store.Latest)
	if err != nil {
		return nil, err
	}
	for i := range letters {
		if letters[i].Flags&proto.HasMessage == 0 {
			continue
		}
		e := entries[0]
		switch {
		case rows[0] == nil:
			return nil, errOutdated
		case e.offset+e.size > len(rows[0].Body):
			return nil, errDamaged()
		}
		letters[i].Data = rows[0].Body[e.offset:][:e.size]
		if entries = entries[1:]; len(entries) > 0 && entries[0].row != e.row {
			rows = rows[1:]
		}
	}
	return letters, nil
}

// page makes the Letters that answer q, without their data, and lists the entries of those that have some.
func (l *log) page(q query, now uint64) (letters []proto.Letter, entries []*entry) {
	from, at := l.seqAt(q.After), q.After
	if acked := l.acked(q.Device); q.Start || from < l.floor.seq {
		from = max(from, acked)
	}
	if f := l.floor; from < f.lost {
		gap := proto.Letter{N: f.n, After: at, Gap: f.reason}
		if from >= f.vague {
			gap.Count = f.lost - from
		}
		letters, at = append(letters, gap), f.n
	}
	i := l.above(from)
	for bytes := 0; i < len(l.entries) && len(entries) < q.Letters && bytes < q.Bytes; i++ {
		switch e, last := &l.entries[i], len(letters)-1; {
		case e.replaced:
			continue
		case l.live(e, now):
			letters, entries = append(letters, e.letter(at, nil)), append(entries, e)
			bytes += letterCost + e.size + len(e.id) + len(e.key) + len(e.category)
		case last >= 0 && letters[last].Gap == proto.Expired && letters[last].Count > 0:
			letters[last].N = e.n
			letters[last].Count++
		default:
			letters = append(letters, proto.Letter{N: e.n, After: at, Gap: proto.Expired, Count: 1})
		}
		at = l.entries[i].n
	}
	end := proto.Letter{N: max(at, l.last.n), After: at, Flags: proto.EndsPage}
	if i < len(l.entries) {
		end.N, end.Flags = at, proto.EndsPage|proto.MoreWaits
	}
	return append(letters, end), entries
}
