//go:build linux

package integration

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// memoryCap is what the kernel lets a node allocate, threads' stacks included. Past it, the node dies.
const memoryCap = 768 << 20

// way tries n of something through one interface. A refusal is a *proto.Error.
type way func(n int) error

// ways are by the interface's name.
type ways map[string]way

func (w ways) and(more ways) ways {
	for name, try := range more {
		w[name] = try
	}
	return w
}

// cappedNode is a `buzz serve` process under memoryCap.
type cappedNode struct {
	t            *testing.T
	clients, api string
	env          []string
	http         *http.Client
	backend      *client.Backend
	made         int
}

var cappedKey = strings.Repeat("k", 32)

func startCapped(t *testing.T, flags ...string) *cappedNode {
	n := &cappedNode{t: t, env: []string{"BUZZ_API_KEY=" + cappedKey, "BUZZ_TOKEN_SECRET=" + cappedKey}}
	p := startProcess(t, append(n.env, "GOMAXPROCS=2"), append([]string{
		"serve", "--log-format", "json", "--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0", "--memory", "256MiB", "--store-timeout", patience.String(),
	}, flags...)...)
	if err := unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil); err != nil {
		t.Fatal(err)
	}
	n.clients, n.api = p.listening()
	n.env, n.http = append(n.env, "BUZZ_API="+n.api), &http.Client{Transport: new(http.Transport), Timeout: patience}
	n.backend = must(client.NewBackend(n.api, cappedKey, client.BackendOptions{}))
	t.Cleanup(func() {
		if err := n.call(http.MethodGet, "/readyz", nil, nil); err != nil {
			t.Errorf("the node did not last: %v", err)
		}
		_ = n.backend.Close()
		n.http.CloseIdleConnections()
	})
	return n
}

// fresh is a name that has not been used.
func (n *cappedNode) fresh() string {
	n.made++
	return "u" + strconv.Itoa(n.made)
}

// call takes nil, a string or a value to marshal.
func (n *cappedNode) call(method, path string, body, into any) error {
	text, ok := body.(string)
	if !ok && body != nil {
		text = string(must(json.Marshal(body)))
	}
	return n.callWith(method, path, strings.NewReader(text), into)
}

