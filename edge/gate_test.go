package edge

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestGate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &Server{ctx: t.Context(), born: time.Now().Add(-time.Hour)}
		srv.config.MaxHandshakes, srv.config.HelloTimeout = 4, 10*time.Second
		g := newGate(srv)
		addr := func(port int) net.Addr { return &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }
		want := func(admitted bool, port int, proven bool, what string) func() {
			t.Helper()
			release, err := g.enter(addr(port), proven)
			if (err == nil) != admitted {
				t.Fatalf("%s: got %v", what, err)
			}
			return release
		}
		release := want(true, 1, false, "the first")
		want(true, 2, false, "the second")
		if !g.mustValidate(addr(5)) {
			t.Fatal("no proof was asked for")
		}
		want(true, 3, false, "the third")
		time.AfterFunc(placePatience/2, release)
		release = want(true, 4, false, "one that waits for a place")

		if g.mustValidate(addr(8)) {
			t.Fatal("proof was asked of a client for whom there is no place")
		}
		want(false, 5, true, "a newcomer with the proof that it was asked for")
		want(true, 6, true, "a returning client")()
		release()
		want(false, 5, true, "another packet of a refused client")
		want(false, 8, false, "a client that was spared the proof")
		want(true, 7, false, "the next newcomer")

		time.Sleep(placeLease + time.Millisecond)
		if n := g.inProgress.Load(); n != 0 {
			t.Errorf("%d abandoned handshakes still hold places", n)
		}
	})
}

func TestACrowdDoesNotWaitForLeasesToRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &Server{ctx: t.Context(), born: time.Now().Add(-time.Hour)}
		srv.config.MaxHandshakes = 40
		g, waited := newGate(srv), time.Duration(0)
		for port := range 300 { // nobody finishes
			began := time.Now()
			_, _ = g.enter(&net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}, false)
			waited += time.Since(began)
			time.Sleep(20 * time.Millisecond)
		}
		if waited > placePatience || g.refused.Load() == 0 || g.admitted.Load() < 150 {
			t.Errorf("they waited for %v; %d were refused and %d admitted", waited, g.refused.Load(), g.admitted.Load())
		}
	})
}
