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
	handshakesPerCore    = 1024
	handshakeRatePerCore = 2000
	// handshakeBurst is a few milliseconds of work, and fits the library's accept queue.
	handshakeBurst = 8
	// Newcomers give way for this long after a returning client had to wait.
	yieldTime = 20 * time.Millisecond
	// maxGatePause bounds what the node's lag adds to a handshake's wait.
	maxGatePause = 20 * time.Millisecond
)

var errGateFull = errors.New("too many handshakes")

// gate admits handshakes, which are dear, at a pace that leaves established
// sessions their CPU. It runs on the goroutine that takes new connections, so
// making one wait holds the crowd in the listener's bounded queue. That costs a
// client less than a refusal, after which it would start again without its ticket.
type gate struct {
	srv     *Server
	limit   int64
	limiter *rate.Limiter

	inProgress atomic.Int64
	// returningAt is when a returning client last had to wait.
	returningAt        atomic.Int64
	refused, validated atomic.Uint64

	// asked remembers, by hash, addresses that we asked to prove themselves, to
	// tell them from clients that bring proof from an earlier visit.
	seed  maphash.Seed
	asked [1 << 12]atomic.Uint64
}

func newGate(srv *Server) *gate {
	cores := runtime.GOMAXPROCS(0)
	return &gate{
		srv: srv, seed: maphash.MakeSeed(),
		limit:   int64(cmp.Or(srv.config.MaxHandshakes, cores*handshakesPerCore)),
		limiter: rate.NewLimiter(rate.Limit(cmp.Or(srv.config.HandshakeRate, cores*handshakeRatePerCore)), cores*handshakeBurst),
	}
}

func (g *gate) slot(addr net.Addr) (*atomic.Uint64, uint64) {
	hash := maphash.String(g.seed, addr.String())
	return &g.asked[hash%uint64(len(g.asked))], hash
}

// mustValidate asks for proof of address once handshakes pile up, as those from
// forged addresses do.
func (g *gate) mustValidate(addr net.Addr) bool {
	if 2*g.inProgress.Load() < g.limit {
		return false
	}
	slot, hash := g.slot(addr)
	slot.Store(hash)
	g.validated.Add(1)
	return true
}

func (g *gate) wasValidated(addr net.Addr) bool {
	slot, hash := g.slot(addr)
	return slot.CompareAndSwap(hash, 0)
}

// enter waits for a handshake's turn. release, which may be called more than
// once, ends it. The last quarter of the places is kept for returning clients.
func (g *gate) enter(returning bool) (release func(), err error) {
	now, limit := g.srv.mono(), g.limit
	busy := g.limiter.Tokens() < 1
	if !returning {
		limit -= limit / 4
	} else if busy {
		g.returningAt.Store(int64(now))
	}
	if g.inProgress.Load() >= limit || !returning && busy && now < time.Duration(g.returningAt.Load())+yieldTime {
		g.refused.Add(1)
		return nil, errGateFull
	}
	if err := g.limiter.Wait(g.srv.ctx); err != nil {
		return nil, err
	}
	// Let whatever is ready to run go first. How long that takes is the
	// scheduler's lag, and while there is any, handshakes keep their distance.
	start := g.srv.mono()
	runtime.Gosched()
	if lag := g.srv.mono() - start; lag > 2*time.Millisecond {
		time.Sleep(min(lag/2, maxGatePause))
	}
	g.inProgress.Add(1)
	return sync.OnceFunc(func() { g.inProgress.Add(-1) }), nil
}
