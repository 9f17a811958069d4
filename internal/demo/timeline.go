package demo

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const (
	postEvery   = 1500 * time.Millisecond
	maxPostText = 280
)

// bots post by themselves, and guests may follow them.
var bots = []struct{ name, format string }{
	{"weather", "Wind is at %d km/h"},
	{"trains", "The next train leaves in %d minutes"},
	{"scores", "The home side has %d points"},
}

// timelines is the demo's use of the API for follows and posts.
type timelines struct{ api }

func (t timelines) post(ctx context.Context, author, text string) error {
	_, err := t.call(ctx, http.MethodPost, "/v1/posts", map[string]string{"author": author, "data": text})
	return err
}

func (t timelines) runBots(ctx context.Context) error {
	for turn := 0; ; turn++ {
		bot := bots[turn%len(bots)]
		if err := t.post(ctx, bot.name, fmt.Sprintf(bot.format, 2+rand.IntN(58))); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(postEvery):
		}
	}
}

// ServeHTTP lets a guest post, and follow or unfollow a bot. An app would take the user from its login.
func (t timelines) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, bot := r.PathValue("user"), r.PathValue("bot")
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4*maxPostText))
	switch isBot := slices.ContainsFunc(bots, func(b struct{ name, format string }) bool { return b.name == bot }); {
	case err != nil, !guestName.MatchString(user), bot != "" && !isBot:
		http.Error(w, "only a guest may post a short text, or follow a bot", http.StatusBadRequest)
		return
	case isBot:
		_, err = t.call(r.Context(), r.Method, "/v1/users/"+user+"/following/"+bot, nil)
	default:
		err = t.post(r.Context(), user, string(text))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}
