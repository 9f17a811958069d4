package integration

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// bystander returns a check that a session beside the bad ones still has its
// first connection, and gets events.
func bystander(n *testNode) func() {
	states := make(chan client.State, 100)
	events := listenTo(n.t, n.connect(everything("bystander"), client.Options{OnState: func(s client.State) { states <- s }}), "calm")
	return func() {
		n.t.Helper()
		n.publish(`{"topic":"calm","data":1}`)
		if receive(n.t, events); len(states) != 1 {
			n.t.Errorf("the bystander changed state %d times", len(states))
		}
	}
}

func rawFrame(body string) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(body))), body...)
}

func TestBadFramesCloseOnlyTheirSession(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	undisturbed := bystander(n)
	for _, c := range []struct {
		name  string
		bytes []byte
		want  proto.Code
	}{
		{"an empty frame", rawFrame(""), proto.CodeProtocol},
		{"not an array", rawFrame("\xa2hi"), proto.CodeProtocol},
		{"an array of 2^32 values", rawFrame("\xdd\xff\xff\xff\xff"), proto.CodeProtocol},
		{"a string of 4 GiB", rawFrame("\x93\x13\x01\xdb\xff\xff\xff\xff"), proto.CodeProtocol},
		{"deep nesting", rawFrame(strings.Repeat("\x91", 5000)), proto.CodeProtocol},
		{"a priority of 300", rawFrame("\x95\x13\x01\xa1t\xc4\x00\xcd\x01\x2c"), proto.CodeProtocol},
		{"a topic that is not UTF-8", rawFrame("\x93\x13\x01\xa1\xff"), proto.CodeProtocol},
		{"a server's frame", codec.Append(nil, &proto.Ready{}), proto.CodeProtocol},
		{"a length of 200 MiB, and no body", binary.AppendUvarint(nil, 200<<20), proto.CodeTooLarge},
		{"an endless length", bytes.Repeat([]byte{0xff}, 10), proto.CodeTooLarge},
	} {
		t.Log(c.name)
		for _, page := range []*rawPage{nil, {}, {webSocket: true}} {
			dialRaw(n, page).write(c.bytes).wantClose(c.want)
			s := dialRaw(n, page).hello(n.credentials(everything(c.name)).Token)
			expect[*proto.Ready](s)
			s.write(c.bytes).wantClose(c.want)
		}
		undisturbed()
	}
}

func TestMisplacedAndTruncatedFrames(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	undisturbed := bystander(n)
	events := listenTo(t, n.connect(everything("watcher"), client.Options{}), "t")
	publish := codec.Append(nil, &proto.Publish{Seq: 1, Topic: "t", Data: []byte("never")})

	dialRaw(n, nil).write(publish).wantClose(proto.CodeProtocol)
	dialRaw(n, nil).send(&proto.Hello{Version: 99}).wantClose(proto.CodeVersion)
	dialRaw(n, nil).hello(strings.Repeat("x", proto.MaxHello)).wantClose(proto.CodeTooLarge)
	openRaw(n, everything("ann")).hello("again").wantClose(proto.CodeProtocol)
	for _, s := range []*rawSession{dialRaw(n, nil), openRaw(n, everything("ann"))} {
		_ = s.write(publish[:len(publish)-1]).stream.Close()
		s.wantClose(proto.CodeProtocol)
	}

	undisturbed()
	n.publish(`{"topic":"t","data":1}`)
	if got := receive(t, events); string(got.Data) != "1" {
		t.Errorf("a bad session published %q", got.Data)
	}
}

func TestHelloHasADeadline(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(c *node.Config) { c.HelloTimeout = 2 * time.Second })
	hello := codec.Append(nil, &proto.Hello{Version: proto.Version, Token: n.credentials(everything("ann")).Token})
	var slow []*rawSession
	for _, page := range []*rawPage{nil, {}, {webSocket: true}} {
		slow = append(slow, dialRaw(n, page).write(hello[:10]))
	}
	silent := dialRaw(n, nil) // it has not even opened its stream
	for _, s := range slow {
		s.wantClose(proto.CodeTimeout)
	}
	start := time.Now()
	if _, _, err := silent.frames.Next(); err == nil || time.Since(start) > patience/2 {
		t.Errorf("a silent connection was kept: %v", err)
	}
}

func TestRefusedOperationsLeaveTheSessionHealthy(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(c *node.Config) { c.MaxSubscriptions = 2 })
	s := openRaw(n, everything("ann"))
	long := strings.Repeat("x", 256)

	s.wantSubscribe("", proto.CodeInvalid)
	s.wantSubscribe("a.>.b", proto.CodeInvalid)
	s.wantSubscribe(long, proto.CodeTooLarge)
	s.wantSubscribe("t", "")
	s.wantSubscribe("u", "")
	s.wantSubscribe("v", proto.CodeLimit)

	s.wantPublish(proto.Publish{Topic: "t.*"}, proto.CodeInvalid)
	s.wantPublish(proto.Publish{Topic: "t", Priority: 9}, proto.CodeInvalid)
	s.wantPublish(proto.Publish{Topic: "t", Flags: proto.Delete}, proto.CodeInvalid)
	s.wantPublish(proto.Publish{Topic: "t", Key: long}, proto.CodeTooLarge)
	s.wantPublish(proto.Publish{Topic: "t", Data: make([]byte, 64<<10+1)}, proto.CodeTooLarge)
	s.wantPublish(proto.Publish{Topic: "t", Data: make([]byte, 64<<10)}, "")
	s.wantToken("nonsense", proto.CodeUnauthorized)
	s.send(&proto.Request{Seq: s.number(), Method: "no-such"}).wantAnswer("a request", proto.CodeNotFound)

	n.publish(`{"topic":"t","priority":"high","data":"still here"}`)
	if got := expect[*proto.Event](s); string(got.Data) != `"still here"` {
		t.Errorf("got %q", got.Data)
	}
}
