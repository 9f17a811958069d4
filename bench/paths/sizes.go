package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/buzz/buzz/client"
)

// perRound is how many events of a size make a round. They fit in a session's queue.
func perRound(size int) int { return min(500, (512<<10)/size) }

// through makes a feature's row for each SDK.
func through(sdks []sdk, feature string, usual int, prepare func(context.Context, *node, sdk, int) (trial, error)) (rows []row) {
	for _, s := range sdks {
		rows = append(rows, row{feature, s.name, usual, func(ctx context.Context, n *node, size int) (trial, error) { return prepare(ctx, n, s, size) }})
	}
	return rows
}

// sentBy makes a row for each sender, of events that a native client gets. to addresses them, given its user.
func sentBy(senders []sender, feature string, to func(name string) client.Message) (rows []row) {
	for _, s := range senders {
		rows = append(rows, row{feature, s.name, 0, func(ctx context.Context, n *node, size int) (trial, error) {
			name := n.name()
			a, err := n.listener(ctx, native, name, name)
			if err != nil {
				return trial{}, err
			}
			count := perRound(size)
			if s.name == oneByOne.name {
				count = min(count, 20)
			}
			send, err := s.ready(ctx, n, messages(to(name), count, size, nil))
			return trial{items: count, round: func() error { return steps(send, awaiting(a, count)) }}, err
		}})
	}
	return rows
}

func (n *node) listener(ctx context.Context, s sdk, user string, patterns ...string) (app, error) {
	a, err := s.connect(ctx, n, user)
	if err != nil {
		return nil, err
	}
	return a, a.subscribe(patterns, start{})
}

type awaiter interface{ await(int) error }

func awaiting(a awaiter, count int) func() error { return func() error { return a.await(count) } }

// deliver is a trial of events from the fastest sender.
func (n *node) deliver(ctx context.Context, to awaiter, all []client.Message) trial {
	return trial{items: len(all), round: func() error {
		for chunk := range slices.Chunk(all, 5000) {
			if err := steps(func() error { return n.publish(ctx, chunk) }, awaiting(to, len(chunk))); err != nil {
				return err
			}
		}
		return nil
	}}
}

// catchUp publishes, and is then a trial of subscribing late: for the state if
// the events have keys, and otherwise from a cursor.
func (n *node) catchUp(ctx context.Context, s sdk, pattern string, all []client.Message) (trial, error) {
	before, err := n.backend.Publish(ctx, client.Message{Topic: n.name(), Data: payload(16)})
	if err != nil {
		return trial{}, err
	}
	from := start{Cursor: before.Cursor()}
	if all[0].Key != "" {
		from = start{State: true}
	}
	a, err := s.connect(ctx, n, n.name())
	if err != nil {
		return trial{}, err
	}
	subscribe := func() error { return a.subscribe([]string{pattern}, from) }
	return trial{len(all), a.leave, func() error { return steps(subscribe, awaiting(a, len(all))) }}, n.publish(ctx, all)
}

func (n *node) snapshot(ctx context.Context, s sdk, keys, size int) (trial, error) {
	topic := n.name()
	return n.catchUp(ctx, s, topic, messages(client.Message{Topic: topic}, keys, size, withKey))
}

func (n *node) snapshotOverHTTP(ctx context.Context, keys, size int) (trial, error) {
	topic := n.name()
	return n.get(ctx, "/v1/topics/"+topic, `"key":`, keys), n.publish(ctx, messages(client.Message{Topic: topic}, keys, size, withKey))
}

