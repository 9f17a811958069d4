package main

import (
	"context"
	"errors"

	"github.com/coder/websocket/wsjson"

	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/client"
)

// browserApp is the TypeScript SDK in Chromium. The page's paths.js has its methods.
type browserApp struct {
	ctx  context.Context
	node *node
}

func browserSDK(transport client.Transport) sdk {
	return sdk{"Chromium, " + transport.String(), func(ctx context.Context, n *node, user string) (app, error) {
		credentials, err := n.credentials(ctx, user)
		if err == nil && n.page == nil {
			n.page, err = system.OpenPage(n.life, n.Site, "paths.html")
		}
		if err != nil {
			return nil, err
		}
		a := browserApp{ctx, n}
		return a, a.call("connect", credentials, transport.String())
	}}
}

func (a browserApp) call(method string, args ...any) error {
	var failure string
	page := a.node.page
	if err := errors.Join(wsjson.Write(a.ctx, page, append([]any{method}, args...)), wsjson.Read(a.ctx, page, &failure)); err != nil {
		a.node.page = nil // An ended context closes the connection.
		return err
	}
	if failure != "" {
		return errors.New(failure)
	}
	return nil
}

func (a browserApp) subscribe(patterns []string, from start) error {
	return a.call("subscribe", patterns, from)
}
func (a browserApp) enter(topic string) error { return a.call("enter", topic) }
func (a browserApp) leave() error             { return a.call("leave") }
func (a browserApp) await(count int) error    { return a.call("await", count) }
func (a browserApp) timeline(posts int) error { return a.call("timeline", posts) }

func (a browserApp) publish(topic string, size, count int) error {
	return a.call("publish", topic, size, count)
}
