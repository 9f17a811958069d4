package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/buzz/buzz/proto"
)

// cliEnv points the commands at a node, as its operator would.
func cliEnv(n *testNode) []string {
	return []string{"BUZZ_API=" + n.APIURL(), "BUZZ_DATA=" + n.cfg.Data}
}

func mustRunCLI(t *testing.T, env []string, input string, args ...string) string {
	t.Helper()
	out, err := startProcess(t, env, args...).finish(input)
	if err != nil {
		t.Fatalf("buzz %v: %v", args, err)
	}
	return out
}

var eventTime = regexp.MustCompile(`,"time":"[^"]+"`)

// wantLines checks the next lines of standard output, but for events' times.
func (p *process) wantLines(want ...string) {
	p.t.Helper()
	for _, line := range want {
		if got := eventTime.ReplaceAllString(receive(p.t, p.stdout), ""); got != line {
			p.t.Fatalf("got  %s\nwant %s", got, line)
		}
	}
}

// listening waits for a `buzz serve` that logs JSON, and returns its addresses.
func (p *process) listening() (clients, api string) {
	p.t.Helper()
	var entry struct{ Msg, Clients, API string }
	line := receive(p.t, p.stderr)
	if json.Unmarshal([]byte(line), &entry) != nil || entry.Msg != "listening" {
		p.t.Fatalf("serve said: %s", line)
	}
	return entry.Clients, entry.API
}

func TestCLISubPrintsEachEventOnce(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"quic", "webtransport", "websocket"} {
		t.Run(transport, func(t *testing.T) {
			n := startNode(t)
			env := cliEnv(n)
			sub := startProcess(t, env, "sub", "--json", "--transport", transport, "--user", "ann", "房间.*", "房间.😀", "房间.*", "other")
			sub.wantLines(`{"type":"connected"}`, `{"type":"subscribed","topic":"房间.*"}`,
				`{"type":"subscribed","topic":"房间.😀"}`, `{"type":"subscribed","topic":"other"}`)

			mustRunCLI(t, env, "", "pub", "--priority", "high", "--key", "k", "房间.😀", `{"n": 9007199254740993}`)
			sub.wantLines(`{"type":"event","topic":"房间.😀","priority":"high","key":"k","data":{"n": 9007199254740993}}`)
			mustRunCLI(t, env, "\ufeff1\r\nplain <text>\n\xff\x00", "pub", "other")
			sub.wantLines(
				`{"type":"event","topic":"other","priority":"normal","data":1}`,
				`{"type":"event","topic":"other","priority":"normal","text":true,"data":"plain <text>"}`,
				`{"type":"event","topic":"other","priority":"normal","data_base64":"/wA="}`)
			n.publish("{\"user\":\"ann\",\"data\":[1,\n 2]}")
			sub.wantLines(`{"type":"event","priority":"normal","data":[1,2]}`)

			sub.stopWith(os.Interrupt)
			if rest := drain(sub.stdout); rest != "" {
				t.Errorf("it also printed %s", rest)
			}
		})
	}
}

func TestCLISubShowsStateAndTamesControlCharacters(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	mustRunCLI(t, cliEnv(n), "", "pub", "--key", "a\x1bb", "t", "\x1b[2J\u009b\n\xff")
	startProcess(t, cliEnv(n), "sub", "--state", "t").wantLines(`t key=a\x1bb \x1b[2J\u009b\n\xff`)
}

func TestCLIPubPipelinesInOrderAndReportsRefusals(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	sub := startProcess(t, cliEnv(n), "sub", "--json", "t")
	sub.wantLines(`{"type":"connected"}`, `{"type":"subscribed","topic":"t"}`)
	const lines, oversized = 5000, 1234
	var input strings.Builder
	for i := 1; i <= lines; i++ {
		if i == oversized {
			input.WriteString(strings.Repeat("x", 100_000))
		}
		fmt.Fprintln(&input, i)
	}
	_, err := startProcess(t, cliEnv(n), "pub", "t").finish(input.String())
	if err == nil || !strings.Contains(err.Error(), "line 1234") || !strings.Contains(err.Error(), "max-payload") {
		t.Errorf("got %v", err)
	}
	for i := 1; i <= lines; i++ {
		if i != oversized {
			sub.wantLines(fmt.Sprintf(`{"type":"event","topic":"t","priority":"normal","data":%d}`, i))
		}
	}
}

