package edge

import (
	"bytes"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const crowdSize = wideFanOut + 500

// crowdedNode has one shard, whose lulls come only when the test says so.
type crowdedNode struct {
	*Server
	homes *cluster.Node
	lulls chan struct{}
	// writes counts those that hold want.
	writes atomic.Int64
	want   atomic.Pointer[[]byte]
}

func withCrowd(t *testing.T, test func(*testing.T, *crowdedNode)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		n := &crowdedNode{lulls: make(chan struct{})}
		n.Server, n.homes = socketlessNode(t, crowdSize, 25*time.Second)
		n.awaitLull = func() { <-n.lulls }
		defer close(n.lulls)
		n.count(nil)
		for i := range crowdSize {
			hello := codec.Append(nil, &proto.Hello{Version: proto.Version, Token: strconv.Itoa(i)})
			l := &socketless{hello: codec.Append(hello, &proto.Subscribe{Sub: 1, Pattern: "all"}), closed: make(chan struct{})}
			l.written = func(frames []byte) {
				if bytes.Contains(frames, *n.want.Load()) {
					n.writes.Add(1)
				}
			}
			t.Cleanup(l.Close)
			n.greet(visitor{link: l, deadline: time.Now().Add(time.Minute)})
			if i%100 == 0 {
				synctest.Wait()
			}
		}
		time.Sleep(time.Second)
		test(t, n)
	})
}

func (n *crowdedNode) count(want []byte) {
	n.want.Store(&want)
	n.writes.Store(0)
}

func (n *crowdedNode) publish(p proto.Publish) {
	n.homes.Publish(&topic.Publication{Publish: p}, func(topic.Receipt, error) {})
}

// drain gives lulls, gap apart, until each session has been written to. Only a
// slice of them may be between two lulls.
func (n *crowdedNode) drain(t *testing.T, gap time.Duration) {
	t.Helper()
	for before := int64(0); ; n.lulls <- struct{}{} {
		time.Sleep(gap)
		synctest.Wait()
		now := n.writes.Load()
		if now == before || now-before > urgentSlice {
			t.Fatalf("%d writes followed the first %d with no lull between", now-before, before)
		}
		if before = now; now == crowdSize {
			return
		}
	}
}

func TestAWideFanOutWaitsForLulls(t *testing.T) {
	for _, priority := range proto.ByUrgency {
		t.Run(priority.String(), func(t *testing.T) {
			withCrowd(t, func(t *testing.T, n *crowdedNode) {
				n.count([]byte("news"))
				n.publish(proto.Publish{Topic: "all", Priority: priority, Data: []byte("news")})
				n.drain(t, 0)
			})
		})
	}
}

func TestACrowdsHeartbeatsWaitForLulls(t *testing.T) {
	withCrowd(t, func(t *testing.T, n *crowdedNode) {
		n.count(codec.Append(nil, &proto.Ping{}))
		time.Sleep(25 * time.Second)
		n.drain(t, time.Millisecond)
	})
}

func TestAHighEventPassesACrowdThatWaits(t *testing.T) {
	withCrowd(t, func(t *testing.T, n *crowdedNode) {
		n.publish(proto.Publish{Topic: "all", Priority: proto.Normal, Data: []byte("news")})
		synctest.Wait()
		n.count([]byte("alert"))
		n.publish(proto.Publish{User: "2000", Priority: proto.High, Data: []byte("alert")})
		if synctest.Wait(); n.writes.Load() != 1 {
			t.Errorf("the alert was written %d times", n.writes.Load())
		}
	})
}

func TestAStreamOfHighEventsToACrowdWaitsForLulls(t *testing.T) {
	withCrowd(t, func(t *testing.T, n *crowdedNode) {
		n.publish(proto.Publish{Topic: "all", Priority: proto.Normal, Data: []byte("news")})
		synctest.Wait()
		n.count([]byte("alert"))
		for user := range crowdSize {
			n.publish(proto.Publish{User: strconv.Itoa(user), Priority: proto.High, Data: []byte("alert")})
			synctest.Wait()
		}
		n.drain(t, 0)
	})
}

func TestPacingEndsWithTheCrowd(t *testing.T) {
	withCrowd(t, func(t *testing.T, n *crowdedNode) {
		n.count([]byte("news"))
		n.publish(proto.Publish{Topic: "all", Priority: proto.Normal, Data: []byte("news")})
		n.drain(t, 0)
		n.count([]byte("alert"))
		for user := range 2 * urgentSlice {
			n.publish(proto.Publish{User: strconv.Itoa(user), Priority: proto.High, Data: []byte("alert")})
		}
		if synctest.Wait(); n.writes.Load() != 2*urgentSlice {
			t.Errorf("%d alerts were written without a lull", n.writes.Load())
		}
	})
}

func TestOnlyKeyedEventsGatherOnANodeThatLags(t *testing.T) {
	for key, atOnce := range map[string]bool{"": true, "k": false} {
		withCrowd(t, func(t *testing.T, n *crowdedNode) {
			n.count([]byte("news"))
			n.publish(proto.Publish{Topic: "all", Priority: proto.Normal, Data: []byte("news")})
			n.drain(t, 2*time.Millisecond)
			n.count([]byte("more"))
			for user := range 3 {
				n.publish(proto.Publish{User: strconv.Itoa(user), Key: key, Priority: proto.Normal, Data: []byte("more")})
				synctest.Wait()
			}
			if lag, writes := n.lag(), n.writes.Load(); lag < strainLag || (writes == 3) != atOnce {
				t.Errorf("with the key %q and a lag of %v, %d of 3 were written at once", key, lag, writes)
			}
		})
	}
}

func TestWaitingInACrowdIsNotAStall(t *testing.T) {
	withCrowd(t, func(t *testing.T, n *crowdedNode) {
		n.count([]byte("news"))
		n.publish(proto.Publish{Topic: "all", Priority: proto.Normal, Data: []byte("news")})
		time.Sleep(58 * time.Second) // A heartbeat fell due over StallTimeout ago.
		n.drain(t, 0)
	})
}

func TestACrowdIsToldWhyItIsClosed(t *testing.T) {
	withCrowd(t, func(t *testing.T, n *crowdedNode) {
		n.count([]byte(errShutdown().Message))
		go n.Close()
		time.Sleep(2 * closeGrace)
		if open := n.sessionCount(); open+n.writes.Load() != crowdSize {
			t.Errorf("%d sessions are open, and %d were told", open, n.writes.Load())
		}
		n.drain(t, 0)
	})
}

func TestLullsComeOnABusyProcess(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var waiters sync.WaitGroup
	var lulls atomic.Int64
	for range 4 {
		waiters.Go(func() {
			for range 5 {
				awaitLull()
				lulls.Add(1)
			}
		})
	}
	for deadline := time.Now().Add(time.Minute); lulls.Load() < 20; runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatalf("only %d lulls came", lulls.Load())
		}
	}
	waiters.Wait()
}
