package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// Pinned is a command that runs on one core, and dies if this process does.
func Pinned(ctx context.Context, core int, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "taskset", append([]string{"--cpu-list", strconv.Itoa(core)}, argv...)...)
	cmd.Env = []string{"GOMAXPROCS=1", "PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Process is a running program whose output goes to a file.
type Process struct {
	PID
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs cmd in ns, or beside this process if ns is nil.
func Start(cmd *exec.Cmd, ns *Namespace, log string) (*Process, error) {
	out, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	if err := ns.Do(cmd.Start); err != nil {
		return nil, err
	}
	p := &Process{PID: PID(cmd.Process.Pid), cmd: cmd, log: log, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Err reports the state.
		close(p.exited)
	}()
	return p, nil
}

// Err is nil while the process runs. After that it quotes the end of its output.
func (p *Process) Err() error {
	select {
	case <-p.exited:
	default:
		return nil
	}
	out, err := os.ReadFile(p.log)
	if err != nil {
		return err
	}
	return fmt.Errorf("the process ended (%s): %s", p.cmd.ProcessState, strings.TrimSpace(string(out[max(len(out)-2000, 0):])))
}

// Close kills the process and waits for it.
func (p *Process) Close() error {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
	return nil
}
