package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	cacheVersion = 1
	saveDelay    = time.Second
	// maxUnclaimed bounds the places kept for subscriptions not made in this run.
	maxUnclaimed = 1000
)

// Cache keeps one client's credentials, TLS tickets and places between runs of
// an app. The bytes are secret, and belong to one user.
type Cache interface {
	// Load returns what was last saved, or nothing.
	Load() ([]byte, error)
	// Save replaces it, wholly or not at all. Calls never overlap.
	Save([]byte) error
}

// FileCache is a Cache in a file that only its owner can read.
func FileCache(path string) Cache { return fileCache(path) }

type fileCache string

func (path fileCache) Load() ([]byte, error) {
	data, err := os.ReadFile(string(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (path fileCache) Save(data []byte) error {
	dir, name := filepath.Dir(string(path)), filepath.Base(string(path))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, name+".*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), string(path))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// snapshot is what a Cache holds, as JSON.
type snapshot struct {
	Version     int
	Name        string
	Credentials proto.Credentials
	Tickets     map[string]ticket
	User        place
	Places      []place
}

// place is how far a subscription has got.
type place struct {
	Pattern string `json:",omitempty"`
	Cursor  proto.Cursor
	Owed    proto.Reason `json:",omitempty"`
	Marks   []savedMark  `json:",omitempty"`
}

// saver is a client's use of its Cache.
type saver struct {
	// Under Client.mu.
	unclaimed []place
	lost      bool // the cache was unreadable
	pending   *time.Timer
	taken     uint64 // snapshots so far

	mu      sync.Mutex
	written uint64
}

// restore loads the cache. One that can't be understood is as good as empty,
// but the places that it held are reported as lost.
func (c *Client) restore() error {
	if c.opts.Cache == nil {
		return nil
	}
	data, err := c.opts.Cache.Load()
	if err != nil {
		return fmt.Errorf("buzz: loading the cache: %w", err)
	}
	c.saver = new(saver)
	if len(data) == 0 {
		return nil
	}
	var saved snapshot
	if json.Unmarshal(data, &saved) != nil || saved.Version != cacheVersion {
		c.saver.lost, c.user.owed = true, proto.Reset
		return nil
	}
	c.name, c.auth.creds, c.saver.unclaimed = cmp.Or(saved.Name, c.name), saved.Credentials, saved.Places
	maps.Copy(c.tickets, saved.Tickets)
	c.user.resume(saved.User)
	return nil
}

// claim gives a new subscription the place that an earlier run saved for its
// pattern, unless it brings a cursor of its own.
func (c *Client) claim(sub *Subscription) {
	v := c.saver
	if v == nil {
		return
	}
	i := slices.IndexFunc(v.unclaimed, func(p place) bool { return p.Pattern == sub.pattern })
	switch {
	case sub.cursor != nil:
	case i >= 0:
		sub.resume(v.unclaimed[i])
	case v.lost:
		sub.owed = proto.Reset
	}
	if i >= 0 {
		v.unclaimed = slices.Delete(v.unclaimed, i, i+1)
	}
}

func (sub *Subscription) resume(p place) {
	sub.cursor, sub.owed = p.Cursor, p.Owed
	for _, m := range p.Marks {
		// A new run that asks for state needs every key again.
		if m.Key == "" || !sub.wantState {
			sub.marks.raise(sub.marks.of(m.Topic), m.Lane, proto.Slot{Owner: m.Owner, Key: m.Key}, m.N)
		}
	}
}

func (sub *Subscription) place() place {
	p := place{Pattern: sub.pattern, Cursor: sub.cursor, Owed: sub.owed}
	if !sub.forget {
		p.Marks = sub.marks.list()
	}
	return p
}

// saveSoon plans a save. Its snapshot is taken between handlers, so a crash
// repeats events and never loses one. Close and Suspend report a failing cache.
func (c *Client) saveSoon() {
	v := c.saver
	if v == nil || v.pending != nil || c.state.Status == Closed {
		return
	}
	v.pending = time.AfterFunc(saveDelay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.enqueue(func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.state.Status != Closed {
				write := c.snapshot()
				c.workers.Go(func() { _ = write() })
			}
		})
	})
}

// save saves now. It takes mu.
func (c *Client) save() error {
	if c.saver == nil {
		return nil
	}
	c.mu.Lock()
	write := c.snapshot()
	c.mu.Unlock()
	return write()
}

// snapshot copies the client's state, and returns a function that writes it
// unless a later one has been written.
func (c *Client) snapshot() func() error {
	v := c.saver
	stopTimer(v.pending)
	v.pending = nil
	v.taken++
	number := v.taken
	saved := snapshot{Version: cacheVersion, Name: c.name, Tickets: maps.Clone(c.tickets), User: c.user.place()}
	if c.auth.usable() {
		saved.Credentials = c.auth.creds
	}
	for _, sub := range c.subscriptions() {
		saved.Places = append(saved.Places, sub.place())
	}
	saved.Places = append(saved.Places, v.unclaimed[:min(len(v.unclaimed), maxUnclaimed)]...)
	return func() error {
		v.mu.Lock()
		defer v.mu.Unlock()
		if number < v.written {
			return nil
		}
		v.written = number
		data, err := json.Marshal(saved)
		if err == nil {
			err = c.opts.Cache.Save(data)
		}
		if err != nil {
			return fmt.Errorf("buzz: saving the cache: %w", err)
		}
		return nil
	}
}
