// Terminal is a native client of the chat in ../chat. It prints one room's
// messages, and says each line of its standard input there.
//
// Like any app on a user's device, it never holds buzz's API key.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

func main() {
	url := flag.String("chat", "http://127.0.0.1:8080", "the URL of the chat's backend")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 2 {
		log.Fatal("usage: terminal [-chat URL] USER ROOM")
	}
	if err := run(&backend{url: *url}, flag.Arg(0), flag.Arg(1)); !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(chat *backend, user, name string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	id, err := chat.join(ctx, user, name)
	if err != nil {
		return err
	}
	buzz, err := client.Connect(client.Options{
		Credentials: func(ctx context.Context) (creds proto.Credentials, err error) {
			err = chat.call(ctx, http.MethodPost, "credentials", nil, &creds)
			return creds, err
		},
		OnState: func(s client.State) {
			if s.Status == client.Connected {
				log.Printf("connected over %s", s.Transport)
			} else if s.Err != nil {
				log.Printf("%s: %v", s.Status, s.Err)
			}
		},
	})
	if err != nil {
		return err
	}
	defer buzz.Close()

	ended := make(chan error, 2)
	room := &room{chat: chat, path: "rooms/" + id + "/messages"}
	if _, err := buzz.Subscribe("room."+id+".messages", client.SubscribeOptions{
		OnSubscribed: func() { room.load(ctx) },
		OnGap:        func(client.Gap) { room.load(ctx) },
		OnEvent:      func(e client.Event) { room.hear(ctx, e) },
		OnError:      func(err error) { ended <- fmt.Errorf("out of the room: %w", err) },
	}); err != nil {
		return err
	}
	go func() {
		lines := bufio.NewScanner(os.Stdin)
		for lines.Scan() {
			room.say(ctx, lines.Text())
		}
		if err := lines.Err(); err != nil {
			ended <- err
		}
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
