//go:build linux

package integration

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// limit must be accepted at its value, and refused one past it.
type limit struct {
	name  string
	value int
	// The refusal has this code, and its message has these words.
	code proto.Code
	says string
	ways ways
}

func TestLimits(t *testing.T) {
	t.Parallel()
	for name, group := range map[string]struct {
		flags  string
		limits func(*cappedNode) []limit
	}{
		"events":    {"", eventLimits},
		"names":     {"", nameLimits},
		"sessions":  {"--publish-rate 100000 --max-user-sessions 3", sessionLimits},
		"rates":     {"--publish-rate 1 --subscribe-rate 1 --max-subscriptions 2", rateLimits},
		"full node": {"--max-sessions 2 --heat-boards 2", nodeLimits},
		"features":  {"--inbox-messages 20 --inbox-bytes 50000 --max-following 20", featureLimits},
		"ceilings":  {"--max-payload 8388608 --queue-bytes 8388608 --max-topic 4096 --max-batch-bytes 16777216 --queue-delay 1m", ceilings},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, l := range group.limits(startCapped(t, strings.Fields(group.flags)...)) {
				for _, via := range slices.Sorted(maps.Keys(l.ways)) {
					l.try(t, via)
				}
			}
		})
	}
}

func (l limit) try(t *testing.T, via string) {
	if err := l.ways[via](l.value); err != nil {
		t.Errorf("%s of %d, by %s: %.300v", l.name, l.value, via, err)
	}
	start := time.Now()
	err := l.ways[via](l.value + 1)
	refusal, ok := errors.AsType[*proto.Error](err)
	if !ok || refusal.Code != l.code && refusal.Code != byCommand || !strings.Contains(refusal.Message, l.says) || len(refusal.Message) > 500 {
		t.Errorf("%s past %d, by %s: got %.300v, want %s and a short message with %q", l.name, l.value, via, err, l.code, l.says)
	}
	t.Logf("%s, by %.60s, in %v: %.200v", l.name, via, time.Since(start).Round(100*time.Microsecond), err)
}

func eventLimits(n *cappedNode) []limit {
	const batchBytes, tenYears = 8 << 20, 87600
	filled := func(start string) func(int) string {
		return func(size int) string { return start + strings.Repeat("\n", size-len(start)) }
	}
	event := filled(`{"topic":"t","data":1}`)
	return []limit{
		{"a payload", 65536, proto.CodeTooLarge, "max-payload", n.publishes(func(size int) proto.Publish { return proto.Publish{Topic: "t", Data: []byte(letters(size))} }).
			and(n.bodies(func(size int) string { return letters(size - 2) }, `POST /v1/publish {"topic":"t","data":"%"}`, `POST /v1/posts {"author":"a","data":"%"}`))},
		{"a durable payload", 65536, proto.CodeTooLarge, "max-payload", n.publishes(func(size int) proto.Publish {
			return proto.Publish{User: "ann", Flags: proto.Durable, Data: make([]byte, size)}
		})},
		{"a topic", 255, proto.CodeTooLarge, "max-topic", n.publishes(func(size int) proto.Publish { return proto.Publish{Topic: letters(size)} }).
			and(n.paths(letters, "GET /v1/topics/%", "GET /v1/topics/%/presence"))},
		{"a pattern", 255, proto.CodeTooLarge, "max-topic", n.subscribes(func(size int) []*proto.Subscribe { return []*proto.Subscribe{{Pattern: letters(size-2) + ".>"}} }).
			and(n.bodies(letters, `POST /v1/credentials {"user":"a","subscribe":["%"]}`, `POST /v1/credentials {"user":"a","publish":["%"]}`))},
		{"a ttl in hours", tenYears, proto.CodeInvalid, "ten years", n.publishes(func(hours int) proto.Publish { return proto.Publish{Topic: "t", TTL: time.Duration(hours) * time.Hour} }).
			and(n.bodies(strconv.Itoa, `POST /v1/credentials {"user":"a","ttl":"%h"}`)).
			and(ways{"buzz token": func(hours int) error { return n.command("", "token", "--user=a", fmt.Sprintf("--ttl=%dh", hours)) }})},
		{"a call's events", 1000, proto.CodeTooLarge, "max-batch-events", n.bodies(list(`{"topic":"t","data":1}`), `POST /v1/publish [%]`).
			and(n.bodies(list(`"u#"`), `POST /v1/publish {"users":[%],"data":1}`)).
			and(n.bodies(list(`{"item":"i","user":"u#","kind":"like"}`), `POST /v1/boards/b/interactions [%]`))},
		{"a call's bytes", batchBytes, proto.CodeTooLarge, "max-batch-bytes", n.bodies(event, "POST /v1/publish %").
			and(n.bodies(filled(`{"item":"i","user":"u","kind":"like"}`), "POST /v1/boards/b/interactions %")).
			and(n.bodies(filled("follower,followee\na,b"), "POST /v1/follows %")).
			and(ways{"no length": func(size int) error {
				return n.callWith(http.MethodPost, "/v1/publish", io.MultiReader(strings.NewReader(event(size))), nil)
			}})},
		{"a post's bytes", 65536 + 1<<20, proto.CodeTooLarge, "max-payload", n.bodies(filled(`{"author":"a","data":1}`), "POST /v1/posts %")},
		{"another call's bytes", 1 << 20, proto.CodeTooLarge, "1048576", n.bodies(filled(`{"user":"a"}`), "POST /v1/credentials %")},
		{"a topic's keys", 10000, "evicted", "incomplete", ways{"HTTP": n.keepsKeys}},
		{"a topic's history", 1000, "evicted", "gap", n.sdk(n.keepsHistory)},
	}
}

