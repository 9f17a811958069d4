package edge

import (
	"cmp"
	"errors"
	"hash/maphash"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Handshakes in progress can all finish at once, and established sessions
	// then wait for them. This many keep a core busy at 100 ms a round trip.
	handshakesPerCore    = 128
	handshakeRatePerCore = 2000
	// handshakeBurst is a few milliseconds of work, and fits the library's accept queue.
	handshakeBurst = 4
	// answerBurst fits the library's queue of refusals.
	answerBurst = 3
	maxOwed     = 64
	// This many handshakes within a second are a crowd.
	crowd = 64
	// placeLease is the longest that a handshake holds its place. One that takes
	// longer has probably been abandoned, and must not keep others out.
	placeLease = time.Second
	// placePatience is how long the gate waits for a handshake to end before it
	// refuses those that it has no place for.
	placePatience = 100 * time.Millisecond
	// maxGatePause bounds what the node's lag adds to a handshake's wait.
	maxGatePause = 20 * time.Millisecond
)

var errGateFull = errors.New("too many handshakes")

// gate admits handshakes, which are dear, at a pace that leaves established
// sessions their CPU. It runs on the goroutine that takes new connections, so
// making one wait holds the crowd in the listener's bounded queue. That costs a
// client less than a refusal, after which it would start again without its ticket.
type gate struct {
	srv       *Server
	limit     int64
	limiter   *rate.Limiter
	collector collector

	inProgress atomic.Int64
	endedAt    atomic.Int64 // when a handshake last ended within its lease, or began alone
	owed       atomic.Int64 // turns that newcomers are to give up
	crowdAt    atomic.Int64 // when the count of those admitted last reached a multiple of crowd

	admitted, refused, validated, answers atomic.Uint64

	// asked were told to prove their address, unlike clients that bring proof
	// from an earlier visit. turned were refused: their other packets, still in
	// the queue, would start handshakes that nobody finishes.
	asked, turned addresses
}

// addresses is a lossy set of recent addresses.
type addresses struct {
	seed  maphash.Seed
	slots [1 << 14]struct{ hash, second atomic.Uint32 }
}

func (a *addresses) add(addr net.Addr, now time.Duration) {
	hash := maphash.String(a.seed, addr.String())
	slot := &a.slots[hash%uint64(len(a.slots))]
	slot.hash.Store(uint32(hash >> 32))
	slot.second.Store(uint32(now / time.Second))
}

// has reports whether addr was added within about the last age.
func (a *addresses) has(addr net.Addr, now, age time.Duration) bool {
	hash := maphash.String(a.seed, addr.String())
	slot := &a.slots[hash%uint64(len(a.slots))]
	return slot.hash.Load() == uint32(hash>>32) && slot.second.Load() >= uint32((now-age)/time.Second)
}

func newGate(srv *Server) *gate {
	cores := runtime.GOMAXPROCS(0)
	return &gate{
		srv: srv, asked: addresses{seed: maphash.MakeSeed()}, turned: addresses{seed: maphash.MakeSeed()},
		limit:   int64(cmp.Or(srv.config.MaxHandshakes, cores*handshakesPerCore)),
		limiter: rate.NewLimiter(rate.Limit(cmp.Or(srv.config.HandshakeRate, cores*handshakeRatePerCore)), cores*handshakeBurst),
	}
}

// mustValidate asks for proof of address once handshakes pile up, as those from
// forged addresses do. A client that would be refused afterwards is spared that.
func (g *gate) mustValidate(addr net.Addr) bool {
	switch now := g.srv.mono(); {
	case 2*g.inProgress.Load() < g.limit, g.turned.has(addr, now, time.Second):
		return false
	case !g.awaitPlace(g.places(false)):
		g.refuse(addr, now)
		return false
	default:
		g.asked.add(addr, now)
		g.validated.Add(1)
		g.letAnswer()
		return true
	}
}

// places is how many handshakes may be in progress. The last quarter is kept for returning clients.
func (g *gate) places(returning bool) int64 {
	if returning {
		return g.limit
	}
	return g.limit - g.limit/4
}

func (g *gate) refuse(addr net.Addr, now time.Duration) {
	g.refused.Add(1)
	g.turned.add(addr, now)
}

// letAnswer lets the library send its last few refusals and requests for proof.
// It drops those that it has no room for, and a client that hears nothing repeats itself.
func (g *gate) letAnswer() {
	if g.answers.Add(1)%answerBurst == 0 {
		runtime.Gosched()
	}
}

// enter waits for a handshake's turn. release, which may be called more than
// once, ends it.
func (g *gate) enter(addr net.Addr, proven bool) (release func(), err error) {
	now := g.srv.mono()
	if g.turned.has(addr, now, time.Second) {
		g.letAnswer()
		return nil, errGateFull
	}
	returning := proven && !g.asked.has(addr, now, g.srv.config.HelloTimeout)
	if busy := g.limiter.Tokens() < 1; busy && g.yield(returning) || !g.awaitPlace(g.places(returning)) {
		g.refuse(addr, now)
		g.letAnswer()
		return nil, errGateFull
	}
	if err := g.limiter.Wait(g.srv.ctx); err != nil {
		return nil, err
	}
	g.giveWay()
	if g.inProgress.Add(1) == 1 {
		g.endedAt.Store(int64(g.srv.mono()))
	}
	free := sync.OnceFunc(func() { g.inProgress.Add(-1) })
	lease := time.AfterFunc(placeLease, free)
	return func() {
		if lease.Stop() {
			g.endedAt.Store(int64(g.srv.mono()))
		}
		free()
	}, nil
}

// giveWay lets whatever is ready to run go first, after each few handshakes. How
// long that takes is the scheduler's lag, and handshakes keep their distance from it.
func (g *gate) giveWay() {
	admitted := g.admitted.Add(1)
	if admitted%handshakeBurst != 0 {
		return
	}
	start := g.srv.mono()
	runtime.Gosched()
	if lag := g.srv.mono() - start; lag > maxGatePause/2 {
		time.Sleep(min(lag/4, maxGatePause))
	}
	if admitted%crowd == 0 && start-time.Duration(g.crowdAt.Swap(int64(start))) < time.Second {
		g.collector.ahead()
	}
}

// yield reports whether a client must give up its turn. While there is a wait,
// one newcomer does for each returning client, which shortens theirs.
func (g *gate) yield(returning bool) bool {
	if returning {
		g.owed.Store(min(g.owed.Load()+1, maxOwed))
		return false
	}
	if g.owed.Load() <= 0 {
		return false
	}
	g.owed.Add(-1)
	return true
}

// awaitPlace waits for as long as handshakes keep ending. Leases that run out
// don't count: they free places too slowly for a crowd to wait for them.
func (g *gate) awaitPlace(limit int64) bool {
	for g.inProgress.Load() >= limit {
		if g.srv.mono() >= time.Duration(g.endedAt.Load())+placePatience {
			return false
		}
		time.Sleep(time.Millisecond)
	}
	return true
}
