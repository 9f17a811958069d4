package system

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/buzz/buzz/bench/internal/rig"
	"github.com/buzz/buzz/web"
)

//go:embed page
var page embed.FS

// chromium is buzz with the TypeScript SDK over WebTransport, in a headless
// browser for each subscriber. The browser ends with the cell's process group.
type chromium struct{ buzz }

func (chromium) Subscriber(ctx context.Context, site *Site, sub Subscriber) (Dial, error) {
	credentials, err := buzzCredentials(ctx, site, sub)
	if err != nil {
		return nil, err
	}
	control, err := OpenPage(context.WithoutCancel(ctx), site, "")
	if err != nil {
		return nil, err
	}
	answers := make(chan error, 1)
	go relay(context.WithoutCancel(ctx), control, sub, answers)
	ask := func(ctx context.Context, order any) error {
		if err := wsjson.Write(ctx, control, order); err != nil {
			return err
		}
		select {
		case err := <-answers:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return func(ctx context.Context) (io.Closer, error) {
		hangUp := closer(func() error { return ask(context.WithoutCancel(ctx), nil) })
		return hangUp, ask(ctx, map[string]any{"credentials": credentials, "topics": sub.Topics, "resume": sub.Resume})
	}, nil
}

// relay passes on what the page reports, with the page's own times.
func relay(ctx context.Context, control *websocket.Conn, sub Subscriber, answers chan<- error) {
	for {
		var reports []struct {
			Kind, Text string
			At         int64
		}
		if err := wsjson.Read(ctx, control, &reports); err != nil {
			sub.OnDrop(fmt.Errorf("the page is gone: %w", err))
			answers <- err
			return
		}
		for _, r := range reports {
			// The page's clock drops the fraction of a millisecond.
			switch at := time.Duration(r.At)*time.Millisecond + time.Millisecond/2; r.Kind {
			case "event":
				sub.OnEvent([]byte(r.Text), at)
			case "gap":
				sub.OnGap()
			case "drop":
				sub.OnDrop(errors.New(r.Text))
			case "dial":
				if sub.OnDial != nil {
					sub.OnDial(at)
				}
			case "done":
				answers <- nil
			case "failed":
				answers <- errors.New(r.Text)
			}
		}
	}
}

// OpenPage serves a file of page/ on loopback, opens it until ctx ends, and returns its control connection.
func OpenPage(ctx context.Context, site *Site, file string) (*websocket.Conn, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	controls := make(chan *websocket.Conn, 1)
	mux := http.NewServeMux()
	mux.Handle("/page/", http.FileServerFS(page))
	mux.Handle("/buzz.js", http.FileServerFS(web.Files()))
	mux.HandleFunc("/control", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			conn.SetReadLimit(-1)
			controls <- conn
		}
	})
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener) }() // Until the listener closes.

	browser, err := launchChromium(ctx, site, "http://"+listener.Addr().String()+"/page/"+file)
	if err != nil {
		return nil, err
	}
	if !rig.Await(ctx, time.Minute, func() bool { return len(controls) > 0 || browser.Err() != nil }) || len(controls) == 0 {
		return nil, errors.Join(errors.New("the page did not load"), browser.Close(), browser.Err())
	}
	// A browser that has just started is busy with itself.
	return <-controls, rig.Sleep(ctx, 2*time.Second)
}

func launchChromium(ctx context.Context, site *Site, url string) (*rig.Process, error) {
	dir, err := os.MkdirTemp(site.Dir, "chromium")
	if err != nil {
		return nil, err
	}
	// Its sandbox can't run as root, which links need. It has no route out of the link.
	cmd := exec.CommandContext(ctx, "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-breakpad",
		"--allow-insecure-localhost", "--remote-debugging-port=0", "--user-data-dir="+dir, url)
	// It puts a socket in TMPDIR, whose path must be short.
	cmd.Env = append(cmd.Environ(), "HOME="+dir, "TMPDIR="+filepath.Dir(site.Dir))
	return rig.Start(cmd, nil, filepath.Join(dir, "log"))
}
