package scenario

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/link"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/rig"
)

var bulk = Scenario{
	Name: "bulk", Group: "overload", Systems: onLinks, Shaped: true, Together: 2, Run: runBulk,
	Table: report.Table{
		Title:   "The thin link, beside a bulk TCP download",
		Columns: append([]report.Column{{Key: "download", Title: "Download, % of the link"}}, thinColumns...),
		Targets: []report.Target{
			{Text: "a fifth of the link", For: nativeAndBrowser, Key: "share", Is: report.AtLeast, Limit: report.Fixed(20)},
			never("no disconnect", "drops", nativeAndBrowser),
		},
	},
}

func runBulk(ctx context.Context, c *cell.Cell) error {
	stage, err := thinStage(ctx, c)
	if err != nil {
		return err
	}
	download, err := startDownload(ctx, c.Net)
	if err != nil {
		return err
	}
	began := rig.Now()
	downloaded := make(chan int64, 1)
	go func() {
		n, _ := io.Copy(io.Discard, download) // Until it is closed below.
		downloaded <- n
	}()
	// The download has filled the buffer by the time that the events start.
	if err := errors.Join(rig.Sleep(ctx, 2*time.Second), measureThin(ctx, c, stage), download.Close()); err != nil {
		return err
	}
	c.Values["download"] = 100 * 8 * float64(<-downloaded) / (rig.Now() - began).Seconds() / float64(1000*thinLink.Kbits)
	return nil
}

// startDownload connects to an endless sender on the server's side of the link.
// It uses CUBIC, which fills buffers, whatever the machine's default is.
func startDownload(ctx context.Context, ns *rig.Namespace) (net.Conn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var setErr error
		err := raw.Control(func(fd uintptr) {
			setErr = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic")
		})
		return errors.Join(err, setErr)
	}}
	config.SetMultipathTCP(false)
	var listener net.Listener
	if err := ns.Do(func() (err error) {
		listener, err = config.Listen(ctx, "tcp", link.ServerHost+":0")
		return err
	}); err != nil {
		return nil, err
	}
	go func() {
		defer listener.Close()
		sender, err := listener.Accept()
		for chunk := make([]byte, 32<<10); err == nil; {
			_, err = sender.Write(chunk)
		}
	}()
	return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
}
