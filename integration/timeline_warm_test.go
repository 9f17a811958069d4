package integration

import (
	"crypto/tls"
	"io"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func TestAFollowersConnectionIsWarmedBeforeTheFirstPost(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(c *node.Config) { c.Heartbeat = 10 * time.Minute })
	config := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{proto.ALPN}} // the test's own node
	conn := must(quic.DialAddr(patient(t), n.Addr().String(), config, nil))
	t.Cleanup(func() { _ = conn.CloseWithError(0, "") })
	main := must(conn.OpenStream())
	_ = main.SetDeadline(time.Now().Add(patience))
	s := &rawSession{t: t, stream: main, frames: codec.NewReader(main, proto.MaxServerFrame)}
	s.hello(n.credentials(proto.Grants{User: "ann"}).Token).send(&proto.Subscribe{Sub: s.number(), Pattern: proto.HomeTopic("")})

	lane := []byte{0xff}
	if must(io.ReadFull(must(conn.AcceptUniStream(patient(t))), lane)); proto.Priority(lane[0]) != proto.Normal {
		t.Errorf("lane %d was opened", lane[0])
	}
	expect[*proto.Ping](s)
}
