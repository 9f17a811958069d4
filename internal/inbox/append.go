package inbox

import (
	"context"
	"slices"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// A row of messages is inserted under the next seq, so a node whose log is out
// of date finds that key taken. That holds only until the row there is removed,
// so rows stay for keepFor, and a log is trusted for much less.
const (
	trustFor = 30 * time.Second
	keepFor  = 5 * time.Minute
)

// outcome answers one send.
type outcome struct {
	Receipt topic.Receipt
	Err     *proto.Error
}

func (o outcome) answer(to *send) {
	if o.Err != nil {
		to.done(topic.Receipt{}, o.Err)
	} else {
		to.done(o.Receipt, nil)
	}
}

// accept answers sends at the user's home.
func (b *box) accept(sends []*send) {
	if sends = b.sift(sends); len(sends) == 0 {
		return
	}
	var (
		outcomes []outcome
		letters  []proto.Letter
	)
	giveBack := b.writing.take(sends)
	err := b.withLog(func(l *log) (err error) {
		outcomes, letters, err = b.store(l, sends)
		return err
	})
	if giveBack(); err != nil {
		fail(sends, err)
		return
	}
	answer := func(pushed topic.Receipt, err error) {
		for i, o := range outcomes {
			o.Receipt.Online = err == nil && pushed.Status == proto.Online && o.Receipt.Status == proto.Stored
			o.answer(sends[i])
		}
	}
	// A duplicate is announced too, in case its first try ended before the push.
	if slices.ContainsFunc(outcomes, func(o outcome) bool { return o.Err == nil }) {
		b.publish(b.push(letters), answer)
	} else {
		answer(topic.Receipt{}, nil)
	}
}

func fail(sends []*send, err error) {
	for _, m := range sends {
		m.done(topic.Receipt{}, err)
	}
}

// sift deals with the sends that are muted or not durable, and returns the rest.
func (b *box) sift(sends []*send) []*send {
	var (
		muted []string
		err   error
	)
	if slices.ContainsFunc(sends, func(m *send) bool { return m.Category != "" }) {
		muted, err = b.cachedMutes()
	}
	return slices.DeleteFunc(sends, func(m *send) bool {
		_, isMuted := slices.BinarySearch(muted, m.Category)
		switch {
		case err != nil && m.Category != "":
			m.done(topic.Receipt{}, err)
		case isMuted:
			m.done(topic.Receipt{Status: proto.Muted}, nil)
		case m.Flags&proto.Durable == 0:
			b.publish(m.Publish, m.done)
		default:
			return false
		}
		return true
	})
}

// store writes the sends that are new, and that there is room for, as one row.
func (b *box) store(l *log, sends []*send) (outcomes []outcome, letters []proto.Letter, err error) {
	at, first := now(), l.last.seq+1
	row := store.Row{Key: store.Key{Part: b.user, Sort: messagesSort(first)}}
	outcomes = make([]outcome, len(sends))
	for i, m := range sends {
		after := l.last.n
		if n, seen := l.ids[m.ID]; seen && at < n+micros(b.cfg.DedupeWindow) {
			outcomes[i].Receipt = topic.Receipt{Status: proto.Duplicate, Stamp: proto.Stamp{N: n}}
		} else if err := l.add(&m.Publish, first, len(row.Body), at); err != nil {
			outcomes[i].Err = proto.AsError(err)
		} else {
			outcomes[i].Receipt = topic.Receipt{Status: proto.Stored, Stamp: proto.Stamp{N: l.last.n}}
			letters = append(letters, l.entries[len(l.entries)-1].letter(after, m.Data))
			row.Body = append(row.Body, m.Data...)
		}
	}
	if len(letters) == 0 {
		return outcomes, nil, nil
	}
	row.Value = appendEntries(nil, l.entries[len(l.entries)-len(letters):])
	b.stored = true
	began := time.Now()
	refused, err := b.cfg.Store.Write(context.Background(), store.Inboxes, []store.Op{store.Insert(row)}, store.Synced)
	switch {
	case err != nil:
		return nil, nil, err
	case len(refused) > 0:
		return nil, nil, errOutdated
	case b.cfg.Shared && time.Since(l.confirmed) > keepFor/2:
		return nil, nil, errCancelled()
	}
	l.confirmed = began
	return outcomes, letters, nil
}

// push makes the event that tells the user's sessions. It has a key, so a slow
// session gets only the newest, sees that it has missed some, and reads them.
// It goes to a user who seems to be offline too, who may be just connecting.
func (b *box) push(letters []proto.Letter) proto.Publish {
	p := proto.Publish{User: b.user, Key: proto.InboxKey, Priority: proto.Normal}
	for _, urgent := range proto.ByUrgency {
		if slices.ContainsFunc(letters, func(l proto.Letter) bool { return l.Priority == urgent }) {
			p.Priority = urgent
			break
		}
	}
	if len(letters) == 0 || len(letters[0].Data) > batchBytes || len(b.cfg.Homes.Locate(b.user)) == 0 {
		letters = []proto.Letter{{N: b.log.last.n, After: b.log.last.n}}
	}
	p.Data = encode(letters)
	return p
}

func encode(letters []proto.Letter) (frames []byte) {
	for i := range letters {
		frames = codec.Append(frames, &letters[i])
	}
	return frames
}
