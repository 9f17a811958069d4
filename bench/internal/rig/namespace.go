package rig

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Namespace is a network namespace with no name, held by one thread. The kernel
// removes it with its devices when this process ends, however that happens.
// A nil Namespace is the process's own.
type Namespace struct {
	// Thread names the namespace to "ip link … netns".
	Thread int
	work   chan func()
}

// NewNamespace makes a namespace that lasts as long as the process.
func NewNamespace() (*Namespace, error) {
	ns := &Namespace{work: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // For good: no other goroutine may run in the namespace.
		ns.Thread = unix.Gettid()
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			made <- fmt.Errorf("making a network namespace, which needs root: %w", err)
			return
		}
		made <- nil
		for f := range ns.work {
			f()
		}
	}()
	return ns, <-made
}

// Do runs f so that the sockets and processes that it makes are in the namespace.
func (ns *Namespace) Do(f func() error) error {
	if ns == nil {
		return f()
	}
	done := make(chan error)
	ns.work <- func() { done <- f() }
	return <-done
}

// Run runs commands, each a line of words, in the namespace.
func (ns *Namespace) Run(ctx context.Context, commands ...string) error {
	return ns.Do(func() error {
		for _, command := range commands {
			argv := strings.Fields(command)
			if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", command, err, out)
			}
		}
		return nil
	})
}

// Keeps the main thread for the main goroutine. Were it to hold a Namespace,
// the process's id would name that namespace in place of the process's own.
func init() { runtime.LockOSThread() }
