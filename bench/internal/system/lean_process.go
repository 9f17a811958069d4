package system

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"time"
)

const (
	leanVariable = "BENCH_LEAN"
	// collectEvery is in dials. A collection at any other time would be taken for the server's.
	collectEvery = 500
	// reportEvery delays no measurement, since a report carries its time.
	reportEvery = 5 * time.Millisecond
)

// leanEnv's limit is a last resort, which keeps 100,000 clients within 11 GiB.
var leanEnv = []string{leanVariable + "=1", "GOMAXPROCS=1", "GOGC=off", "GOMEMLIMIT=280MiB"}

// leanOrder starts or ends a connection.
type leanOrder struct {
	Conn   int
	HangUp bool
	Server *net.UDPAddr
	Token  string
	Topics []string
}

type leanKind uint8

const (
	leanDialled leanKind = iota
	leanFailed
	leanEvent
	leanGap
	leanDropped
)

// leanReport's Data is a payload or an error's text.
type leanReport struct {
	Conn int
	Kind leanKind
	Data []byte
	At   time.Duration
}

// IsLeanProcess reports whether this process should call ServeLean.
func IsLeanProcess() bool { return os.Getenv(leanVariable) != "" }

// ServeLean runs lean clients on its parent's orders, until those end.
func ServeLean() error {
	out, done := &leanReporter{waiting: make(chan struct{}, 1)}, make(chan error)
	// Not on this goroutine: it is locked to the main thread.
	go func() { done <- out.write(gob.NewEncoder(os.Stdout)) }()
	go func() { done <- obey(gob.NewDecoder(os.Stdin), out) }()
	if err := <-done; !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func obey(orders *gob.Decoder, out *leanReporter) error {
	hangUps := map[int]context.CancelFunc{}
	for {
		var order leanOrder
		if err := orders.Decode(&order); err != nil {
			return err
		}
		if order.HangUp {
			hangUps[order.Conn]()
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		if hangUps[order.Conn] = cancel; len(hangUps)%collectEvery == 0 {
			runtime.GC()
		}
		go runLean(ctx, order, out)
	}
}

func runLean(ctx context.Context, order leanOrder, out *leanReporter) {
	report := func(kind leanKind, data []byte, at time.Duration) { out.add(leanReport{order.Conn, kind, data, at}) }
	conn, err := dialLean(ctx, order.Server, order.Token, Subscriber{
		Topics:  order.Topics,
		OnEvent: func(data []byte, at time.Duration) { report(leanEvent, bytes.Clone(data), at) },
		OnGap:   func() { report(leanGap, nil, 0) },
		OnDrop:  func(why error) { report(leanDropped, []byte(why.Error()), 0) },
	})
	if err != nil {
		report(leanFailed, []byte(err.Error()), 0)
		return
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	report(leanDialled, nil, 0)
}

// leanReporter sends reports in batches.
type leanReporter struct {
	mu      sync.Mutex
	reports []leanReport
	waiting chan struct{}
}

func (r *leanReporter) add(report leanReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reports = append(r.reports, report); len(r.reports) == 1 {
		r.waiting <- struct{}{}
	}
}

func (r *leanReporter) write(to *gob.Encoder) error {
	for batch := []leanReport(nil); ; {
		<-r.waiting
		time.Sleep(reportEvery)
		r.mu.Lock()
		batch, r.reports = r.reports, batch[:0]
		r.mu.Unlock()
		if err := to.Encode(batch); err != nil {
			return err
		}
	}
}
