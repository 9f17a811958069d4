package inbox

import (
	"context"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/webhook"
	"github.com/buzz/buzz/proto"
)

const (
	// alarmRest gathers the messages that become overdue close together.
	alarmRest = 100 * time.Millisecond
	// alarmRetry follows a failure of the store, or a full queue of webhooks.
	alarmRetry = 5 * time.Second
)

// overdue is the data of a webhook.Unacknowledged.
type overdue struct {
	User     string    `json:"user"`
	Cursor   string    `json:"cursor"`
	Time     time.Time `json:"time"`
	ID       string    `json:"id,omitempty"`
	Key      string    `json:"key,omitempty"`
	Category string    `json:"category,omitempty"`
}

// unannounced is the index of the first waiting message that no webhook has told of.
func (l *log) unannounced(now uint64) int {
	i := l.above(max(l.highest, l.announced))
	for i < len(l.entries) && !l.live(&l.entries[i], now) {
		i++
	}
	return i
}

// setAlarm needs mu.
func (b *box) setAlarm() {
	if !b.cfg.Hooks.Wants(webhook.Unacknowledged) {
		return
	}
	if b.log == nil { // it was never needed, or the store has failed
		if b.stored {
			b.wakeIn(b.user, alarmRetry)
		}
		return
	}
	if i := b.log.unannounced(now()); i < len(b.log.entries) {
		due := proto.Stamp{N: b.log.entries[i].n}.Time().Add(b.cfg.Hooks.UnacknowledgedAfter())
		b.wakeIn(b.user, max(time.Until(due), alarmRest))
	} else if alarm := b.alarms[b.user]; alarm != nil {
		alarm.Stop()
		delete(b.alarms, b.user)
	}
}

// wakeIn needs mu. An alarm that is already set stands.
func (s *Service) wakeIn(user string, d time.Duration) {
	if s.alarms[user] == nil && s.life.Err() == nil {
		s.alarms[user] = time.AfterFunc(d, func() { s.ring(user) })
	}
}

func (s *Service) ring(user string) {
	s.mu.Lock()
	delete(s.alarms, user)
	s.mu.Unlock()
	retry := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.wakeIn(user, alarmRetry)
	}
	if !s.owns(user) {
		return // the new home's sweep sets its own
	}
	if s.enqueue(user, job{task: func(b *box) {
		if b.stored = true; !b.announce() {
			retry()
		}
	}}) != nil {
		retry()
	}
}

// announce sends a webhook for each overdue message, and reports whether it got to the end.
func (b *box) announce() (finished bool) {
	err := b.withLog(func(l *log) error {
		at, before := now(), l.announced
		finished = true
		for i := l.unannounced(at); i < len(l.entries); i = l.unannounced(at) {
			e := &l.entries[i]
			if at < e.n+micros(b.cfg.Hooks.UnacknowledgedAfter()) {
				break
			}
			stamp := proto.Stamp{N: e.n}
			data := overdue{b.user, proto.Cursor{stamp}.String(), stamp.Time().UTC(), e.id, e.key, e.category}
			if finished = b.cfg.Hooks.Offer(webhook.Unacknowledged, data); !finished {
				break
			}
			l.announced = e.seq
		}
		if l.announced == before {
			return nil
		}
		_, err := b.cfg.Store.Write(context.Background(), store.Inboxes, []store.Op{raiseRow(b.user, announcedRow, l.announced)}, store.Unsynced)
		return err
	})
	return finished && err == nil
}
