package cluster

import (
	"cmp"
	"context"
	"time"
)

// Answer is one node's answer to Gather.
type Answer struct {
	Node string
	Data []byte
	Err  error
}

// Gather runs the named handler on every live node, this one included, and
// returns what each answered. One that is silent for patience, if that is not 0,
// has an error in place of its answer.
func (n *Node) Gather(ctx context.Context, name string, req []byte, patience time.Duration) ([]Answer, error) {
	if n.core.solo {
		data, err := n.hooks.run(ctx, name, "", req)
		return []Answer{{n.config.Name, data, err}}, nil
	}
	f, err := newCall(ctx, name, "", req)
	if err != nil {
		return nil, err
	}
	f.Timeout = cmp.Or(patience, f.Timeout)
	return wait(ctx, n, func(c *core, done func([]Answer, error)) { c.gather(f, done) })
}

func (c *core) gather(f *call, done func([]Answer, error)) {
	nodes := append([]*peer{c.self}, c.peers...)
	var answers []Answer
	left := len(nodes)
	for _, p := range nodes {
		own := *f
		c.askNode(p, &own, f.Timeout, func(answer *reply) {
			// A node that has left in good order has nothing for the call to act on.
			if c.past[p.Origin] != retired {
				answers = append(answers, Answer{p.Name, answer.Data, answer.err()})
			}
			if left--; left == 0 {
				done(answers, nil)
			}
		})
	}
}
