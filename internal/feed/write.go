package feed

import (
	"context"

	"github.com/buzz/buzz/proto"
)

// Receipt is the answer to a post.
type Receipt struct {
	ID ID
	// Duplicate says that the author had used the key already, for the post with this ID.
	Duplicate bool
}

// Edge is one user following another.
type Edge struct{ Follower, Followee string }

// Post stores p, durably. A key, if there is one, makes a repeat within a day harmless.
func (f *Feed) Post(ctx context.Context, p Post, key string) (Receipt, error) {
	if err := p.normalize(f.cfg.Limits); err != nil {
		return Receipt{}, err
	}
	if err := proto.CheckName("idempotency key", key); err != nil {
		return Receipt{}, err
	}
	return f.submit(ctx, &change{kind: posted, Post: p, key: key})
}

// Delete removes a post, if it is there.
func (f *Feed) Delete(ctx context.Context, id ID) error {
	_, err := f.submit(ctx, &change{kind: deleted, Post: Post{ID: id}})
	return err
}

// SetFollow makes user follow other in a graph, or stop.
func (f *Feed) SetFollow(ctx context.Context, graph, user, other string, on bool) error {
	graph, err := graphNamed(graph)
	if err != nil {
		return err
	}
	c := &change{kind: unfollowed, Post: Post{Author: user}, other: other, graph: graph}
	if on {
		c.kind = followed
	}
	return f.relate(ctx, c)
}

// SetBlock makes user block other, or stop. A block hides each from the other
// in every graph, and leaves their follows as they are.
func (f *Feed) SetBlock(ctx context.Context, user, other string, on bool) error {
	c := &change{kind: unblocked, Post: Post{Author: user}, other: other}
	if on {
		c.kind = blocked
	}
	return f.relate(ctx, c)
}

// Import adds follows, in order. After an error some may have been added, and
// importing them again is harmless.
func (f *Feed) Import(ctx context.Context, graph string, edges []Edge) error {
	graph, err := graphNamed(graph)
	for len(edges) > 0 && err == nil {
		changes := make([]*change, min(len(edges), recordChanges))
		for i := range changes {
			changes[i] = &change{kind: followed, Post: Post{Author: edges[i].Follower}, other: edges[i].Followee, graph: graph}
		}
		edges, err = edges[len(changes):], f.relate(ctx, changes...)
	}
	return err
}

func (f *Feed) relate(ctx context.Context, changes ...*change) error {
	for _, c := range changes {
		if err := checkUsers(c.Author, c.other); err != nil {
			return err
		}
		if c.Author == c.other {
			return proto.Errorf(proto.CodeInvalid, "%.60q can't follow or block themselves", c.Author)
		}
	}
	_, err := f.submit(ctx, changes...)
	return err
}

// submit has the journal's home commit changes. The receipt is for the last post among them.
func (f *Feed) submit(ctx context.Context, changes ...*change) (Receipt, error) {
	answer, err := f.cfg.Cluster.Call(ctx, commitCall, homeKey, encodeChanges(changes))
	if err != nil {
		return Receipt{}, err
	}
	r := fields{rest: answer}
	receipt := Receipt{ID: ID(r.uint()), Duplicate: r.uint() != 0}
	return receipt, r.err
}
