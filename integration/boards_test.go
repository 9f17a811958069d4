package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

const newsBoard = "/v1/boards/news"

func likesOf(item string, first, n int) (batch []map[string]string) {
	for i := first; i < first+n; i++ {
		batch = append(batch, map[string]string{"item": item, "user": fmt.Sprint("u", i), "device": fmt.Sprint("d", i), "kind": "like"})
	}
	return batch
}

func (n *testNode) putItem(board, id string, age time.Duration) {
	n.t.Helper()
	n.mustCall(http.MethodPut, board+"/items/"+id, map[string]any{"published_at": time.Now().Add(-age)}, nil)
}

func (n *testNode) explainItem(board, id string) (e heat.Explanation) {
	n.t.Helper()
	n.mustCall(http.MethodGet, board+"/items/"+id, nil, &e)
	return e
}

func TestABoardRanksPublishesAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(c *node.Config) { c.Boards.HeatMomentum = 0 })
	c := n.connect(proto.Grants{User: "ann", Subscribe: []string{"$boards.news.*"}}, client.Options{})
	lists := listenTo(t, c, "$boards.news.top")
	n.putItem(newsBoard, "old", 10*time.Hour)
	n.putItem(newsBoard, "a%2Fb", time.Hour)
	n.mustCall(http.MethodPost, newsBoard+"/interactions", append(likesOf("old", 0, 50), likesOf("a/b", 0, 11)...), nil)
	for page := (heat.Page{}); len(page.Items) != 2 || page.Items[1].Score == 0; {
		if e := receive(t, lists); json.Unmarshal(e.Data, &page) != nil || e.Key != "top" {
			t.Fatalf("event %+v", e)
		}
	}
	_ = c.Close()

	n.restart()
	var first, second heat.Page
	n.mustCall(http.MethodGet, newsBoard+"/top?limit=1", nil, &first)
	n.mustCall(http.MethodGet, newsBoard+"/top?cursor="+first.Next, nil, &second)
	if got := first.Items[0]; got.ID != "a/b" || math.Abs(got.Score*math.Pow(3, 1.8)-10) > 0.2 || second.Items[0].ID != "old" || second.Next != "" {
		t.Errorf("pages %+v and %+v", first, second)
	}
	for _, step := range [][2]string{
		{`{"item":"old","user":"u1","device":"other","kind":"like"}`, `{"status":"duplicate"}`},
		{`[{"item":"old","user":"u1","kind":"like","undo":true},{"item":"old","user":"u2","device":"","kind":"share","time":"2020-01-01T00:00:00Z"}]`,
			`[{"status":"undone"},{"status":"counted"}]`},
		{`[]`, `[]`},
	} {
		if a := n.call(http.MethodPost, newsBoard+"/interactions", step[0]); string(a.body) != step[1] {
			t.Errorf("%s: %s", step[0], a.body)
		}
	}
	if e := n.explainItem(newsBoard, "old"); e.Points != 53 || e.Discounted.SameAccount != 1 {
		t.Errorf("%+v", e)
	}
	if removed, after := n.call(http.MethodDelete, newsBoard+"/items/old", nil), n.call(http.MethodGet, newsBoard+"/items/old", nil); removed.status != http.StatusNoContent || after.status != http.StatusNotFound {
		t.Errorf("removing answered %d, and then reading %d", removed.status, after.status)
	}
}

func TestAStepIsAnnouncedAndHeldUntilApproved(t *testing.T) {
	t.Parallel()
	hooks := make(chan []byte, 16)
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { hooks <- must(io.ReadAll(r.Body)) }))
	t.Cleanup(backend.Close)
	n := startNode(t, func(c *node.Config) {
		c.Webhooks.WebhookURL, c.Webhooks.WebhookSecret = backend.URL, "whsec_"+strings.Repeat("abcd", 8)
	})
	n.putItem(newsBoard, "a", 0)
	n.mustCall(http.MethodPost, newsBoard+"/interactions", likesOf("a", 0, 1000), nil)
	var hook struct {
		Type string
		Data heat.Announcement
	}
	if body := receive(t, hooks); json.Unmarshal(body, &hook) != nil || hook.Type != "board.review" || hook.Data.Board != "news" || hook.Data.HeldPoints != 1000 {
		t.Errorf("webhook %s", body)
	}
	n.restart()
	var queue heat.ReviewPage
	if n.mustCall(http.MethodGet, newsBoard+"/reviews", nil, &queue); len(queue.Reviews) != 1 || n.explainItem(newsBoard, "a").Score != 0 {
		t.Errorf("queue %+v", queue)
	}
	var e heat.Explanation
	if n.mustCall(http.MethodPost, newsBoard+"/reviews/a/approve", nil, &e); e.Points != 1000 {
		t.Errorf("%+v", e)
	}
	if a := n.call(http.MethodPost, newsBoard+"/reviews/a/reject", nil); a.status != http.StatusNotFound {
		t.Errorf("a second decision: %d %s", a.status, a.body)
	}
}

func TestABadBoardCallNamesItsCauseAndCountsNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putItem(newsBoard, "a", 0)
	const good = `{"item":"a","user":"u","kind":"like"}`
	refused := func(method, path string, body any, want string) {
		t.Helper()
		if a := n.call(method, path, body); a.status/100 != 4 || !strings.Contains(string(a.body), want) {
			t.Errorf("%s %s %.80v: %d %s", method, path, body, a.status, a.body)
		}
	}
	for bad, want := range map[string]string{
		`{"item":"a","user":"u","kind":"poke"}`:       `interaction 1: kind \"poke\"`,
		`{"item":"a","kind":"like"}`:                  "a user or a device",
		`{"item":"a","user":7}`:                       "user must be a string",
		`{"weight":9}`:                                `unknown field \"weight\"`,
		`{"undo":"yes"}`:                              "true or false",
		`{"time":"today"}`:                            "RFC 3339",
		`{"user_since":"0001-01-01T00:00:00Z"}`:       "after 1970",
		`{"item":"` + strings.Repeat("x", 999) + `"}`: "999 bytes",
		`{"item"`: "not JSON",
	} {
		refused(http.MethodPost, newsBoard+"/interactions", "["+good+","+bad+"]", want)
	}
	refused(http.MethodPost, newsBoard+"/interactions", likesOf("a", 0, 1001), "max-batch-events")
	refused(http.MethodPost, "/v1/boards/"+strings.Repeat("b", 65)+"/interactions", good, "the limit is 64")
	refused(http.MethodPut, newsBoard+"/items/a", `{}`, "published_at")
	refused(http.MethodPut, newsBoard+"/items/%FF", `{"published_at":"2020-01-01T00:00:00Z"}`, "UTF-8")
	refused(http.MethodPut, newsBoard+"/items/a", `{"published_at":"2020-01-01T00:00:00Z","audience":-1}`, "audience")
	refused(http.MethodGet, newsBoard+"/top?limit=0", nil, "limit")
	refused(http.MethodGet, newsBoard+"/rising?cursor=zz-1", nil, "cursor")

	var e heat.Explanation
	n.mustCall(http.MethodPut, newsBoard+"/items/a", `{"published_at":"9999-12-31T23:59:59-12:00"}`, &e)
	if e.Points != 0 || e.PublishedAt.After(time.Now()) {
		t.Errorf("%+v", e)
	}
	if a := n.call(http.MethodGet, "/v1/boards/none/top", nil); string(a.body) != `{"items":[]}` {
		t.Errorf("a board that is not there: %s", a.body)
	}
}