// fill publishes count events to a new topic, and returns it and its cursor from before them.
func (n *cappedNode) fill(count int, key func(int) string) (topic, cursor string) {
	ctx, topic := patient(n.t), n.fresh()
	cursor = must(n.backend.Publish(ctx, client.Message{Topic: topic, Key: key(0)})).Cursor()
	for i := range count {
		must(0, n.backend.PublishAsync(ctx, client.Message{Topic: topic, Key: key(i)}, nil))
	}
	must(0, n.backend.Flush(ctx))
	return topic, cursor
}

// Past the next two limits nothing is refused, but the oldest goes, and readers are told.
func (n *cappedNode) keepsKeys(count int) error {
	topic, _ := n.fill(count, strconv.Itoa)
	var got struct{ Incomplete bool }
	if err := n.call(http.MethodGet, "/v1/topics/"+topic, nil, &got); err != nil || !got.Incomplete {
		return err
	}
	return proto.Errorf("evicted", "the state is incomplete")
}

func (n *cappedNode) keepsHistory(c *client.Client, count int) error {
	topic, cursor := n.fill(count, func(int) string { return "" })
	arrivals := make(chan error, count+1)
	must(c.Subscribe(topic, client.SubscribeOptions{
		Cursor:  cursor,
		OnEvent: func(client.Event) { arrivals <- nil },
		OnGap:   func(g client.Gap) { arrivals <- proto.Errorf(proto.Code(g.Reason.String()), "a gap") },
	}))
	for range count {
		if err := receive(n.t, arrivals); err != nil {
			return err
		}
	}
	return nil
}

