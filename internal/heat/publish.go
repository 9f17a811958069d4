package heat

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// drift is the share by which a score must move to be news, since every score moves all the time.
	drift = 0.01
	// repeatEvery puts a list back in its topic's current state, should the topic's home have lost it.
	repeatEvery = 30 * time.Second
)

// Topic is where a board publishes a list, with the list's name as the key.
func Topic(board string, l List) string { return homeKey(board) + "." + l.String() }

func homeKey(board string) string { return "$boards." + proto.Escape(board) }

func (h *home) publishLists() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var last [lists]struct {
		entries []Entry
		at      time.Time
	}
	for {
		select {
		case <-h.life.Done():
			return
		case <-ticker.C:
		}
		for l := range lists {
			var entries []Entry
			err := h.with(func(b *Board, now time.Time) error {
				entries = b.Best(l, h.cfg.Rules.HeatTop, now)
				return nil
			})
			if err != nil || time.Since(last[l].at) < repeatEvery && slices.EqualFunc(entries, last[l].entries, alike) {
				continue
			}
			data, _ := json.Marshal(Page{Items: entries}) // scores are finite
			if h.cfg.Publish(h.life, Topic(h.name, l), l.String(), data) == nil {
				last[l].entries, last[l].at = entries, time.Now()
			}
		}
	}
}

func alike(a, b Entry) bool { return a.ID == b.ID && math.Abs(a.Score-b.Score) <= drift*b.Score }
