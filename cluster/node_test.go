package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type nobody struct{}

func (nobody) Deliver(*proto.Message)                 {}
func (nobody) Lose(*proto.Message, func(string) bool) {}
func (nobody) Backlogged() bool                       { return false }

// startNode starts a node on loopback, once prepare has registered its handlers.
func startNode(t *testing.T, name string, seed *Node, prepare func(*Node)) *Node {
	t.Helper()
	config := Config{Name: name, Secrets: []string{"shared"}, Memory: 1 << 20, Log: slog.New(slog.DiscardHandler)}
	if config.ClusterListen = "127.0.0.1:0"; seed != nil {
		config.Join = []string{seed.net.advertised.String()}
	}
	n := New(config)
	prepare(n)
	if err := n.Start(nobody{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	return n
}

func await(t *testing.T, n *Node, what string, reached func(*core) bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if !n.until(ctx, reached) {
		t.Fatalf("timed out waiting until %s", what)
	}
}

func TestFeaturesReachHomesAndEveryNode(t *testing.T) {
	var mu sync.Mutex
	var heard []string
	note := func(text string) {
		mu.Lock()
		defer mu.Unlock()
		heard = append(heard, text)
	}
	wantHeard := func(texts ...string) func(*core) bool {
		return func(*core) bool {
			mu.Lock()
			defer mu.Unlock()
			return !slices.ContainsFunc(texts, func(text string) bool { return !slices.Contains(heard, text) })
		}
	}
	prepare := func(n *Node) {
		name := n.config.Name
		n.Handle("who", func(_ context.Context, key string, req []byte) ([]byte, error) {
			if len(req) > 0 {
				return nil, proto.Errorf(proto.CodeInvalid, "%s", req)
			}
			return []byte(name + key), nil
		})
		n.Handle("note", func(_ context.Context, _ string, req []byte) ([]byte, error) {
			note(name + " heard " + string(req))
			return nil, nil
		})
		n.Handle("ignore", func(context.Context, string, []byte) ([]byte, error) { return nil, nil })
		n.Share("note", func() [][]byte { return [][]byte{[]byte("of " + name)} })
		n.OnOwnership(func() { note(name + " changed") })
	}
	a := startNode(t, "a", nil, prepare)
	b := startNode(t, "b", a, prepare)
	await(t, b, "it has partitions", func(c *core) bool { return c.self.Held != noPartitions })
	await(t, a, "the rest have moved", func(c *core) bool { return c.settled && !c.moving })

	for i := range 20 {
		key, home := fmt.Sprint("\xff", i), "a"
		if a.Owns(key) == b.Owns(key) {
			t.Errorf("%q has no home, or two", key)
		} else if b.Owns(key) {
			home = "b"
		}
		if answer, err := a.Call(t.Context(), "who", key, nil); err != nil || string(answer) != home+key {
			t.Errorf("%q was answered with %q, %v", key, answer, err)
		}
		_, err := b.Call(t.Context(), "who", key, []byte("no"))
		if e, ok := errors.AsType[*proto.Error](err); !ok || *e != (proto.Error{Code: proto.CodeInvalid, Message: "no"}) {
			t.Errorf("the refusal came as %v", err)
		}
	}
	if err := b.Broadcast(t.Context(), "note", []byte("all")); err != nil || !wantHeard("a heard all", "b heard all")(nil) {
		t.Errorf("the broadcast: %v", err)
	}
	if err := b.Broadcast(t.Context(), "ignore", make([]byte, (8+1)<<20*4/3)); err != nil {
		t.Errorf("the largest payload and a page, in base64: %v", err)
	}
	if err := b.Broadcast(t.Context(), "note", make([]byte, maxCallBytes+1)); proto.AsError(err).Code != proto.CodeTooLarge {
		t.Errorf("a huge broadcast: %v", err)
	}
	await(t, a, "the hooks have run", wantHeard("a heard of b", "b heard of a", "b changed"))
}

func TestOnlyNodesWithAVersionInCommonLink(t *testing.T) {
	speak := func(oldest, newest uint64) func(*Node) {
		return func(n *Node) { n.core.self.Oldest, n.core.self.Newest = oldest, newest }
	}
	a := startNode(t, "a", nil, speak(1, 1))
	tooNew := startNode(t, "too new", a, speak(3, 3))
	await(t, tooNew, "gossip has told of a", func(c *core) bool { return len(c.peers) == 1 })
	newer := startNode(t, "newer", a, speak(1, 2))
	await(t, newer, "it has partitions", func(c *core) bool { return c.self.Held != noPartitions })
	for _, m := range tooNew.Members() {
		if m.Linked && !m.Self {
			t.Errorf("it has linked to %s", m.Name)
		}
	}
}

// FuzzPeerFrames checks that no frame, of this version or another, can crash a node.
func FuzzPeerFrames(f *testing.F) {
	for _, blank := range blanks {
		if blank != nil {
			f.Add(codec.Append(nil, blank()))
		}
	}
	f.Add(codec.Append(nil, &proto.Unknown{Of: 200}))
	f.Add(codec.Append(nil, &event{Topic: "t.1", Priority: 7}))
	f.Add(codec.Append(nil, &claims{Version: 9, Held: allPartitions, Breaks: appendPair(nil, 5000, 1)}))
	f.Add(codec.Append(codec.Append(codec.Append(nil, &kept{Topic: "t"}), &parcel{Name: "t", IDs: []byte{1}}), &adopt{Forgotten: make([]byte, 72)}))
	f.Fuzz(func(t *testing.T, frames []byte) {
		s := formed(t, 1, 2)
		s.nodes[0].do(func(c *core) {
			c.hear(frames)
			from := c.peers[0]
			eachFrame(frames, func(f proto.Frame) {
				if from.link != nil {
					c.receive(from, f)
				}
			})
		})
		s.run(3 * markEvery)
	})
}
