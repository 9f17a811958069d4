package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// subIntoPipe starts `buzz sub --json t`, whose output only the caller reads.
func subIntoPipe(t *testing.T, n *testNode) (*exec.Cmd, *bufio.Reader) {
	sub := exec.CommandContext(patient(t), buzzBinary(), "sub", "--json", "t")
	sub.Env, sub.Stderr = cliEnv(n), new(strings.Builder)
	r, w, err := os.Pipe()
	if sub.Stdout = w; err != nil || sub.Start() != nil {
		t.Fatal("buzz sub did not start")
	}
	_ = w.Close()
	t.Cleanup(func() { _, _, _ = r.Close(), sub.Process.Kill(), sub.Wait() })
	out := bufio.NewReader(r)
	for range 2 { // connected, subscribed
		must(out.ReadString('\n'))
	}
	return sub, out
}

func TestCLISubAccountsForWhatAStalledReaderMissed(t *testing.T) {
	t.Parallel()
	const total = 60_000
	n := startNode(t, func(c *node.Config) { c.Queue.QueueBytes, c.Queue.QueueBurst = 64<<10, 0 })
	_, out := subIntoPipe(t, n)
	mustRunCLI(t, cliEnv(n), strings.Join(counting(1, total), "\n"), "pub", "t")
	var last, printed, shed int
	for printed+shed < total {
		var l struct{ Data, Count int }
		if text := must(out.ReadBytes('\n')); json.Unmarshal(text, &l) != nil || l.Count == 0 && l.Data <= last {
			t.Fatalf("after %d came %s", last, text)
		} else if shed += l.Count; l.Count == 0 {
			last, printed = l.Data, printed+1
		}
	}
	if shed == 0 || printed+shed != total {
		t.Errorf("%d printed and %d shed, of %d", printed, shed, total)
	}
}

func TestCLISubEndsThoughNobodyReads(t *testing.T) {
	t.Parallel()
	const overAPipe = 256 << 10
	n := startNode(t, func(c *node.Config) { c.Limits.MaxPayload = overAPipe })
	sub, out := subIntoPipe(t, n)
	n.emit("t", strings.Repeat("1", overAPipe))
	must(out.Peek(1))
	_ = sub.Process.Signal(syscall.SIGTERM)
	_ = sub.Wait()
	if sub.ProcessState.ExitCode() != 1 || !strings.Contains(fmt.Sprint(sub.Stderr), "not being read") {
		t.Errorf("%v: %s", sub.ProcessState, sub.Stderr)
	}
}

func TestCLIPubTakesLinesOfEveryKind(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	f := connectApp(t, n, client.QUIC).follow("t", client.SubscribeOptions{})
	largest := strings.Repeat("x", n.cfg.Limits.MaxPayload)
	input := "1\r\n\r\n\n" + largest + "\r\n" + strings.Repeat("y", proto.MaxServerFrame+1) + "\nno ending"
	_, err := startProcess(t, cliEnv(n), "pub", "t").finish(input)
	if err == nil || !strings.Contains(err.Error(), "line 5: too_large") || !strings.Contains(err.Error(), "6 lines, 5 were published") {
		t.Errorf("got %v", err)
	}
	f.want("1", "", "", largest, "no ending")
}

func TestCLIPubDoesNotWaitForInputToFail(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	f := connectApp(t, n, client.QUIC).follow("t", client.SubscribeOptions{})
	for _, args := range [][]string{{"pub", "a..b"}, {"pub", "--key", strings.Repeat("k", 256), "t"}} {
		if code := startProcess(t, cliEnv(n), args...).exitCode(); code != 1 {
			t.Errorf("%.20s: exit code %d", args, code)
		}
	}
	pub := startProcess(t, cliEnv(n), "pub", "t")
	_, _ = io.WriteString(pub.stdin, "1\n2\nhalf a li")
	f.want("1", "2")
	_ = pub.cmd.Process.Signal(syscall.SIGTERM)
	if code, said := pub.exitCode(), drain(pub.stderr); code != 1 || !strings.Contains(said, "2 lines, 2 were published") {
		t.Errorf("exit code %d: %s", code, said)
	}
	f.wantNoMore(n, "t")
}
