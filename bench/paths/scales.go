package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/buzz/buzz/client"
)

// scaleSize is the size of the events in the table of scales.
const scaleSize = 100

// numbered fills format in with each number below count.
func numbered(format string, count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = fmt.Sprintf(format, i)
	}
	return all
}

// spread is one event for each of count topics under root.
func spread(root string, count int) []client.Message {
	return messages(client.Message{Topic: root}, count, scaleSize, withTopic)
}

func liveScales() []row {
	return slices.Concat(
		through(sdks, "Subscriptions: subscribe", 100, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			patterns := numbered(n.name()+".%d", count)
			a, err := s.connect(ctx, n, n.name())
			return trial{count, func() error { return a.leave() }, func() error { return a.subscribe(patterns, start{}) }}, err
		}),
		through(sdks, "Subscriptions: an event to each", 100, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			root := n.name()
			a, err := n.listener(ctx, s, root, numbered(root+".%d", count)...)
			return n.deliver(ctx, a, spread(root, count)), err
		}),
		through(goSDKs[:1], "Topics: an event to each", 10_000, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			root := n.name()
			a, err := n.listener(ctx, s, root, root+".*")
			return n.deliver(ctx, a, spread(root, count)), err
		}),
		through(sdks, "Topics: replay a wildcard", 1000, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			root := n.name()
			return n.catchUp(ctx, s, root+".*", spread(root, count))
		}),
		through(goSDKs[:1], "Wildcard patterns: an event", 1000, amongPatterns),
		through(goSDKs[:1], "Keys: an event for each", 1000, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			topic := n.name()
			a, err := n.listener(ctx, s, topic, topic)
			return n.deliver(ctx, a, messages(client.Message{Topic: topic}, count, scaleSize, withKey)), err
		}),
		through(sdks, "Keys: snapshot", 1000, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			return n.snapshot(ctx, s, count, scaleSize)
		}),
		[]row{{"Keys: snapshot", "HTTP", 1000, func(ctx context.Context, n *node, count int) (trial, error) {
			return n.snapshotOverHTTP(ctx, count, scaleSize)
		}}},
		through(sdks, "Presence: enter, and learn who is there", 100, enterRoom),
		[]row{{"Presence: list", "HTTP", 100, func(ctx context.Context, n *node, count int) (trial, error) {
			room, _, err := n.room(count)
			return n.get(ctx, "/v1/topics/"+room+"/presence", `"user":`, count), err
		}}},
	)
}

// amongPatterns is a trial of events that each match one of count wildcards.
func amongPatterns(ctx context.Context, n *node, s sdk, count int) (trial, error) {
	const perSession = 1000
	root := n.name()
	var first app
	for patterns := range slices.Chunk(numbered(root+".*.%d.>", count), perSession) {
		a, err := n.listener(ctx, s, n.name(), patterns...)
		if err != nil {
			return trial{}, err
		}
		if first == nil {
			first = a
		}
	}
	return n.deliver(ctx, first, messages(client.Message{}, perSession, scaleSize, func(m *client.Message, i string) { m.Topic = root + ".a." + i + ".b" })), nil
}

// room is a topic whose members all know of each other. They stay for as long as
// the node does, since each who comes or goes is news to all the rest.
func (n *node) room(members int) (room, member string, _ error) {
	room = "room" + strconv.Itoa(members)
	users := numbered(room+"-%d", members)
	if n.rooms[members] {
		return room, users[0], nil
	}
	var enters, settled []func() error
	for _, user := range users {
		a, err := native.connect(n.life, n, user)
		if err != nil {
			return "", "", err
		}
		enters, settled = append(enters, func() error { return a.enter(room) }), append(settled, awaiting(a, members))
	}
	n.rooms[members], n.hangUps = true, nil
	return room, users[0], steps(append(enters, settled...)...)
}

// enterRoom is a trial of a member's second tab, of which the others are not told.
func enterRoom(ctx context.Context, n *node, s sdk, count int) (trial, error) {
	room, member, err := n.room(count)
	if err != nil {
		return trial{}, err
	}
	a, err := s.connect(ctx, n, member)
	if err != nil {
		return trial{}, err
	}
	return trial{count, a.leave, func() error { return steps(func() error { return a.enter(room) }, awaiting(a, count)) }}, nil
}

func storedScales() []row {
	return slices.Concat(
		through(goSDKs[:1], "Inbox: connect and drain", 1000, func(ctx context.Context, n *node, s sdk, count int) (trial, error) {
			return n.drain(ctx, s, count, scaleSize), nil
		}),
		[]row{
			{"Followings: read a page of 10", "HTTP", 130, func(ctx context.Context, n *node, count int) (trial, error) {
				user, err := n.follower(ctx, count, scaleSize)
				return n.get(ctx, "/v1/users/"+user+"/timeline", `"author":`, pageSize), err
			}},
			{"Board items: an interaction", "HTTP batch", 1000, func(ctx context.Context, n *node, count int) (trial, error) {
				board, err := n.board(ctx, count)
				var likes [][]byte
				return trial{count, func() error { likes = n.likes(count); return nil }, func() error { return n.postAll(ctx, board+"/interactions", likes) }}, err
			}},
			{"Board items: the top 100, when busy", "HTTP", 1000, func(ctx context.Context, n *node, count int) (trial, error) {
				board, err := n.board(ctx, count)
				// Until a board has 128 lists open, each read ranks anew, which heat-top times.
				read := n.get(ctx, board+"/top", `"id":`, 100)
				for i := 0; i < 128 && err == nil; i++ {
					err = read.round()
				}
				return read, err
			}},
		},
	)
}

// board lists some items, each with two likes, and returns its path.
func (n *node) board(ctx context.Context, items int) (string, error) {
	board := "/v1/boards/" + n.name()
	for i := range items {
		body := fmt.Appendf(nil, `{"published_at":%q}`, time.Now().Add(-time.Duration(i)*time.Second).Format(time.RFC3339))
		if _, err := n.Send(ctx, http.MethodPut, fmt.Sprintf("%s/items/%d", board, i), body); err != nil {
			return "", err
		}
	}
	return board, n.postAll(ctx, board+"/interactions", append(n.likes(items), n.likes(items)...))
}

// likes are batches in which a new user likes each item.
func (n *node) likes(items int) (bodies [][]byte) {
	user := n.name()
	for batch := range slices.Chunk(numbered(`{"item":"%d","kind":"like","user":"`+user+`","device":"`+user+`"}`, items), 1000) {
		bodies = append(bodies, []byte("["+strings.Join(batch, ",")+"]"))
	}
	return bodies
}
