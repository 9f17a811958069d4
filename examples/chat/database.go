package main

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
)

// recent is how many of a room's messages a client loads.
const recent = 100

// errNoRoom is the same for a room that doesn't exist and for somebody else's.
var errNoRoom = refusal{http.StatusNotFound, "you are not in that room"}

type room struct {
	// ID is the server's own and has only letters and digits, so it is safe in a topic.
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Owner   string   `json:"owner"`
	Members []string `json:"members"` // replaced whole, so copies may share it

	messages []message
}

type message struct {
	// N counts from 1 in each room. Clients merge what they load and what is pushed by it.
	N    int    `json:"n"`
	User string `json:"user"`
	Text string `json:"text"`
}

// database stands in for yours. It is in memory, and knows nothing of buzz.
type database struct {
	mu       sync.Mutex
	sessions map[string]string // to users
	rooms    []*room
}

func newDatabase() *database { return &database{sessions: map[string]string{}} }

func (db *database) signIn(user string) (session string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	session = rand.Text()
	db.sessions[session] = user
	return session
}

func (db *database) user(session string) string {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.sessions[session]
}

func (db *database) createRoom(owner, name string) room {
	db.mu.Lock()
	defer db.mu.Unlock()
	r := &room{ID: rand.Text(), Name: name, Owner: owner, Members: []string{owner}}
	db.rooms = append(db.rooms, r)
	return *r
}

func (db *database) roomsOf(user string) []room {
	db.mu.Lock()
	defer db.mu.Unlock()
	rooms := []room{}
	for _, r := range db.rooms {
		if slices.Contains(r.Members, user) {
			rooms = append(rooms, *r)
		}
	}
	return rooms
}

// inRoom runs f on a room, if user is a member.
func (db *database) inRoom(id, user string, f func(*room) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	i := slices.IndexFunc(db.rooms, func(r *room) bool { return r.ID == id && slices.Contains(r.Members, user) })
	if i < 0 {
		return errNoRoom
	}
	return f(db.rooms[i])
}

// setMember adds or removes a member, and returns the members that result.
func (db *database) setMember(id, by, member string, in bool) (members []string, err error) {
	err = db.inRoom(id, by, func(r *room) error {
		if by != r.Owner || member == r.Owner {
			return refusal{http.StatusForbidden, "only the owner changes a room's members, and the owner stays"}
		}
		members = slices.DeleteFunc(slices.Clone(r.Members), func(m string) bool { return m == member })
		if in {
			members = append(members, member)
		}
		r.Members = members
		return nil
	})
	return members, err
}

func (db *database) addMessage(id, user, text string) (m message, err error) {
	err = db.inRoom(id, user, func(r *room) error {
		m = message{N: len(r.messages) + 1, User: user, Text: text}
		r.messages = append(r.messages, m)
		return nil
	})
	return m, err
}

func (db *database) messages(id, user string) (last []message, err error) {
	err = db.inRoom(id, user, func(r *room) error {
		last = append([]message{}, r.messages[max(0, len(r.messages)-recent):]...)
		return nil
	})
	return last, err
}
