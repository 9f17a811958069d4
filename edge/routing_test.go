//go:build unix

package edge

import (
	"context"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/buzz/buzz/cluster"
	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// socketless is a client that says hello, and then hands what it is sent to written.
type socketless struct {
	hello   []byte
	closed  chan struct{}
	closing sync.Once
	written func([]byte)
}

func (l *socketless) Read(p []byte) (int, error) {
	if len(l.hello) == 0 {
		<-l.closed
		return 0, io.EOF
	}
	n := copy(p, l.hello)
	l.hello = l.hello[n:]
	return n, nil
}

func (l *socketless) Write(p []byte) error     { l.written(p); return nil }
func (l *socketless) TryWrite(p []byte) bool   { l.written(p); return true }
func (*socketless) Path() path                 { return path{window: maxChunk} }
func (*socketless) Ponged(time.Duration)       {}
func (*socketless) Transport() transport       { return nativeQUIC }
func (*socketless) Early() bool                { return false }
func (*socketless) Handshake() bool            { return true }
func (*socketless) AwaitClose(context.Context) {}
func (l *socketless) Close()                   { l.closing.Do(func() { close(l.closed) }) }

// socketlessNode is a node on its defaults, but for heartbeats, which nobody would answer. A token is its user's name.
func socketlessNode(b *testing.B, sessions int) (*Server, *cluster.Node) {
	var defaults struct {
		Edge   Settings     `embed:""`
		Limits proto.Limits `embed:""`
		Topics topic.Limits `embed:""`
	}
	if err := kong.ApplyDefaults(&defaults); err != nil {
		b.Fatal(err)
	}
	defaults.Edge.Heartbeat = time.Hour
	log := slog.New(slog.DiscardHandler)
	homes := cluster.New(cluster.Config{Name: "a", Topics: defaults.Topics, Memory: 4 << 30, Log: log})
	srv, err := New(Config{
		Settings: defaults.Edge, Limits: defaults.Limits, QueueMemory: 2 << 30, MaxSessions: sessions, Homes: homes, Log: log,
		Verify:  func(_ context.Context, user string) (*proto.Grants, error) { return &proto.Grants{User: user}, nil },
		Current: func(*proto.Grants) error { return nil },
	})
	if err == nil {
		err = homes.Start(srv)
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(homes.Close)
	b.Cleanup(srv.Close)
	return srv, homes
}

// BenchmarkRouting sends 50,000 events a second, open-loop, each to one of 100,000
// users. It times each from when it was due until its frame leaves the queue.
func BenchmarkRouting(b *testing.B) {
	const sessions, rate, size = 100_000, 50_000, 128
	srv, homes := socketlessNode(b, sessions)
	var (
		start               time.Time
		welcomed, delivered atomic.Int64
		users               = make([]string, sessions)
		waits               = make([]time.Duration, b.N)
	)
	due := func(i int) time.Duration { return time.Duration(i) * time.Second / rate }
	for i := range users {
		users[i] = strconv.Itoa(i)
		next, first := i, true
		l := &socketless{hello: codec.Append(nil, &proto.Hello{Version: proto.Version, Token: users[i]}), closed: make(chan struct{})}
		l.written = func(frames []byte) {
			if first {
				first = false
				welcomed.Add(1)
			}
			for n := len(frames) / size; n > 0 && frames[0] == byte(proto.Normal); n, next = n-1, next+sessions {
				waits[next] = time.Since(start) - due(next)
				delivered.Add(1)
			}
		}
		b.Cleanup(l.Close)
		srv.greet(visitor{link: l, deadline: time.Now().Add(time.Minute)})
	}
	settle := func(count *atomic.Int64, want int) {
		for deadline := time.Now().Add(time.Minute); count.Load() < int64(want); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				b.Fatalf("%d of %d came", count.Load(), want)
			}
		}
	}
	settle(&welcomed, sessions)
	time.Sleep(time.Second) // for the last subscriptions

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b.ResetTimer()
	start = time.Now()
	cpu := cpuTime()
	for i := 0; i < b.N; time.Sleep(time.Millisecond) {
		for now := time.Since(start); i < b.N && due(i) <= now; i++ {
			homes.Publish(&topic.Publication{Publish: proto.Publish{User: users[i%sessions], Data: make([]byte, size)}}, func(topic.Receipt, error) {})
		}
	}
	settle(&delivered, b.N)
	b.StopTimer()
	b.ReportMetric(float64((cpuTime()-cpu).Microseconds())/float64(b.N), "cpu-µs/event")
	runtime.ReadMemStats(&after)
	slices.Sort(waits)
	b.ReportMetric(waits[b.N/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(waits[b.N*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(float64(after.NumGC-before.NumGC), "collections")
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
