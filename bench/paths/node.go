package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"

	"github.com/coder/websocket"

	"github.com/buzz/buzz/bench/internal/system"
	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

const embedded, mongoDB = "Embedded", "MongoDB"

// node is a running buzz, and what a trial has connected to it.
type node struct {
	*system.Server
	backend *client.Backend
	// page is the browser's control connection, once a row has needed it.
	page    *websocket.Conn
	life    context.Context
	names   int
	hangUps []func()
	rooms   map[int]bool
}

func withNode(ctx context.Context, store string, do func(*node) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A client's rates would otherwise be what is measured.
	site := system.Site{Host: "127.0.0.1", APIHost: "127.0.0.1", BuzzEnv: []string{"BUZZ_PUBLISH_RATE=10000000", "BUZZ_SUBSCRIBE_RATE=10000000"}}
	if site.Dir, err = os.MkdirTemp("", "buzz-paths"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(site.Dir)) }()
	if store == mongoDB {
		mongod, err := storetest.StartMongod()
		if err != nil {
			return err
		}
		defer mongod.Stop()
		site.BuzzEnv = append(site.BuzzEnv, "BUZZ_STORE="+mongod.Config().Store)
	}
	buzz := system.All[system.Buzz]
	site.Bin = site.Dir
	if err := buzz.Program().Build(ctx, site.Bin); err != nil {
		return err
	}
	n := &node{life: ctx, rooms: map[int]bool{}}
	if n.Server, err = system.Start(ctx, buzz, site, 0, nil); err != nil {
		return err
	}
	defer n.Close()
	if n.backend, err = n.Site.Backend(ctx); err != nil {
		return err
	}
	return do(n)
}

// name is one that no trial has used.
func (n *node) name() string {
	n.names++
	return "n" + strconv.Itoa(n.names)
}

// hangUp ends what the trial started.
func (n *node) hangUp() {
	for _, hangUp := range n.hangUps {
		hangUp()
	}
	n.hangUps = nil
}

func (n *node) credentials(ctx context.Context, user string) (proto.Credentials, error) {
	all := []string{">"}
	return n.backend.Credentials(ctx, client.CredentialsRequest{User: user, Subscribe: all, Publish: all})
}

// profile starts a CPU profile if one was asked for, and returns a wait for it.
func (n *node) profile(ctx context.Context) (wait func()) {
	done := make(chan error, 1)
	if *profile == "" {
		return func() {}
	}
	go func() {
		data, err := n.Get(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", max(duration.Seconds(), 1)))
		done <- errors.Join(err, os.WriteFile(*profile, data, 0o600))
	}()
	return func() {
		if err := <-done; err != nil {
			fmt.Fprintln(os.Stderr, "no profile:", err)
		}
	}
}

// payload is size bytes of JSON: a string of random letters, which no store can compress much.
func payload(size int) []byte {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 ."
	data := make([]byte, size)
	for i := range data {
		data[i] = letters[rand.IntN(len(letters))]
	}
	data[0], data[size-1] = '"', '"'
	return data
}

// messages are count like m, of size bytes each. vary, if set, changes each.
func messages(m client.Message, count, size int, vary func(*client.Message, string)) []client.Message {
	all := make([]client.Message, count)
	for i := range all {
		all[i] = m
		if all[i].Data = payload(size); vary != nil {
			vary(&all[i], strconv.Itoa(i))
		}
	}
	return all
}

func withKey(m *client.Message, i string)   { m.Key = i }
func withTopic(m *client.Message, i string) { m.Topic += "." + i }

// steps runs each until one fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