func TestCLIServeRestartsUnderASubscriber(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	data, config := filepath.Join(dir, "data"), filepath.Join(dir, "buzz.toml")
	text := fmt.Sprintf("\ufeffdata = %q\r\nnode = \"first\"\r\nlisten = \"127.0.0.1:0\"\r\napi-listen = \"127.0.0.1:0\"\r\nlog-format = \"json\"\r\n", data)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	serve := startProcess(t, nil, "serve", "--config", config)
	clients, api := serve.listening()
	env := []string{"BUZZ_CONFIG=" + config, "BUZZ_API=" + api}
	if got := mustRunCLI(t, env, "", "status", "--json"); got != `{"nodes":[{"name":"first","state":"up","self":true,"partitions":1024}]}` {
		t.Errorf("status: %s", got)
	}
	sub := startProcess(t, env, "sub", "--json", "t")
	sub.wantLines(`{"type":"connected"}`, `{"type":"subscribed","topic":"t"}`)

	serve.stopWith(syscall.SIGTERM)
	if got := receive(t, sub.stdout); !strings.HasPrefix(got, `{"type":"disconnected","reason":"shutdown"`) {
		t.Fatalf("got %s", got)
	}
	key := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(data, "api-key")))))
	if strings.Contains(drain(serve.stderr), key) {
		t.Error("the log has the API key")
	}

	serve = startProcess(t, env, "serve", "--listen", clients, "--api-listen", strings.TrimPrefix(api, "http://"))
	serve.listening()
	sub.wantLines(`{"type":"connected"}`, `{"type":"subscribed","topic":"t"}`, `{"type":"gap","topic":"t","reason":"reset"}`)
	mustRunCLI(t, env, "", "pub", "t", "null")
	sub.wantLines(`{"type":"event","topic":"t","priority":"normal","data":null}`)
	sub.stopWith(syscall.SIGTERM)
	serve.stopWith(os.Interrupt)
}

func TestCLITokenOpensASession(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	token := mustRunCLI(t, cliEnv(n), "", "token", "--user", "ann", "--subscribe", "a.>,b")
	s := dialRaw(n, nil).hello(token)
	if got := expect[*proto.Welcome](s).User; got != "ann" {
		t.Errorf("the user is %q", got)
	}
	s.wantSubscribe("b", "")
	s.wantSubscribe("c", proto.CodeForbidden)
}

func TestCLIDemoServesItsPage(t *testing.T) {
	t.Parallel()
	demo := startProcess(t, nil, "demo")
	_, url, _ := strings.Cut(receive(t, demo.stdout), " at ")
	resp, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") {
		t.Errorf("%s: %s, %v", url, resp.Status, resp.Header)
	}
	demo.stopWith(os.Interrupt)
	if left := must(os.ReadDir(demo.cmd.Dir)); len(left) > 0 {
		t.Errorf("the demo left %v", left)
	}
}

func TestCLIFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	n, stopped := startNode(t), startNode(t)
	stopped.stop()
	wrongKey := "--api-key=" + strings.Repeat("k", 32)
	for args, want := range map[string]string{
		"pub a.* 1":                           "wildcard",
		"pub a..b":                            "empty segment",
		"pub --priority urgent t 1":           "urgent",
		"pub t 1 " + wrongKey:                 "API key",
		"sub t " + wrongKey:                   "API key",
		"sub a..b":                            "empty segment",
		"sub":                                 "give a topic",
		"sub --transport pigeon t":            "pigeon",
		"status --api " + stopped.APIURL():    "--api",
		"status --api localhost":              "not a URL",
		"status --data nowhere":               "BUZZ_API_KEY",
		"token --user ann --publish a.>.b":    "last segment",
		"serve --api-key short":               "at least 32",
		"serve --listen " + n.Addr().String(): "--listen",
		"serve --config missing.toml":         "missing.toml",
	} {
		_, err := startProcess(t, cliEnv(n), strings.Fields(args)...).finish("1\n")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("buzz %s: got %v, want %q", args, err, want)
		}
	}
}

func TestHelpAndVersionAsOtherToolsSpellThem(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{"help": "Commands:", "help sub": "--transport", "--version": ", protocol "} {
		if out, err := startProcess(t, nil, strings.Fields(args)...).finish(""); err != nil || !strings.Contains(out, want) {
			t.Errorf("buzz %s: %v\n%s", args, err, out)
		}
	}
}
