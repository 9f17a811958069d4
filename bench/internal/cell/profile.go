package cell

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/bench/internal/system"
)

// Profiled calls run, which should last about d, and takes the CPU and heap
// profiles that the options ask for.
func (c *Cell) Profiled(ctx context.Context, server *system.Server, label string, d time.Duration, run func() error) error {
	var cpu, heap []byte
	var err error
	switch c.Profile {
	case "server":
		cpu, heap, err = profileServer(ctx, server, d, run)
	case "load":
		cpu, heap, err = profileLoad(run)
	default:
		return run()
	}
	if err != nil {
		return err
	}
	path := filepath.Join(c.Out, fmt.Sprintf("%s.%s.%s.%s", c.Scenario, c.System, label, c.Profile))
	c.Note("profiled")
	fmt.Fprintf(os.Stderr, "wrote %s.{cpu,heap}.pprof\n", path)
	return errors.Join(os.WriteFile(path+".cpu.pprof", cpu, 0o600), os.WriteFile(path+".heap.pprof", heap, 0o600))
}

func profileServer(ctx context.Context, server *system.Server, d time.Duration, run func() error) (cpu, heap []byte, err error) {
	var group errgroup.Group
	group.Go(func() (err error) {
		cpu, err = server.Get(ctx, fmt.Sprint("/debug/pprof/profile?seconds=", max(int(d.Seconds()), 1)))
		return err
	})
	if err := errors.Join(run(), group.Wait()); err != nil {
		return nil, nil, err
	}
	heap, err = server.Get(ctx, "/debug/pprof/heap?gc=1")
	return cpu, heap, err
}

func profileLoad(run func() error) (cpu, heap []byte, err error) {
	var cpuBuf, heapBuf bytes.Buffer
	if err := pprof.StartCPUProfile(&cpuBuf); err != nil {
		return nil, nil, err
	}
	err = run()
	pprof.StopCPUProfile()
	err = errors.Join(err, pprof.WriteHeapProfile(&heapBuf))
	return cpuBuf.Bytes(), heapBuf.Bytes(), err
}
