// Package cell runs one scenario against one system. Each cell is a process of
// its own, so that none inherits another's heap, sockets or network.
package cell

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/bench/internal/system"
)

// jobVariable holds a cell's Job, and tells the program that it is a cell.
const jobVariable = "BENCH_JOB"

// Options are the flags that cells obey.
type Options struct {
	// Duration, Rate and Sessions replace a scenario's own, if set.
	Duration time.Duration
	Rate     float64
	Sessions int
	// Profile is "server", "load" or empty. Profiles and plots go in Out.
	Profile, Out         string
	BuzzEnv              []string
	ServerCore, LoadCore int
	Verbose              bool
}

// Job is what a cell is to do.
type Job struct {
	Options
	Scenario, System string
	// Bin holds the programs. Dir is for the cell's files, and is removed by whoever made it.
	Bin, Dir string
	// Part is set for a cell's assistant.
	Part *Part
}

// Part is what a second process does for a cell.
type Part struct {
	Role string
	// Site is the server to use.
	Site *system.Site
	// Yield gives the process only the time that the cell leaves on the load's core.
	Yield bool
	// Values are for the scenario's own use.
	Values map[string]float64
}

// Run runs the job in a process group, which it then ends. If isolated, the
// process gets a new network namespace, in which it can make a link.
func (j Job) Run(ctx context.Context, isolated bool) *report.Result {
	cmd, err := j.command(ctx)
	if err != nil {
		return &report.Result{Failure: err.Error()}
	}
	cmd.SysProcAttr.Setpgid = true
	if isolated {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	}
	result := collect(cmd)
	if cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // The group may be empty.
	} else if isolated {
		result.Failure += " (network namespaces need root)"
	}
	return result
}

// command runs this program as a cell, under wrapper if there is one.
func (j Job) command(ctx context.Context, wrapper ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	job, err := json.Marshal(j)
	cmd := rig.Pinned(ctx, j.LoadCore, append(wrapper, self)...)
	// The load collects garbage rarely, so that its pauses are not taken for the server's.
	cmd.Env = append(cmd.Env, jobVariable+"="+string(job), "GOGC=400")
	cmd.Stderr = os.Stderr
	return cmd, err
}

func collect(cmd *exec.Cmd) *report.Result {
	var result report.Result
	out, err := cmd.Output()
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(out)).Decode(&result)
	}
	if err != nil {
		result.Failure = fmt.Sprint("the load's process: ", err)
	}
	return &result
}

// Assigned reports whether this process is a cell, and so should call Serve.
func Assigned() bool { return os.Getenv(jobVariable) != "" }

// Serve does this process's job with run, and writes the result for its parent.
func Serve(run func(context.Context, *Cell) error) error {
	c := &Cell{Result: report.Result{Values: map[string]float64{}, Series: map[string][]report.Point{}}}
	if err := json.Unmarshal([]byte(os.Getenv(jobVariable)), &c.Job); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	c.began, c.fail = time.Now(), fail
	// Not on this goroutine: it is locked to the main thread, so each wake-up would switch threads.
	done := make(chan error)
	go func() { done <- run(ctx, c) }()
	if err := c.finish(ctx, <-done); err != nil {
		c.Failure = err.Error()
	}
	return gob.NewEncoder(os.Stdout).Encode(c.Result)
}
