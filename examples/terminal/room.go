package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/buzz/buzz/client"
)

// message holds no control characters: the backend refuses them.
type message struct {
	N          int
	User, Text string
}

// room prints each message once, in order.
type room struct {
	chat *backend
	path string
	last int // needs no lock: a client's handlers run one at a time
}

func (r *room) hear(ctx context.Context, e client.Event) {
	var m message
	// Two messages that were saved together may be published in either order.
	if e.JSON(&m) != nil || m.N > r.last+1 {
		r.load(ctx)
		return
	}
	r.print(m)
}

func (r *room) load(ctx context.Context) {
	var messages []message
	if err := r.chat.call(ctx, http.MethodGet, r.path, nil, &messages); err != nil {
		log.Print("messages may be missing: ", err)
	}
	for _, m := range messages {
		r.print(m)
	}
}

func (r *room) print(m message) {
	if m.N > r.last {
		r.last = m.N
		fmt.Printf("%s: %s\n", m.User, m.Text)
	}
}

func (r *room) say(ctx context.Context, text string) {
	if err := r.chat.call(ctx, http.MethodPost, r.path, map[string]string{"text": text}, new(message)); err != nil {
		log.Print(err)
	}
}
