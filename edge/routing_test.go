//go:build unix

package edge

import (
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

// BenchmarkRouting sends 50,000 events a second, open-loop, each to one of 100,000
// users. It times each from when it was due until its frame leaves the queue.
func BenchmarkRouting(b *testing.B) {
	const sessions, rate, size = 100_000, 50_000, 128
	srv, homes := socketlessNode(b, sessions, time.Hour) // Nobody would answer a heartbeat.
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
