package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store/storetest"
)

// scratch is a directory that lasts for the whole run.
var scratch string

func TestMain(m *testing.M) {
	scratch = must(os.MkdirTemp("", "buzz-integration"))
	defer os.RemoveAll(scratch)
	storetest.Run(m)
}

// buzzBinary builds the command once, and returns its path.
var buzzBinary = sync.OnceValue(func() string {
	path := filepath.Join(scratch, "buzz")
	if out, err := exec.Command("go", "build", "-o", path, "../cmd/buzz").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	return path
})

// process is a running buzz command. Its channels close when it ends.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr chan string
	ended          chan struct{}
}

// startProcess runs buzz in an empty directory, with no BUZZ_ variables but
// env's. It is killed when the test ends.
func startProcess(t testing.TB, env []string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(buzzBinary(), args...), ended: make(chan struct{})}
	p.cmd.Dir = t.TempDir()
	p.cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BUZZ_") }), env...)
	p.stdin = must(p.cmd.StdinPipe())
	var reading sync.WaitGroup
	lines := func(from io.Reader) chan string {
		to := make(chan string, 1<<15)
		reading.Go(func() {
			defer close(to)
			scanner := bufio.NewScanner(from)
			for scanner.Buffer(nil, 1<<20); scanner.Scan(); {
				to <- scanner.Text()
			}
		})
		return to
	}
	p.stdout, p.stderr = lines(must(p.cmd.StdoutPipe())), lines(must(p.cmd.StderrPipe()))
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.ended)
		reading.Wait()
		_ = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		if text := drain(p.stderr); t.Failed() && text != "" {
			t.Logf("buzz %s said:\n%s", args[0], text)
		}
		drain(p.stdout)
		<-p.ended
	})
	return p
}

func drain(lines <-chan string) string {
	var all []string
	for line := range lines {
		all = append(all, line)
	}
	return strings.Join(all, "\n")
}

// exitCode waits for the process to end.
func (p *process) exitCode() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("%v did not end", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

// stopWith signals the process, which must then end cleanly.
func (p *process) stopWith(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil || p.exitCode() != 0 {
		p.t.Errorf("after %v: %v, %v", signal, err, p.cmd.ProcessState)
	}
}

// finish gives the process its input and waits for it. The error has its standard error.
func (p *process) finish(input string) (stdout string, err error) {
	p.t.Helper()
	go func() {
		_, _ = io.WriteString(p.stdin, input)
		_ = p.stdin.Close()
	}()
	if p.exitCode() != 0 {
		err = errors.New(drain(p.stderr))
	}
	return drain(p.stdout), err
}
