package cluster

import (
	"maps"
	"slices"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// watches counts this node's subscriptions by pattern.
type watches struct {
	exact [topic.Partitions]map[string]int
	wild  map[string]int
}

func (c *core) addWatch(pattern string)    { c.countWatch(pattern, 1) }
func (c *core) removeWatch(pattern string) { c.countWatch(pattern, -1) }

// countWatch tells the homes when a pattern gets its first subscription or loses its last.
func (c *core) countWatch(pattern string, delta int) {
	if c.solo {
		return
	}
	counts, partition, exact := &c.watches.wild, topic.Partition(pattern), proto.Exact(pattern)
	if exact {
		counts = &c.watches.exact[partition]
	}
	if *counts == nil {
		*counts = map[string]int{}
	}
	before := (*counts)[pattern]
	ended := before+delta == 0
	if (*counts)[pattern] += delta; ended {
		delete(*counts, pattern)
	} else if before > 0 {
		return
	}
	for p := range c.linked() {
		if !exact || p.greeted && p.Held.has(partition) {
			c.send(p, &interest{Pattern: pattern, Ended: ended})
		}
	}
}

// sendInterest tells a peer what is watched in partitions that it has begun to hold.
func (c *core) sendInterest(p *peer, gained partitions) {
	if gained == noPartitions {
		return
	}
	for partition := range gained.all() {
		for _, pattern := range slices.Sorted(maps.Keys(c.watches.exact[partition])) {
			c.send(p, &interest{Pattern: pattern})
		}
	}
	c.send(p, &synced{Version: p.Version, Partitions: gained})
}

// wanted is what a peer watches of the topics that live here. Until it has said
// that for a partition it gets all of its events, so a new home misses nobody.
type wanted struct {
	synced partitions
	exact  map[int]map[string]struct{}
	wild   topic.Index[struct{}]
}

func (w *wanted) wants(name string, partition int) bool {
	_, exact := w.exact[partition][name]
	return exact || !w.synced.has(partition) || len(w.wild.Match(nil, name)) > 0
}

func (w *wanted) forget(gone partitions) {
	w.synced = w.synced.without(gone)
	for partition := range gone.all() {
		delete(w.exact, partition)
	}
}

func (c *core) receiveInterest(p *peer, f *interest) {
	w, partition := &p.in.wanted, topic.Partition(f.Pattern)
	switch exact := proto.Exact(f.Pattern); {
	case !exact && f.Ended:
		w.wild.Delete(f.Pattern)
	case !exact:
		w.wild.Set(f.Pattern, struct{}{})
	case f.Ended:
		delete(w.exact[partition], f.Pattern)
	case c.self.Held.has(partition):
		if w.exact == nil {
			w.exact = map[int]map[string]struct{}{}
		}
		if w.exact[partition] == nil {
			w.exact[partition] = map[string]struct{}{}
		}
		w.exact[partition][f.Pattern] = struct{}{}
	}
}

func (c *core) receiveSynced(p *peer, f *synced) {
	for partition := range f.Partitions.within(c.self.Held).all() {
		if f.Version >= c.heldSince[partition] {
			p.in.synced.add(partition)
		}
	}
}
