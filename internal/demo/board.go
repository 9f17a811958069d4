package demo

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const (
	boardPath  = "/v1/boards/demo"
	boardTopic = "$boards.demo.top"
	boardTick  = time.Second
	// A story is replaced after storyLife ticks, so the board keeps moving and no story's likes make a step.
	storyLife = 96
	botLikes  = 1000
)

// stories are the board's items. They and their readers are made up.
var stories = []string{
	"Otters learn to juggle", "A bridge made of paper", "The slowest train race", "Bread from a solar oven",
	"Mapping a city by smell", "One pixel, ten years", "Bees that count", "A library on a barge",
}

// board is the demo's trending board, reached through the HTTP API.
type board struct{ api }

type interaction struct {
	Item string `json:"item"`
	User string `json:"user"`
	Kind string `json:"kind"`
}

// like sends one like from each user, and returns the API's answer.
func (b board) like(ctx context.Context, story string, users ...string) ([]byte, error) {
	batch := make([]interaction, len(users))
	for i, user := range users {
		batch[i] = interaction{story, user, "like"}
	}
	return b.call(ctx, http.MethodPost, boardPath+"/interactions", batch)
}

func strangers(n int) []string {
	users := make([]string, n)
	for i := range users {
		users[i] = rand.Text()
	}
	return users
}

// run posts each story afresh in turn, and has readers like each at a pace of its own.
func (b board) run(ctx context.Context) error {
	ticker := time.NewTicker(boardTick)
	defer ticker.Stop()
	pace := make([]int, len(stories))
	for step := 0; ; step++ {
		for i, story := range stories {
			if step == 0 || step%storyLife == (i+1)*storyLife/len(stories)-1 {
				pace[i] = 2 + mathrand.IntN(6)
				if err := b.post(ctx, story); err != nil {
					return err
				}
			}
			if _, err := b.like(ctx, story, strangers(mathrand.IntN(pace[i]))...); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

func (b board) post(ctx context.Context, story string) error {
	path := boardPath + "/items/" + url.PathEscape(story)
	if _, err := b.call(ctx, http.MethodDelete, path, nil); err != nil {
		return err
	}
	_, err := b.call(ctx, http.MethodPut, path, map[string]any{"published_at": time.Now()})
	return err
}

// ServeHTTP likes a story as the page's guest, or as a crowd of bots.
func (b board) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	story, users := query.Get("story"), []string{query.Get("user")}
	if !slices.Contains(stories, story) || !guestName.MatchString(users[0]) {
		http.Error(w, "name one of the board's stories, and a guest", http.StatusBadRequest)
		return
	}
	if query.Has("bots") {
		users = strangers(botLikes)
	}
	answer, err := b.like(r.Context(), story, users...)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(answer)
}
