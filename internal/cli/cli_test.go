package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/buzz/buzz/client"
)

func parseWithFile(t *testing.T, file string, args ...string) (*commands, error) {
	c := new(commands)
	_, err := newParser(t.Context(), c, Stdio{Out: io.Discard, Err: io.Discard}).Parse(append(args, "--config", writeConfig(t, file)))
	return c, err
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	t.Setenv("BUZZ_NODE", "variable")
	t.Setenv("BUZZ_MAX_KEYS", "2")
	const file = `node = "file"
max-keys = 1
heartbeat = "3s"
plain_tcp = true
coalesce-at = 0.25
memory = "1GiB"
allow-origin = ["https://a.test", "https://b.test"]
api = "http://for.another.command"
`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	for _, text := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"), utf16} {
		c, err := parseWithFile(t, text, "serve", "--node", "flag")
		if s := c.Serve; err != nil || s.Node != "flag" || s.Topics.MaxKeys != 2 || s.Heartbeat != 3*time.Second || !s.PlainTCP ||
			s.Queue.CoalesceAt != 0.25 || s.Memory != 1<<30 || len(s.AllowOrigin) != 2 || s.Listen != "127.0.0.1:4433" {
			t.Errorf("%v: %+v", err, s)
		}
	}
}

func TestBadConfigFilesNameTheKey(t *testing.T) {
	for file, want := range map[string]string{
		`lisen = "x"`:                  `unknown key "lisen"`,
		"[serve]\nnode = \"x\"":        `unknown key "serve"`,
		"[node]\nname = \"x\"":         `"node" takes a value`,
		`node = ["a", "b"]`:            `"node" takes one value`,
		"max-keys = 1\nmax_keys = 2":   `"max-keys" appears twice`,
		`heartbeat = 25`:               `key "heartbeat" is wrong`,
		`join = ["a:1", 2]`:            `2 needs quotes`,
		`max-keys = 1.5`:               `key "max-keys" is wrong`,
		`memory = "lots"`:              `key "memory" is wrong`,
		`ttl = "soon"`:                 `key "ttl" is wrong`,
		`data = "C:\buzz"`:             "single quotes",
		"a = 1\nb = 2":                 `unknown key "b"`,
		"node = \"a\"\nlisten = :4433": "line 2",
	} {
		if _, err := parseWithFile(t, file, "serve"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}

func TestResumedEventsWaitForConnected(t *testing.T) {
	var out bytes.Buffer
	p := newPrinter(Stdio{Out: &out, Err: io.Discard}, true, nil)
	subs := newSubscriptions([]string{"a.*", "a.b"}, p)
	subs.confirm(1)
	subs.confirm(0)
	p.state(client.State{Status: client.Connected})
	p.state(client.State{Status: client.Disconnected, Err: errors.New("lost")})
	p.state(client.State{Status: client.Disconnected, Err: errors.New("still lost")})
	subs.confirm(0)
	p.event(client.Event{Topic: "a.b", Key: "k", Deleted: true})
	p.state(client.State{Status: client.Connected})
	p.out.flush()
	const want = `{"type":"connected"}
{"type":"subscribed","topic":"a.*"}
{"type":"subscribed","topic":"a.b"}
{"type":"disconnected","reason":"network","message":"lost"}
{"type":"connected"}
{"type":"subscribed","topic":"a.*"}
{"type":"event","topic":"a.b","priority":"normal","key":"k","time":"1970-01-01T00:00:00Z","deleted":true}
`
	if out.String() != want {
		t.Errorf("got\n%s", &out)
	}
}

func TestWhatALostSessionReceivedIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		p := newPrinter(Stdio{Out: &out, Err: io.Discard}, false, nil)
		p.state(client.State{Status: client.Connected})
		p.state(client.State{Status: client.Disconnected, Err: errors.New("lost")})
		borrowed := []byte("1")
		p.event(client.Event{Topic: "a", Data: borrowed})
		borrowed[0] = '2'
		time.Sleep(time.Second)
		if p.out.flush(); out.String() != "a 1\n" {
			t.Errorf("got %q", &out)
		}
	})
}

// slowWriter takes a second over each write, and fails from the one numbered failAt.
type slowWriter struct {
	writes []string
	failAt int
}

func (w *slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Second)
	if len(w.writes) == w.failAt {
		return 0, io.ErrClosedPipe
	}
	w.writes = append(w.writes, string(p))
	return len(p), nil
}

func TestWaitingLinesShareAWriteAndOnlyWrittenOnesAreAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := &slowWriter{failAt: 2}
		var failure error
		var acknowledged string
		o := newOutput(to, func(err error) { failure = err })
		for _, burst := range []string{"1", "23", "4", "5"} {
			for _, n := range burst {
				o.add([]byte{byte(n), '\n'}, func() { acknowledged = string(n) })
			}
			if synctest.Wait(); burst != "1" {
				o.flush()
			}
		}
		if !slices.Equal(to.writes, []string{"1\n", "2\n3\n"}) || acknowledged != "3" || failure == nil {
			t.Errorf("wrote %q, acknowledged %s, failed with %v", to.writes, acknowledged, failure)
		}
	})
}

func FuzzLinesAreJSON(f *testing.F) {
	for _, seed := range []string{"", "plain", `"q\`, "a\tb\n", "\u2028", "\xff", "房间.😀", "<&>\x7f", `{"a":1,"a":"\ud800"}`, " 1 ", "1 2", "[1,\n2]", "01"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		text := (&line{Type: "event", Topic: s, data: []byte(s)}).appendJSON(nil)
		var got struct {
			Topic string
			Text  bool
			Data  json.RawMessage
		}
		if err := json.Unmarshal(text, &got); err != nil || got.Topic != string([]rune(s)) || bytes.IndexByte(text, '\n') != len(text)-1 {
			t.Errorf("%v: %s", err, text)
		}
		if asJSON := got.Data != nil && !got.Text; asJSON != (utf8.ValidString(s) && json.Valid([]byte(s))) {
			t.Errorf("%q became %s", s, text)
		}
	})
}

func TestAnEmptyVariableIsUnset(t *testing.T) {
	for _, name := range []string{"BUZZ_DATA", "BUZZ_LISTEN", "BUZZ_MAX_KEYS", "BUZZ_PLAIN_TCP"} {
		t.Setenv(name, "")
	}
	c, err := parseWithFile(t, "max-keys = 7", "serve")
	if s := c.Serve; err != nil || s.Data != "./buzz-data" || s.Listen != "127.0.0.1:4433" || s.Topics.MaxKeys != 7 {
		t.Errorf("%v: data %q, listen %q, max-keys %d", err, s.Data, s.Listen, s.Topics.MaxKeys)
	}
}

func TestListsMayHaveSpaceAfterTheirCommas(t *testing.T) {
	t.Setenv("BUZZ_ALLOW_ORIGIN", "https://a.test, https://b.test,")
	c, err := parseWithFile(t, `public-subscribe = [" kept, whole"]`, "serve", "--join", "a:1, b:2", "--join", `c\,d:3`)
	got := slices.Concat(c.Serve.AllowOrigin, c.Serve.PublicSubscribe, c.Serve.Cluster.Join)
	if want := []string{"https://a.test", "https://b.test", " kept, whole", "a:1", "b:2", "c,d:3"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("%v: %q", err, got)
	}
	if c, err = parseWithFile(t, "", "sub", "--json", "a, b", "c", "d"); err != nil || !slices.Equal(c.Sub.Topics, []string{"a, b", "c", "d"}) {
		t.Errorf("%v: %q", err, c.Sub.Topics)
	}
}
