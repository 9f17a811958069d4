//go:build unix

package node

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

func TestSmallUDPBuffersAreAnnouncedWithTheFix(t *testing.T) {
	n := start(t, testConfig(t))
	// As on a machine whose kernel allows no more, whoever runs the test.
	if err := n.cfg.Sockets.UDP.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(100 << 10); err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	again := &Node{cfg: n.cfg}
	again.cfg.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	_ = again.announce()
	if said := log.String(); !strings.Contains(said, "UDP buffers are small") || !strings.Contains(said, "00 KiB") || !strings.Contains(said, "sysctl -w") {
		t.Errorf("the log has %q", said)
	}
}