func nameLimits(n *cappedNode) []limit {
	const published = ` {"published_at":"2020-01-01T00:00:00Z"}`
	name := func(what string, w ways) limit { return limit{what, 255, proto.CodeTooLarge, "255", w} }
	token := func(flag string) ways {
		return ways{"buzz token": func(size int) error { return n.command("", "token", "--user=a", flag+letters(size)) }}
	}
	return []limit{
		name("a key", n.publishes(func(size int) proto.Publish { return proto.Publish{Topic: "t", Key: letters(size)} })),
		name("an id", n.publishes(func(size int) proto.Publish { return proto.Publish{Topic: "t", ID: letters(size)} }).
			and(n.bodies(letters, `POST /v1/posts {"author":"a","data":1,"idempotency_key":"%"}`)).
			and(n.paths(letters, "POST /v1/tokens/%/revoke"))),
		name("a category", n.publishes(func(size int) proto.Publish { return proto.Publish{User: "a", Category: letters(size)} }).
			and(n.paths(letters, "PUT /v1/users/a/muted/%"))),
		name("a user", n.publishes(func(size int) proto.Publish { return proto.Publish{User: letters(size), Flags: proto.Durable} }).and(token("--user=")).
			and(n.paths(letters, "GET /v1/users/%", "POST /v1/users/%/refresh", "POST /v1/users/%/revoke", "POST /v1/users/%/disconnect",
				"GET /v1/users/%/inbox", "GET /v1/users/%/muted", "PUT /v1/users/%/muted/c", "PUT /v1/users/%/following/a", "PUT /v1/users/a/following/%",
				"PUT /v1/users/%/blocked/b", "PUT /v1/users/b/blocked/%", "GET /v1/users/%/timeline", "GET /v1/users/%/posts", "GET /v1/users/a/posts?viewer=%")).
			and(n.bodies(letters, `POST /v1/credentials {"user":"%"}`, `POST /v1/publish {"users":["a","%"],"data":1}`, `POST /v1/posts {"author":"%","data":1}`,
				`POST /v1/posts {"author":"a","data":1,"to":["%"]}`, `POST /v1/posts {"author":"a","data":1,"mentions":["%"]}`,
				`POST /v1/boards/b/interactions {"item":"i","user":"%","kind":"like"}`))),
		{"an imported user", 255, proto.CodeInvalid, "line 2: the user is 256 bytes", n.imports(func(size int) string { return "a," + letters(size) })},
		name("a device", token("--device=").and(n.paths(letters, "GET /v1/users/a/inbox?device=%")).
			and(n.bodies(letters, `POST /v1/credentials {"user":"a","device":"%"}`, `POST /v1/boards/b/interactions {"item":"i","device":"%","kind":"like"}`))),
		name("an item", n.bodies(letters, "PUT /v1/boards/b/items/%"+published, `POST /v1/boards/b/interactions {"item":"%","user":"a","kind":"like"}`,
			`PUT /v1/boards/b/items/i {"published_at":"2020-01-01T00:00:00Z","type":"%"}`)),
		{"a board", 64, proto.CodeTooLarge, "64", n.paths(letters, "GET /v1/boards/%/top").
			and(n.bodies(letters, "PUT /v1/boards/%/items/i"+published, `POST /v1/boards/%/interactions {"item":"i","user":"a","kind":"like"}`))},
		{"a graph", 64, proto.CodeInvalid, "64", n.paths(letters, "PUT /v1/users/a/following/b?graph=%", "GET /v1/users/a/timeline?graph=%").
			and(n.sdk(func(c *client.Client, size int) error {
				_, err := c.Timeline(patient(n.t), client.TimelineQuery{Graph: letters(size)})
				return err
			}))},
		{"a user's info", 1024, proto.CodeTooLarge, "1024", n.bodies(func(size int) string { return letters(size - 2) }, `POST /v1/credentials {"user":"a","info":"%"}`)},
	}
}

// imports sends rows below a header.
func (n *cappedNode) imports(rows func(int) string) ways {
	file := func(size int) string { return "follower,followee\n" + rows(size) }
	return n.bodies(file, "POST /v1/follows %").and(ways{"buzz import": func(size int) error {
		path := filepath.Join(n.t.TempDir(), "follows.csv")
		must(0, os.WriteFile(path, []byte(file(size)), 0o600))
		return n.command("", "import", path)
	}})
}

