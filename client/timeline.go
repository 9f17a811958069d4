package client

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/buzz/buzz/proto"
)

// Post is a post in the user's timeline.
type Post struct {
	// ID orders posts, when compared as text.
	ID     string `json:"id"`
	Author string `json:"author"`
	// Data is the JSON value that was posted, byte for byte.
	Data json.RawMessage `json:"data"`
	Time time.Time       `json:"time"`
	// Visibility is "followers", "listed", or empty for everyone.
	Visibility string   `json:"visibility"`
	Mentions   []string `json:"mentions"`
}

// TimelineQuery selects a page. All its fields are optional.
type TimelineQuery struct {
	// Graph names a relation graph other than the default.
	Graph string `json:"graph,omitempty"`
	// Limit is from 1 to 100. The default is 10.
	Limit int `json:"limit,omitempty"`
	// Cursor is the Next of the page before.
	Cursor string `json:"cursor,omitempty"`
	// NewerThan is a post's ID. The pages end just above it.
	NewerThan string `json:"newer_than,omitempty"`
}

// TimelinePage is a run of posts, newest first.
type TimelinePage struct {
	Posts []Post `json:"posts"`
	// Next is the cursor of the page after, or empty at the end.
	Next string `json:"next"`
}

// Timeline reads a page of the user's home timeline.
func (c *Client) Timeline(ctx context.Context, q TimelineQuery) (page TimelinePage, err error) {
	request, err := json.Marshal(q)
	if err != nil {
		return page, err
	}
	reply, err := c.Request(ctx, proto.TimelineMethod, request)
	if err != nil {
		return page, err
	}
	err = json.Unmarshal(reply, &page)
	return page, err
}

// TimelineOptions are the handlers of WatchTimeline. All are optional.
type TimelineOptions struct {
	// OnPost gets new posts, oldest first.
	OnPost func(Post)
	// OnDelete gets the ID of a post that has been deleted.
	OnDelete func(id string)
	// OnGap says that posts or deletions may have been missed, as after any
	// reconnect. Read the timeline again.
	OnGap func(Gap)
	// OnError is called if the server refuses or ends the subscription, or sends what is not a post.
	OnError func(error)
}

// WatchTimeline subscribes to the user's home timeline over a graph, or over the
// default one if graph is empty. To miss nothing, read the first page once it is Ready.
func (c *Client) WatchTimeline(graph string, opts TimelineOptions) (*Subscription, error) {
	return c.Subscribe(proto.HomeTopic(graph), SubscribeOptions{OnEvent: opts.handle, OnGap: opts.OnGap, OnError: opts.OnError})
}

func (opts TimelineOptions) handle(e Event) {
	var change struct {
		Post
		Deleted bool `json:"deleted"`
	}
	switch err := e.JSON(&change); {
	case err != nil && opts.OnError != nil:
		opts.OnError(fmt.Errorf("buzz: reading a post: %w", err))
	case err == nil && change.Deleted && opts.OnDelete != nil:
		opts.OnDelete(change.ID)
	case err == nil && !change.Deleted && opts.OnPost != nil:
		opts.OnPost(change.Post)
	}
}
