package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/buzz/buzz/client"
)

const (
	maxName = 40
	maxText = 500
)

type server struct {
	buzz *client.Backend
	db   *database
}

func (s *server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("POST /api/sessions", handler(s.signIn))
	mux.Handle("POST /api/credentials", s.signedIn(s.credentials))
	mux.Handle("GET /api/rooms", s.signedIn(s.rooms))
	mux.Handle("POST /api/rooms", s.signedIn(s.createRoom))
	mux.Handle("POST /api/rooms/{room}/members", s.signedIn(s.setMember))
	mux.Handle("DELETE /api/rooms/{room}/members", s.signedIn(s.setMember))
	mux.Handle("GET /api/rooms/{room}/messages", s.signedIn(s.messages))
	mux.Handle("POST /api/rooms/{room}/messages", s.signedIn(s.say))
	return mux
}

// signIn believes any name. Put your own login here.
func (s *server) signIn(r *http.Request) (any, error) {
	user, err := readText(r, "user", maxName)
	if err != nil {
		return nil, err
	}
	return s.db.signIn(user), nil
}

// credentials let a user hear their rooms, and say there that they are typing.
// They can't publish a message: that goes through say.
func (s *server) credentials(r *http.Request, user string) (any, error) {
	for {
		rooms := s.db.roomsOf(user)
		grants := client.CredentialsRequest{User: user}
		for _, room := range rooms {
			grants.Subscribe = append(grants.Subscribe, "room."+room.ID+".*")
			grants.Publish = append(grants.Publish, "room."+room.ID+".typing")
		}
		creds, err := s.buzz.Credentials(r.Context(), grants)
		// A removal and its refresh may have come between the reading and the
		// signing. The token would then be new enough to work, with the old grants.
		if err != nil || slices.EqualFunc(rooms, s.db.roomsOf(user), func(a, b room) bool { return a.ID == b.ID }) {
			return creds, err
		}
	}
}

func (s *server) rooms(_ *http.Request, user string) (any, error) { return s.db.roomsOf(user), nil }

func (s *server) createRoom(r *http.Request, user string) (any, error) {
	name, err := readText(r, "name", maxName)
	if err != nil {
		return nil, err
	}
	// A new grant needs no refresh: an SDK that is refused a subscription fetches a token and asks again.
	room := s.db.createRoom(user, name)
	return room, s.roomsChanged(r, user)
}

func (s *server) setMember(r *http.Request, user string) (any, error) {
	member, err := readText(r, "user", maxName)
	if err != nil {
		return nil, err
	}
	adding := r.Method == http.MethodPost
	members, err := s.db.setMember(r.PathValue("room"), user, member, adding)
	if err != nil {
		return nil, err
	}
	if adding {
		return members, s.roomsChanged(r, members...)
	}
	// The member's token still names the room. This ends it, whatever their client does.
	if err := s.buzz.Refresh(r.Context(), member); err != nil {
		return nil, fmt.Errorf("they may still hear the room, so remove them again: %w", err)
	}
	return members, errors.Join(s.roomsChanged(r, member), s.roomsChanged(r, members...))
}

// roomsChanged tells every session of these users to load their rooms again.
func (s *server) roomsChanged(r *http.Request, users ...string) error {
	for _, user := range users {
		if _, err := s.buzz.Publish(r.Context(), client.Message{User: user, Data: []byte(`"rooms"`)}); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) messages(r *http.Request, user string) (any, error) {
	return s.db.messages(r.PathValue("room"), user)
}

// say vets a message, saves it, and only then publishes it.
func (s *server) say(r *http.Request, user string) (any, error) {
	text, err := readText(r, "text", maxText)
	if err != nil {
		return nil, err
	}
	id := r.PathValue("room")
	m, err := s.db.addMessage(id, user, text)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	// With an ID, the SDK can send it again after a lost connection, and it arrives once.
	event := client.Message{Topic: "room." + id + ".messages", ID: fmt.Sprint(m.N), Data: data}
	if _, err := s.buzz.Publish(r.Context(), event); err != nil {
		return nil, fmt.Errorf("it is saved, but others may see it only when they next load the room: %w", err)
	}
	return m, nil
}