func sessionLimits(n *cappedNode) []limit {
	const maxFrame = 65536 + 255 + 8192
	origins := func(count int) []*proto.Subscribe {
		return []*proto.Subscribe{{Pattern: "t", Cursor: times(count, func(i int) proto.Stamp { return proto.Stamp{Origin: uint64(i + 1), N: 1} })}}
	}
	cursors := n.subscribes(origins)
	sdkCursor := ways{"Go SDK": cursors["Go SDK"]}
	delete(cursors, "Go SDK")
	return []limit{
		{"a hello", 8192, proto.CodeTooLarge, "8192", n.wire(func(size int) []proto.Frame {
			token := n.credentials(n.fresh()).Token
			return frameOfSize(size, func(padding string) proto.Frame {
				return &proto.Hello{Version: proto.Version, Token: token, Client: padding}
			})
		})},
		{"a frame", maxFrame, proto.CodeTooLarge, strconv.Itoa(maxFrame), n.wire(func(size int) []proto.Frame {
			return frameOfSize(size, func(padding string) proto.Frame {
				return &proto.Request{Seq: 1, Method: proto.TimelineMethod, Data: []byte("{}" + strings.ReplaceAll(padding, "x", " "))}
			})
		})},
		{"an integer", proto.MaxInt, proto.CodeProtocol, strconv.Itoa(proto.MaxInt), n.wire(func(i int) []proto.Frame { return []proto.Frame{&proto.Subscribe{Sub: uint64(i), Pattern: "t"}} })},
		{"a cursor's origins", 256, proto.CodeProtocol, "256", cursors},
		{"a cursor's origins", 256, proto.CodeInvalid, "256", sdkCursor},
		{"a token", 7168, proto.CodeTooLarge, "7168", ways{"HTTP, then the Go SDK": n.connectsWithTokenOf}},
		{"subscriptions", 1000, proto.CodeLimit, "max-subscriptions", n.subscribes(func(count int) []*proto.Subscribe {
			return times(count, func(i int) *proto.Subscribe { return &proto.Subscribe{Pattern: "s" + strconv.Itoa(i)} })
		})},
		{"ephemeral keys", 1000, proto.CodeLimit, "1000 ephemeral", n.wire(func(count int) []proto.Frame {
			return times(count, func(i int) proto.Frame {
				return &proto.Publish{Topic: "e", Key: strconv.Itoa(i), Flags: proto.Ephemeral}
			})
		})},
		{"a user's sessions", 3, proto.CodeLimit, "max-user-sessions", ways{"Go SDK": func(count int) (err error) {
			creds := n.credentials(n.fresh())
			for i := 0; i < count && err == nil; i++ {
				_, err = n.connect(creds)
			}
			return err
		}}},
	}
}

// connectsWithTokenOf misses size by a little, away from the limit, since a token's times vary in length.
func (n *cappedNode) connectsWithTokenOf(size int) error {
	const limit, margin = 7168, 16
	size += (2*(size-limit) - 1) * margin
	request := client.CredentialsRequest{User: "a", Subscribe: times(25, func(i int) string { return strconv.Itoa(i) + letters(195) }), Device: "x"}
	short := len(must(n.backend.Credentials(patient(n.t), request)).Token)
	request.Device = letters(1 + (size-short)*3/4)
	creds, err := n.backend.Credentials(patient(n.t), request)
	if err == nil {
		_, err = n.connect(creds)
	}
	return err
}

func rateLimits(n *cappedNode) []limit {
	return []limit{
		{"a burst of publishes", 2, proto.CodeRateLimited, "publish-rate", atOnce(n.wire(func(count int) []proto.Frame {
			return times(count, func(int) proto.Frame { return &proto.Publish{Topic: "t"} })
		}))},
		{"a burst of subscribes", 3, proto.CodeRateLimited, "subscribe-rate", atOnce(ways{"QUIC": func(count int) (err error) {
			s := dialRawAt(n.t, n.clients, nil).hello(n.credentials(n.fresh()).Token)
			for err = nextAnswer(s); count > 0 && err == nil; count-- {
				err = nextAnswer(s.send(&proto.Subscribe{Sub: s.number(), Pattern: "t"}))
				s.send(&proto.Unsubscribe{Sub: s.last})
			}
			return err
		}})},
	}
}

// upTo adds one at a time, going on from where the last try ended.
func upTo(add func(i int) error) way {
	have := 0
	return func(count int) error {
		for ; have < count; have++ {
			if err := add(have); err != nil {
				return err
			}
		}
		return nil
	}
}

func nodeLimits(n *cappedNode) []limit {
	return []limit{
		{"sessions", 2, proto.CodeOverloaded, "max-sessions", ways{"Go SDK": upTo(func(int) error {
			_, err := n.connect(n.credentials(n.fresh()))
			return err
		})}},
		{"boards", 2, proto.CodeLimit, "heat-boards", ways{"HTTP": upTo(func(int) error {
			return n.call(http.MethodPut, "/v1/boards/"+n.fresh()+"/items/i", object{"published_at": time.Now()}, nil)
		})}},
	}
}

