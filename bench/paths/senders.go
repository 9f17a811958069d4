package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"

	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/client"
)

// sender is a way for a backend to publish. It readies messages, and returns a way to send them.
type sender struct {
	name  string
	ready func(ctx context.Context, n *node, all []client.Message) (send func() error, _ error)
}

var (
	oneByOne = sender{"HTTP, one a call", func(ctx context.Context, n *node, all []client.Message) (func() error, error) {
		return overHTTP(ctx, n, all, 1), nil
	}}
	batched = sender{"HTTP batch", func(ctx context.Context, n *node, all []client.Message) (func() error, error) {
		return overHTTP(ctx, n, all, 1000), nil
	}}
	pipelined = sender{"Go `Backend`", func(ctx context.Context, n *node, all []client.Message) (func() error, error) {
		return func() error { return n.publish(ctx, all) }, nil
	}}
	fromStdin = sender{"`buzz pub`", pub}

	// backends can send anything, where buzz pub sends only to a topic.
	backends = []sender{oneByOne, batched, pipelined}
)

func (n *node) publish(ctx context.Context, all []client.Message) error {
	for _, m := range all {
		if err := n.backend.PublishAsync(ctx, m, nil); err != nil {
			return err
		}
	}
	return n.backend.Flush(ctx)
}

func overHTTP(ctx context.Context, n *node, all []client.Message, batch int) func() error {
	var bodies [][]byte
	for chunk := range slices.Chunk(all, batch) {
		var events [][]byte
		for _, m := range chunk {
			events = append(events, system.BuzzJSON(m))
		}
		body := bytes.Join(events, []byte(","))
		if batch > 1 {
			body = slices.Concat([]byte("["), body, []byte("]"))
		}
		bodies = append(bodies, body)
	}
	return func() error { return n.postAll(ctx, "/v1/publish", bodies) }
}

func (n *node) postAll(ctx context.Context, path string, bodies [][]byte) error {
	for _, body := range bodies {
		if _, err := n.Post(ctx, path, body); err != nil {
			return err
		}
	}
	return nil
}

// get is a trial of a call that answers with some items.
func (n *node) get(ctx context.Context, path, marker string, items int) trial {
	return trial{items: items, round: func() error {
		answer, err := n.Get(ctx, path)
		if got := bytes.Count(answer, []byte(marker)); err == nil && got != items {
			return fmt.Errorf("%s has %d items, not %d", path, got, items)
		}
		return err
	}}
}

func pub(ctx context.Context, n *node, all []client.Message) (func() error, error) {
	var lines []byte
	for _, m := range all {
		lines = append(append(lines, m.Data...), '\n')
	}
	cmd := n.Command(ctx, "pub", all[0].Topic)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() error {
		_, err := stdin.Write(lines)
		return err
	}, n.start(cmd)
}

func (n *node) start(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	n.hangUps = append(n.hangUps, func() { _ = cmd.Wait() }) // The trial's context has killed it.
	return nil
}