func liveSizes() []row {
	var printed []row
	for _, transport := range transports {
		printed = append(printed, row{"Deliver", "`buzz sub`, " + transport.String(), 0, func(ctx context.Context, n *node, size int) (trial, error) {
			topic := n.name()
			c, err := n.sub(ctx, transport, topic)
			return n.deliver(ctx, c, messages(client.Message{Topic: topic}, perRound(size), size, nil)), err
		}})
	}
	return slices.Concat(
		sentBy(append(backends, fromStdin), "Publish", func(name string) client.Message { return client.Message{Topic: name} }),
		sentBy(backends, "Send to a user", func(name string) client.Message { return client.Message{User: name} }),
		through(sdks, "Deliver", 0, func(ctx context.Context, n *node, s sdk, size int) (trial, error) {
			topic := n.name()
			a, err := n.listener(ctx, s, topic, topic)
			return n.deliver(ctx, a, messages(client.Message{Topic: topic}, perRound(size), size, nil)), err
		}),
		printed,
		through(sdks, "Publish from a client, to itself", 0, func(ctx context.Context, n *node, s sdk, size int) (trial, error) {
			topic, count := n.name(), perRound(size)
			a, err := n.listener(ctx, s, topic, topic)
			return trial{items: count, round: func() error {
				return steps(func() error { return a.publish(topic, size, count) }, awaiting(a, count))
			}}, err
		}),
		through(sdks, "Replay", 0, func(ctx context.Context, n *node, s sdk, size int) (trial, error) {
			topic := n.name()
			return n.catchUp(ctx, s, topic, messages(client.Message{Topic: topic}, perRound(size), size, nil))
		}),
		through(sdks, "Snapshot", 0, func(ctx context.Context, n *node, s sdk, size int) (trial, error) {
			return n.snapshot(ctx, s, perRound(size), size)
		}),
		[]row{{"Snapshot", "HTTP", 0, func(ctx context.Context, n *node, size int) (trial, error) {
			return n.snapshotOverHTTP(ctx, perRound(size), size)
		}}},
	)
}

const pageSize = 10

func durableFor(user string) client.Message { return client.Message{User: user, Durable: true} }

func storedSizes() []row {
	return slices.Concat(
		sentBy(backends, "Durable send", durableFor),
		through(sdks, "Connect and drain an inbox", 0, func(ctx context.Context, n *node, s sdk, size int) (trial, error) {
			return n.drain(ctx, s, perRound(size), size), nil
		}),
		[]row{
			{"List an inbox", "HTTP", 0, func(ctx context.Context, n *node, size int) (trial, error) {
				user, count := n.name(), perRound(size)
				return n.get(ctx, "/v1/users/"+user+"/inbox?limit=1000", `"data":`, count), n.publish(ctx, messages(durableFor(user), count, size, nil))
			}},
			{"Post", "HTTP, one a call", 0, func(ctx context.Context, n *node, size int) (trial, error) {
				bodies := posts(n.name(), size)
				return trial{items: pageSize, round: func() error { return n.postAll(ctx, "/v1/posts", bodies) }}, nil
			}},
			{"Read a timeline", "HTTP", 0, func(ctx context.Context, n *node, size int) (trial, error) {
				user, err := n.follower(ctx, 1, size)
				return n.get(ctx, "/v1/users/"+user+"/timeline", `"author":`, pageSize), err
			}},
		},
		through(sdks, "Read a timeline", 0, func(ctx context.Context, n *node, s sdk, size int) (trial, error) {
			user, err := n.follower(ctx, 1, size)
			if err != nil {
				return trial{}, err
			}
			a, err := s.connect(ctx, n, user)
			return trial{items: pageSize, round: func() error { return a.timeline(pageSize) }}, err
		}),
	)
}

// drain is a trial of a user who connects to a full inbox.
func (n *node) drain(ctx context.Context, s sdk, count, size int) trial {
	var user string
	return trial{count, func() error {
		user = n.name()
		return n.publish(ctx, messages(durableFor(user), count, size, nil))
	}, func() error {
		a, err := s.connect(ctx, n, user)
		if err != nil {
			return err
		}
		return a.await(count)
	}}
}

// posts are a page of an author's.
func posts(author string, size int) (bodies [][]byte) {
	for range pageSize {
		bodies = append(bodies, fmt.Appendf(nil, `{"author":%q,"data":%s}`, author, payload(size)))
	}
	return bodies
}

// follower is a new user who follows some authors, one of whom has posted a page.
func (n *node) follower(ctx context.Context, authors, size int) (string, error) {
	user := n.name()
	follows := []byte("follower,followee\n")
	for i := range authors {
		follows = fmt.Appendf(follows, "%s,%s-%d\n", user, user, i)
	}
	if _, err := n.Post(ctx, "/v1/follows", follows); err != nil {
		return "", err
	}
	return user, n.postAll(ctx, "/v1/posts", posts(user+"-0", size))
}