func featureLimits(n *cappedNode) []limit {
	send := func(user string) func(int) error {
		return func(int) error {
			return n.call(http.MethodPost, "/v1/publish", object{"user": user, "durable": true, "data": 1}, nil)
		}
	}
	return []limit{
		{"an inbox's messages", 20, proto.CodeLimit, "inbox-messages", ways{"HTTP": upTo(send("ann"))}},
		{"an inbox's bytes", 50000, proto.CodeLimit, "inbox-bytes", n.publishes(func(size int) proto.Publish {
			return proto.Publish{User: n.fresh(), Flags: proto.Durable, Data: make([]byte, size)}
		})},
		{"muted categories", 1000, proto.CodeLimit, "1000", ways{"HTTP": upTo(func(i int) error {
			return n.call(http.MethodPut, "/v1/users/ann/muted/"+strconv.Itoa(i), nil, nil)
		})}},
		{"follows", 20, proto.CodeLimit, "max-following", n.imports(func(count int) string {
			user := n.fresh()
			return strings.Join(times(count, func(i int) string { return user + "," + strconv.Itoa(i) }), "\n")
		}).and(ways{"HTTP": upTo(func(i int) error { return n.call(http.MethodPut, "/v1/users/ann/following/"+strconv.Itoa(i), nil, nil) })})},
		{"a post's users", 1000, proto.CodeTooLarge, "1000", n.bodies(list(`"#`+letters(251)+`"`),
			`POST /v1/posts {"author":"a","data":1,"to":[%]}`, `POST /v1/posts {"author":"a","data":1,"mentions":[%]}`,
			`POST /v1/posts {"author":"a","data":1,"to":[%],"mentions":[%]}`)},
		{"a page of posts", 100, proto.CodeInvalid, "100", n.paths(strconv.Itoa, "GET /v1/users/a/timeline?limit=%", "GET /v1/users/a/posts?limit=%").
			and(n.sdk(func(c *client.Client, count int) error {
				_, err := c.Timeline(patient(n.t), client.TimelineQuery{Limit: count})
				return err
			}))},
		{"another page", 1000, proto.CodeInvalid, "1000", n.paths(strconv.Itoa,
			"GET /v1/users/a/inbox?limit=%", "GET /v1/boards/b/top?limit=%", "GET /v1/boards/b/rising?limit=%", "GET /v1/boards/b/reviews?limit=%")},
	}
}

// ceilings are the limits on settings. The node runs with the highest that it takes.
func ceilings(n *cappedNode) []limit {
	setting := func(flag string, value int, text func(int) string) limit {
		return limit{flag, value, byCommand, flag, ways{"buzz config check": func(i int) error {
			return n.command("", "config", "check", "--queue-bytes=99999999", flag+"="+text(i))
		}}}
	}
	large := func(size int) proto.Publish { return proto.Publish{Topic: letters(4096), Data: []byte(letters(size))} }
	return []limit{
		setting("--max-payload", 8<<20, strconv.Itoa),
		setting("--max-topic", 4096, strconv.Itoa),
		setting("--max-following", 30000, strconv.Itoa),
		setting("--heat-top", 100, strconv.Itoa),
		setting("--heat-gravity", 10, strconv.Itoa),
		setting("--heat-momentum", 1, strconv.Itoa),
		setting("--heat-weights", 1000, func(points int) string { return "like=" + strconv.Itoa(points) }),
		setting("--heat-weights", 32, func(kinds int) string { return strings.ReplaceAll(list("k#=1")(kinds-4), ",", ";") }),
		{"the largest payload", 8 << 20, proto.CodeTooLarge, "max-payload", ways{
			"HTTP": n.publishes(large)["HTTP"],
			"Backend, to the Go SDK": n.sdk(func(c *client.Client, size int) error {
				p := large(size)
				events := listenTo(n.t, c, p.Topic)
				_, err := n.backend.Publish(patient(n.t), client.Message{Topic: p.Topic, Data: p.Data})
				if err == nil && len(receive(n.t, events).Data) != size {
					return errors.New("it arrived with another size")
				}
				return err
			})["Go SDK"],
			"Backend, durable": n.publishes(func(size int) proto.Publish {
				return proto.Publish{User: "ann", Flags: proto.Durable, Data: make([]byte, size)}
			})["Backend"],
		}.and(n.bodies(func(size int) string { return letters(size - 2) }, `POST /v1/posts {"author":"a","data":"%"}`))},
	}
}
