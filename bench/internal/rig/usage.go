package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// PID reads a process's use of the machine from /proc.
type PID int

// Self is this process.
func Self() PID { return PID(os.Getpid()) }

// CPU is the time that the process's threads have run, in user and kernel mode.
func (p PID) CPU() (time.Duration, error) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p))
	var total time.Duration
	for _, thread := range threads {
		ns, readErr := fields(filepath.Join("/proc", strconv.Itoa(int(p)), "task", thread.Name(), "schedstat"), "", 1)
		if readErr != nil {
			return 0, readErr
		}
		total += time.Duration(ns[0])
	}
	return total, err
}

// CPU sums the processes' CPU times.
func CPU(processes []PID) (total time.Duration, err error) {
	for _, p := range processes {
		cpu, cpuErr := p.CPU()
		total, err = total+cpu, errors.Join(err, cpuErr)
	}
	return total, err
}

// Resident is the process's resident memory now and at its peak, in bytes.
func (p PID) Resident() (now, peak float64, err error) {
	status := fmt.Sprintf("/proc/%d/status", p)
	rss, rssErr := fields(status, "VmRSS:", 1)
	hwm, hwmErr := fields(status, "VmHWM:", 1)
	if err := errors.Join(rssErr, hwmErr); err != nil {
		return 0, 0, err
	}
	return float64(rss[0] << 10), float64(hwm[0] << 10), nil
}

// Idle sums how long the cores of some pinned processes have had nothing to run, to the nearest 10 ms.
func Idle(pinned ...PID) (total time.Duration, err error) {
	for _, p := range pinned {
		core, err := fields(fmt.Sprintf("/proc/%d/status", p), "Cpus_allowed_list:", 1)
		if err != nil {
			return 0, err
		}
		ticks, err := fields("/proc/stat", fmt.Sprintf("cpu%d ", core[0]), 5)
		if err != nil {
			return 0, err
		}
		const idle, iowait = 3, 4
		total += time.Duration(ticks[idle]+ticks[iowait]) * 10 * time.Millisecond
	}
	return total, nil
}

// fields reads the n integers that follow label in a file.
func fields(path, label string, n int) ([]int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	_, rest, _ := strings.Cut(string(text), label)
	values, targets := make([]int64, n), make([]any, n)
	for i := range values {
		targets[i] = &values[i]
	}
	if _, err := fmt.Sscan(rest, targets...); err != nil {
		return nil, fmt.Errorf("reading %q in %s: %w", label, path, err)
	}
	return values, nil
}
