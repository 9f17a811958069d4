package heat

import (
	"context"
	"crypto/rand"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/proto"
)

const (
	// tick is how often a board is saved and its lists published.
	tick = time.Second
	// checkEvery is how soon an idle board finds out that another node has loaded it.
	checkEvery = 10 * time.Second
	// releaseWait is how long a new home waits for the old one to save.
	releaseWait = 3 * time.Second
	// saveAt is how many bytes of changes are saved without waiting for the tick. Small saves hold up no push.
	saveAt = 64 << 10
	// maxUnsaved is how many bytes of changes may wait for the store.
	maxUnsaved = 32 << 20
	// A log is rewritten when it outgrows both minLog and the board.
	minLog     = 4 << 20
	sweepEvery = time.Hour
)

// home is a board on the node that owns it.
type home struct {
	*Service
	name string

	life    context.Context // ends when the board should be saved and let go
	stop    context.CancelFunc
	loaded  chan struct{}
	loadErr error         // set before loaded is closed
	gone    chan struct{} // closed once it is saved and off the Service

	lasting atomic.Int64
	shed    atomic.Bool
	full    chan struct{} // signalled at saveAt

	// saving is taken before mu, and keeps chunks in order.
	saving sync.Mutex
	log    chunkLog

	mu      sync.Mutex
	board   *Board // nil unless it is serving
	saveErr error  // of the last save
	counted int64  // its part of Service.bytes
}

func (s *Service) newHome(name string) *home {
	h := &home{Service: s, name: name, loaded: make(chan struct{}), gone: make(chan struct{}), full: make(chan struct{}, 1)}
	h.log = chunkLog{store: s.cfg.Store, board: name, writer: []byte(rand.Text())}
	h.life, h.stop = context.WithCancel(s.life)
	return h
}

// with runs f on the board, unless it has been let go.
func (h *home) with(f func(b *Board, now time.Time) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.board == nil {
		return errMoving
	}
	err := f(h.board, time.Now())
	h.account(h.board.Bytes())
	if h.board.journal.size() >= saveAt && len(h.full) == 0 {
		h.full <- struct{}{}
	}
	return err
}

// account records the board's memory. The caller holds mu.
func (h *home) account(lasting, passing int64) {
	h.lasting.Store(lasting)
	h.bytes.Add(lasting + passing - h.counted)
	h.counted = lasting + passing
}

// grow is with for a change that takes room. It refuses while changes can't be saved.
func (h *home) grow(f func(b *Board, now time.Time) error) error {
	return h.with(func(b *Board, now time.Time) error {
		switch {
		case h.saveErr != nil:
			return proto.Errorf(proto.CodeUnavailable, "the board can't be saved: %s", proto.AsError(h.saveErr).Message).After(tick)
		case b.journal.size() > maxUnsaved:
			return proto.Errorf(proto.CodeOverloaded, "the board is changing faster than the store takes it").After(tick)
		case h.bytes.Load() > h.cfg.Memory:
			return proto.Errorf(proto.CodeOverloaded, "boards fill --heat-memory, which is %d bytes", h.cfg.Memory).After(tick)
		}
		return f(b, now)
	})
}

func (h *home) run() {
	defer close(h.gone)
	defer h.forget(h)
	defer h.stop()
	b, err := h.load()
	h.mu.Lock()
	h.board, h.loadErr = b, err
	h.mu.Unlock()
	close(h.loaded)
	if err != nil {
		return
	}
	var publishing sync.WaitGroup
	publishing.Go(h.publishLists)
	err = h.keep(b)
	h.stop()
	publishing.Wait()

	h.mu.Lock()
	h.board = nil
	h.account(0, 0)
	h.mu.Unlock()
	if err == nil {
		err = h.save(context.Background(), b)
	}
	if err != nil && !errors.Is(err, errErased) {
		h.cfg.Log.Warn("a board's latest changes may not be saved", "board", h.name, "error", err)
	}
}

func (h *home) load() (*Board, error) {
	ctx, cancel := context.WithTimeout(h.life, releaseWait)
	defer cancel()
	// A node that does not answer is fenced by open.
	_ = h.cfg.Homes.Broadcast(ctx, CallName, encodeRequest(opRelease, request{Board: h.name, Writer: string(h.log.writer)}))

	b := NewBoard(h.cfg.Rules)
	err := h.log.open(h.life, b.Load)
	if _, known := errors.AsType[*proto.Error](err); err != nil && !known {
		h.cfg.Log.Error("a board can't be loaded", "board", h.name, "error", err)
		err = proto.Errorf(proto.CodeInternal, "the stored board can't be loaded: %v", err)
	}
	if h.life.Err() != nil {
		err = errMoving
	}
	if err != nil {
		return nil, err
	}
	b.Loaded(time.Now())
	return b, nil
}

var errErased = errors.New("the board was empty")

// keep saves and sweeps until the home is stopped. After an error, it must not be saved again.
func (h *home) keep(b *Board) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	swept, checked := time.Now(), time.Now()
	for {
		select {
		case <-h.life.Done():
			return nil
		case <-ticker.C:
		case <-h.full:
		}
		// A write that is under way is finished, so that it can't land after a later one.
		ctx := context.WithoutCancel(h.life)
		err := h.save(ctx, b)
		if err == nil && time.Since(checked) >= checkEvery {
			checked = time.Now()
			err = h.log.write(ctx, h.log.stillOurs())
		}
		_, logBytes := h.logEnd()
		if err == nil && (h.shed.Load() || logBytes > max(minLog, h.lasting.Load()) || time.Since(swept) >= min(sweepEvery, h.cfg.Rules.HeatIdle)) {
			swept = time.Now()
			err = h.sweep(ctx, b)
		}
		if errors.Is(err, errFenced) || errors.Is(err, errErased) {
			return err
		}
	}
}

func (h *home) logEnd() (row uint64, bytes int64) {
	h.saving.Lock()
	defer h.saving.Unlock()
	return h.log.next, h.log.bytes
}

// save writes all changes so far, and then announces the items that they put under review.
func (h *home) save(ctx context.Context, b *Board) error {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.mu.Lock()
	chunk, flagged := b.Chunk(), b.Flagged()
	h.mu.Unlock()
	h.log.add(chunk)
	err := h.log.flush(ctx)
	h.mu.Lock()
	h.saveErr = err
	h.mu.Unlock()
	for _, r := range flagged {
		h.cfg.Announce(Announcement{h.name, r})
	}
	return err
}

// sweep rewrites the log while the board goes on serving.
func (h *home) sweep(ctx context.Context, b *Board) error {
	defer h.shed.Store(false)
	start, before := h.logEnd()
	var err error
	h.mu.Lock()
	for range b.Sweep(time.Now(), h.shed.Load()) {
		full := b.journal.size() >= 2*saveAt
		h.mu.Unlock()
		runtime.Gosched() // on one core, pushes must not wait for a time slice to end
		if err = h.life.Err(); err == nil && full {
			err = h.save(ctx, b)
		}
		if h.mu.Lock(); err != nil {
			break
		}
	}
	h.account(b.Bytes())
	empty := err == nil && len(b.items) == 0 && len(b.accounts) == 0
	if empty {
		h.board = nil
	}
	h.mu.Unlock()

	if err == nil {
		err = h.save(ctx, b)
	}
	h.saving.Lock()
	defer h.saving.Unlock()
	if empty {
		// If this fails, the board is loaded again and found empty again.
		if err == nil {
			_ = h.log.erase(ctx)
		}
		return errErased
	}
	if err == nil {
		if err = h.log.trim(ctx, start); err == nil {
			h.log.bytes -= before
		}
	}
	return err
}
