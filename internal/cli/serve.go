package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/buzz/buzz/internal/demo"
	"github.com/buzz/buzz/internal/node"
)

type serveCmd struct {
	serveSettings `embed:""`
}

type serveSettings struct {
	node.Config `embed:""`

	LogLevel  slog.Level `default:"info" help:"debug, info, warn or error."`
	LogFormat string     `default:"text" help:"text or json." enum:"text,json"`
}

func (c *serveCmd) Run(ctx context.Context, stdio Stdio) error {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	c.Log = slog.New(slog.NewTextHandler(stdio.Err, options))
	if c.LogFormat == "json" {
		c.Log = slog.New(slog.NewJSONHandler(stdio.Err, options))
	}
	slog.SetDefault(c.Log) // some libraries use the log package
	n, err := node.Start(c.Config)
	if err != nil {
		return err
	}
	defer n.Close()
	n.TuneRuntime()
	<-ctx.Done()
	c.Log.Info("stopping")
	n.Drain()
	return nil
}

type demoCmd struct {
	Port uint16 `name:"demo-port" default:"0" help:"The page's port. 0 means any that is free."`
}

func (c *demoCmd) Run(ctx context.Context, stdio Stdio) error {
	page, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(c.Port)})
	if err != nil {
		return fmt.Errorf("--demo-port: %w", err)
	}
	defer page.Close()

	cfg := node.DefaultConfig()
	cfg.Data, cfg.Listen, cfg.APIListen = "", "127.0.0.1:0", "127.0.0.1:0"
	cfg.PlainTCP = true // a browser would refuse the self-signed certificate for a WebSocket
	cfg.Log = slog.New(slog.NewTextHandler(stdio.Err, &slog.HandlerOptions{Level: slog.LevelError}))
	n, err := node.Start(cfg)
	if err != nil {
		return err
	}
	defer n.Close()

	fmt.Fprintf(stdio.Out, "The demo is at http://%s/\n\nOpen it in two windows. Ctrl-C stops it.\n"+
		"The console is at %[2]s/console and asks for this key: %[3]s\n\n"+
		"For `buzz sub` and `buzz pub`:\n  export BUZZ_API=%[2]s BUZZ_API_KEY=%[3]s\n", page.Addr(), n.APIURL(), n.APIKey())
	if err := demo.Run(ctx, page, n.APIURL(), n.APIKey()); ctx.Err() == nil {
		return err
	}
	return nil
}