func (n *cappedNode) callWith(method, path string, body io.Reader, into any) error {
	req := must(http.NewRequest(method, n.api+path, body))
	req.Header.Set("Authorization", "Bearer "+cappedKey)
	resp, err := n.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusBadRequest {
		var problem struct{ Code, Detail string }
		_ = json.Unmarshal(answer, &problem)
		return &proto.Error{Code: proto.Code(problem.Code), Message: cmp.Or(problem.Detail, string(answer))}
	}
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// paths are calls with no body, such as "GET /v1/users/%", whose % stands for fill(n).
func (n *cappedNode) paths(fill func(int) string, calls ...string) ways {
	all := ways{}
	for _, call := range calls {
		method, path, _ := strings.Cut(call, " ")
		all[call] = func(size int) error { return n.call(method, strings.ReplaceAll(path, "%", fill(size)), nil, nil) }
	}
	return all
}

// bodies are calls such as `POST /v1/posts {"author":"%"}`, whose % stands for fill(n).
func (n *cappedNode) bodies(fill func(int) string, calls ...string) ways {
	all := ways{}
	for _, call := range calls {
		all[call] = func(size int) error {
			parts := strings.SplitN(strings.ReplaceAll(call, "%", fill(size)), " ", 3)
			return n.call(parts[0], parts[1], parts[2], nil)
		}
	}
	return all
}

// byCommand is the code of a command's failure, which has only a message.
const byCommand proto.Code = "command"

func (n *cappedNode) command(input string, args ...string) error {
	if _, err := startProcess(n.t, n.env, args...).finish(input); err != nil {
		return &proto.Error{Code: byCommand, Message: err.Error()}
	}
	return nil
}

func (n *cappedNode) credentials(user string) proto.Credentials {
	return must(n.backend.Credentials(patient(n.t), client.CredentialsRequest{User: user, Subscribe: []string{">"}, Publish: []string{">"}}))
}

// connect gives the first failure, where the SDK would go on trying.
func (n *cappedNode) connect(creds proto.Credentials) (*client.Client, error) {
	states := make(chan error, 1)
	c := must(client.Connect(client.Options{Credentials: client.Fixed(creds), Transport: client.QUIC, OnState: func(s client.State) {
		if s.Status != client.Connecting {
			select {
			case states <- s.Err:
			default:
			}
		}
	}}))
	n.t.Cleanup(func() { _ = c.Close() })
	return c, receive(n.t, states)
}

// sdk tries with a new client of the Go SDK.
func (n *cappedNode) sdk(try func(c *client.Client, size int) error) ways {
	return ways{"Go SDK": func(size int) error {
		c := must(n.connect(n.credentials(n.fresh())))
		defer c.Close()
		return try(c, size)
	}}
}

// wire sends frames in a new session on each transport, past the SDKs' own
// checks. It numbers them, and puts a hello first unless they start with one.
func (n *cappedNode) wire(frames func(size int) []proto.Frame) ways {
	all := ways{}
	for name, page := range map[string]*rawPage{"QUIC": nil, "WebTransport": {}, "WebSocket": {webSocket: true}} {
		all[name] = func(size int) error { return n.exchange(dialRawAt(n.t, n.clients, page), frames(size)) }
	}
	return all
}

func (n *cappedNode) exchange(s *rawSession, frames []proto.Frame) error {
	if _, greets := frames[0].(*proto.Hello); !greets {
		frames = slices.Insert(frames, 0, proto.Frame(&proto.Hello{Version: proto.Version, Token: n.credentials(n.fresh()).Token}))
	}
	// In runs, because a session may have only so many operations unanswered.
	for run := range slices.Chunk(frames, 100) {
		var out []byte
		for _, f := range run {
			switch f := f.(type) {
			case *proto.Subscribe:
				f.Sub = cmp.Or(f.Sub, s.number())
			case *proto.Publish:
				f.Seq = s.number()
			}
			out = codec.Append(out, f)
		}
		_, _ = s.stream.Write(out) // a node that has refused need not read it all
		for range run {
			if err := nextAnswer(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func nextAnswer(s *rawSession) error {
	for {
		f, _, err := s.frames.Next()
		switch f := f.(type) {
		case nil:
			return err
		case *proto.Ready, *proto.Ack, *proto.Reply:
			return nil
		case *proto.Subscribed:
			if f.Sub != 0 { // 0 is the user's own events
				return nil
			}
		case *proto.Refusal:
			return &f.Error
		case *proto.Unsubscribed:
			return &f.Error
		case *proto.Close:
			return &f.Error
		}
	}
}

// publishes sends an event through every interface that can express it.
func (n *cappedNode) publishes(event func(size int) proto.Publish) ways {
	all := ways{
		"HTTP": func(size int) error {
			p := event(size)
			body := object{"data_base64": base64.StdEncoding.EncodeToString(p.Data), "durable": p.Flags&proto.Durable != 0}
			for name, value := range map[string]string{"topic": p.Topic, "user": p.User, "key": p.Key, "id": p.ID, "category": p.Category, "ttl": p.TTL.String()} {
				if value != "" && value != "0s" {
					body[name] = value
				}
			}
			return n.call(http.MethodPost, "/v1/publish", body, nil)
		},
		"Backend": func(size int) error {
			p := event(size)
			_, err := n.backend.Publish(patient(n.t), client.Message{
				Topic: p.Topic, User: p.User, Data: p.Data, Key: p.Key, ID: p.ID, TTL: p.TTL, Category: p.Category, Durable: p.Flags&proto.Durable != 0,
			})
			return err
		},
	}
	sample := event(1)
	if sample.User != "" {
		return all
	}
	all.and(n.sdk(func(c *client.Client, size int) error {
		p := event(size)
		_, err := c.Publish(patient(n.t), p.Topic, p.Data, client.PublishOptions{Key: p.Key, ID: p.ID, TTL: p.TTL})
		return err
	}))
	if sample.TTL == 0 { // the codec can't write a longer one
		all.and(n.wire(func(size int) []proto.Frame { return []proto.Frame{new(event(size))} }))
	}
	if sample.TTL == 0 && sample.ID == "" {
		all["buzz pub"] = func(size int) error {
			p := event(size)
			return n.command(string(p.Data)+"\n", "pub", "--key="+p.Key, p.Topic)
		}
	}
	return all
}

// subscribes makes subscriptions with the SDK and on each transport.
func (n *cappedNode) subscribes(frames func(size int) []*proto.Subscribe) ways {
	return n.wire(func(size int) (all []proto.Frame) {
		for _, f := range frames(size) {
			all = append(all, f)
		}
		return all
	}).and(n.sdk(func(c *client.Client, size int) error {
		var subs []*client.Subscription
		for _, f := range frames(size) {
			sub, err := c.Subscribe(f.Pattern, client.SubscribeOptions{Cursor: f.Cursor.String()})
			if err != nil {
				return err
			}
			subs = append(subs, sub)
		}
		ctx := patient(n.t)
		for _, sub := range subs {
			if err := sub.Ready(ctx); err != nil {
				return err
			}
		}
		return nil
	}))
}

// atOnce repeats a try that took so long that a rate of one a second allowed more.
func atOnce(all ways) ways {
	for name, try := range all {
		all[name] = func(size int) (err error) {
			for range 10 {
				start := time.Now()
				if err = try(size); err != nil || time.Since(start) < time.Second {
					break
				}
			}
			return err
		}
	}
	return all
}

func letters(n int) string { return strings.Repeat("x", n) }

func times[T any](n int, one func(i int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = one(i)
	}
	return all
}

// list is n copies of item, with commas between, in which # stands for each one's number.
func list(item string) func(int) string {
	return func(n int) string {
		return strings.Join(times(n, func(i int) string { return strings.ReplaceAll(item, "#", strconv.Itoa(i)) }), ",")
	}
}

// frameOfSize is the frame that build makes, with as much padding as gives it a body of size bytes.
func frameOfSize(size int, build func(padding string) proto.Frame) []proto.Frame {
	encoded := codec.Append(nil, build(letters(size)))
	body, _ := binary.Uvarint(encoded)
	return []proto.Frame{build(letters(2*size - int(body)))}
}
