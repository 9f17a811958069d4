package system

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
)

// leanPerProcess keeps each process's timers few. Go scans all of them whenever
// one that was moved falls due, and with 100,000 that took half of the load's core.
const leanPerProcess = 2500

// lean is buzz with clients that speak just enough of the protocol, because
// 100,000 of the SDK's don't fit beside the server. They run in processes of
// their own on the load's core, and report to this one.
type lean struct{ buzz }

var leanPool struct {
	sync.Mutex
	processes []*leanProcess
	clients   int
}

// LeanProcesses are those that this one has started.
func LeanProcesses() (all []rig.PID) {
	leanPool.Lock()
	defer leanPool.Unlock()
	for _, p := range leanPool.processes {
		all = append(all, p.pid)
	}
	return all
}

func (lean) Subscriber(ctx context.Context, site *Site, sub Subscriber) (Dial, error) {
	credentials, err := buzzCredentials(ctx, site, sub)
	if err != nil {
		return nil, err
	}
	process, err := nextLeanProcess(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	order := leanOrder{Server: site.udpAddr(), Token: credentials.Token, Topics: sub.Topics}
	return func(ctx context.Context) (io.Closer, error) {
		for { // The SDK would try again too.
			conn, err := process.dial(ctx, order, sub)
			if err == nil || rig.Sleep(ctx, time.Second) != nil {
				return conn, err
			}
			fmt.Fprintln(os.Stderr, "dialling again:", err)
		}
	}, nil
}

// nextLeanProcess is the process for one more client.
func nextLeanProcess(ctx context.Context) (*leanProcess, error) {
	leanPool.Lock()
	defer leanPool.Unlock()
	if leanPool.clients%leanPerProcess == 0 {
		process, err := startLeanProcess(ctx)
		if err != nil {
			return nil, err
		}
		leanPool.processes = append(leanPool.processes, process)
	}
	leanPool.clients++
	return leanPool.processes[len(leanPool.processes)-1], nil
}

// leanProcess is this end of the pipes to ServeLean.
type leanProcess struct {
	pid rig.PID

	mu     sync.Mutex
	orders *gob.Encoder
	conns  []leanConn // by their numbers
}

type leanConn struct {
	sub     Subscriber
	dialled chan error
}

func startLeanProcess(ctx context.Context) (*leanProcess, error) {
	self, selfErr := os.Executable()
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = leanEnv, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	orders, inErr := cmd.StdinPipe()
	reports, outErr := cmd.StdoutPipe()
	if err := errors.Join(selfErr, inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &leanProcess{pid: rig.PID(cmd.Process.Pid), orders: gob.NewEncoder(orders)}
	go p.relay(gob.NewDecoder(reports))
	return p, nil
}

func (p *leanProcess) dial(ctx context.Context, order leanOrder, sub Subscriber) (io.Closer, error) {
	conn := leanConn{sub, make(chan error, 1)}
	p.mu.Lock()
	order.Conn, p.conns = len(p.conns), append(p.conns, conn)
	p.mu.Unlock()
	if err := p.send(order); err != nil {
		return nil, err
	}
	hangUp := closer(func() error { return p.send(leanOrder{Conn: order.Conn, HangUp: true}) })
	select {
	case err := <-conn.dialled:
		return hangUp, err
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), hangUp())
	}
}

func (p *leanProcess) send(order leanOrder) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.orders.Encode(order)
}

func (p *leanProcess) relay(from *gob.Decoder) {
	for {
		var reports []leanReport
		err := from.Decode(&reports)
		p.mu.Lock()
		conns := p.conns
		p.mu.Unlock()
		if err != nil {
			for _, conn := range conns {
				conn.sub.OnDrop(fmt.Errorf("the clients' process is gone: %w", err))
			}
			return
		}
		for _, r := range reports {
			switch conn := conns[r.Conn]; r.Kind {
			case leanDialled:
				conn.dialled <- nil
			case leanFailed:
				conn.dialled <- errors.New(string(r.Data))
			case leanEvent:
				conn.sub.OnEvent(r.Data, r.At)
			case leanGap:
				conn.sub.OnGap()
			case leanDropped:
				conn.sub.OnDrop(errors.New(string(r.Data)))
			}
		}
	}
}
