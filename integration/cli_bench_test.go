package integration

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/node"
)

type benchResult struct {
	Scheduled, Published, Delivered, Missing int
	Histogram                                []struct{ Count int }
}

func readBenchResult(t *testing.T, text string) (r benchResult) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	inBars := 0
	for _, bar := range r.Histogram {
		inBars += bar.Count
	}
	if inBars != r.Delivered {
		t.Errorf("the histogram holds %d deliveries: %s", inBars, text)
	}
	return r
}

func TestCLIBench(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(c *node.Config) { c.Queue.QueueDelay = time.Minute })
	short := []string{"bench", "--clients", "5", "--rate", "200", "--duration", "200ms"}
	for flag, want := range map[string]int{"--transport=websocket": 200, "--unicast": 40} {
		if r := readBenchResult(t, mustRunCLI(t, cliEnv(n), "", append(short, "--json", flag)...)); r.Published != 40 || r.Delivered != want {
			t.Errorf("%s: %+v", flag, r)
		}
	}

	out, err := startProcess(t, cliEnv(n), append(short, "--size", "65537")...).finish("")
	if err == nil || !strings.Contains(err.Error(), "max-payload") || !strings.Contains(out, "Published  0 of 40") {
		t.Errorf("with events that are refused: %v\n%s", err, out)
	}

	long := startProcess(t, cliEnv(n), "bench", "--json", "--clients", "2", "--duration", "1h")
	for line := ""; !strings.Contains(line, "published") || strings.Contains(line, "delivered 0,"); {
		if line = receive(t, long.stderr); line == "" {
			t.Fatal("it ended with no progress")
		}
	}
	_ = long.cmd.Process.Signal(syscall.SIGINT)
	out, err = long.finish("")
	if r := readBenchResult(t, out); err == nil || !strings.Contains(err.Error(), "interrupted") || r.Delivered == 0 || r.Published >= r.Scheduled {
		t.Errorf("after an interrupt: %v, %+v", err, r)
	}
}
