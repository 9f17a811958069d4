package integration

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func (n *testNode) post(body string) string {
	n.t.Helper()
	var answer struct{ ID string }
	n.mustCall(http.MethodPost, "/v1/posts", body, &answer)
	return answer.ID
}

func dataOf(page client.TimelinePage) string {
	var all []string
	for _, p := range page.Posts {
		all = append(all, string(p.Data))
	}
	return strings.Join(all, " ")
}

// wantPage checks the data of a page's posts, and returns its next.
func (n *testNode) wantPage(path, want string) string {
	n.t.Helper()
	var page client.TimelinePage
	if n.mustCall(http.MethodGet, path, nil, &page); dataOf(page) != want {
		n.t.Fatalf("%s has %q, not %q", path, dataOf(page), want)
	}
	return page.Next
}

// watchHome gives each post's data, "deleted ID" and "gap".
func watchHome(t *testing.T, c *client.Client, graph string) <-chan string {
	t.Helper()
	told := make(chan string, 1000)
	sub := must(c.WatchTimeline(graph, client.TimelineOptions{
		OnPost:   func(p client.Post) { told <- string(p.Data) },
		OnDelete: func(id string) { told <- "deleted " + id },
		OnGap:    func(client.Gap) { told <- "gap" },
	}))
	if err := sub.Ready(patient(t)); err != nil {
		t.Fatal(err)
	}
	return told
}

func wantTold(t *testing.T, told <-chan string, want ...string) {
	t.Helper()
	for _, next := range want {
		if got := receive(t, told); got != next {
			t.Fatalf("the timeline told of %s, not %s", got, next)
		}
	}
}

func TestTimelineOverHTTP(t *testing.T) {
	n := startNode(t)
	const home, exact = "/v1/users/auth0%7Cann%2F1/timeline", `{ "n": 9007199254740993, "big": 1e999, "s": "<\u00e9>" }`
	first := n.post(`{"author":"bob","data":` + exact + `}`)
	n.mustCall(http.MethodPut, "/v1/users/auth0%7Cann%2F1/following/bob", nil, nil)
	n.mustCall(http.MethodPut, "/v1/users/auth0%7Cann%2F1/following/cy?graph=games", nil, nil)
	keyed := `{"author":"bob","data":null,"visibility":"followers","idempotency_key":"k"}`
	if id, again := n.post(keyed), n.post(keyed); id != again || id <= first {
		t.Errorf("the ids are %s, %s and %s", first, id, again)
	}
	n.post(`{"author":"bob","data":"secret","to":["cy"]}`)
	n.post(`{"author":"cy","data":"game"}`)
	mention := n.post(`{"author":"dee","data":"hi","mentions":["auth0|ann/1"]}`)

	next := n.wantPage(home+"?limit=2", `"hi" null`)
	if n.wantPage(home+"?limit=2&cursor="+next, exact) != "" {
		t.Error("the last page has a next")
	}
	next = n.wantPage(home+"?limit=1&newer_than="+first, `"hi"`)
	if n.wantPage(home+"?cursor="+next, "null") != "" {
		t.Error("the last newer page has a next")
	}
	n.wantPage(home+"?graph=games", `"game"`)
	n.wantPage("/v1/users/bob/posts", `"secret" null `+exact)
	n.wantPage("/v1/users/bob/posts?viewer=cy", `"secret" `+exact)
	n.wantPage("/v1/users/bob/posts?viewer=", exact)

	n.mustCall(http.MethodDelete, "/v1/posts/"+mention, nil, nil)
	n.mustCall(http.MethodPut, "/v1/users/bob/blocked/auth0%7Cann%2F1", nil, nil)
	if a := n.call(http.MethodGet, home, nil); string(a.body) != `{"posts":[]}` {
		t.Errorf("an empty timeline is %s", a.body)
	}
	for want, a := range map[string]apiAnswer{
		"data":         n.call(http.MethodPost, "/v1/posts", `{"author":"a"}`),
		"colour":       n.call(http.MethodPost, "/v1/posts", `{"author":"a","data":1,"colour":1}`),
		"author can't": n.call(http.MethodPost, "/v1/posts", `{"author":5,"data":1}`),
		"JSON array":   n.call(http.MethodPost, "/v1/posts", `[]`),
		"max-payload":  n.call(http.MethodPost, "/v1/posts", `{"author":"a","data":"`+strings.Repeat("x", 65536)+`"}`),
		"post's id":    n.call(http.MethodDelete, "/v1/posts/7", nil),
		"limit":        n.call(http.MethodGet, home+"?limit=0", nil),
		"line 2":       n.call(http.MethodPost, "/v1/follows", "follower,followee\nann\n"),
	} {
		if a.status/100 != 4 || !bytes.Contains(a.body, []byte(want)) {
			t.Errorf("want a refusal about %q, got %d %s", want, a.status, a.body)
		}
	}
}

func TestLiveTimeline(t *testing.T) {
	n := startNode(t)
	say := func(author string, data int, more string) string {
		return n.post(fmt.Sprintf(`{"author":%q,"data":%d%s}`, author, data, more))
	}
	n.mustCall(http.MethodPut, "/v1/users/ann/following/bob", nil, nil)
	ann := n.connect(proto.Grants{User: "ann"}, client.Options{})
	home, games := watchHome(t, ann, ""), watchHome(t, ann, "games")

	first := say("bob", 1, "")
	say("bob", -1, `,"to":["cy"]`)
	say("cy", -2, "")
	say("cy", 2, `,"mentions":["ann"]`)
	n.mustCall(http.MethodPut, "/v1/users/ann/following/cy", nil, nil)
	say("cy", 3, `,"visibility":"followers"`)
	n.mustCall(http.MethodDelete, "/v1/posts/"+first, nil, nil)
	n.mustCall(http.MethodDelete, "/v1/users/ann/following/bob", nil, nil)
	say("bob", -3, "")
	n.mustCall(http.MethodPut, "/v1/users/ann/blocked/cy", nil, nil)
	say("cy", -4, `,"mentions":["ann"]`)
	own := say("ann", 4, "")
	wantTold(t, home, "1", "2", "3", "deleted "+first, "4")
	wantTold(t, games, "4")

	if err := ann.Suspend(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "nobody listens", func() bool {
		return bytes.Contains(n.call(http.MethodGet, "/metrics", nil).body, []byte("\nbuzz_feed_listeners 0\n"))
	})
	say("ann", 5, "")
	ann.Resume()
	wantTold(t, home, "gap")
	if page := must(ann.Timeline(patient(t), client.TimelineQuery{NewerThan: own})); dataOf(page) != "5" || page.Posts[0].Time.IsZero() {
		t.Errorf("after the gap, the newer posts are %+v", page)
	}
	say("ann", 6, "")
	wantTold(t, home, "6")
	n.restart()
	wantTold(t, home, "gap")
	say("ann", 7, "")
	wantTold(t, home, "7")
}

func TestASlowReaderOfATimelineIsToldWhatWasShed(t *testing.T) {
	n := startNode(t, func(c *node.Config) { c.Queue.QueueBytes, c.Queue.QueueBurst = 64<<10, 0 })
	const posts = 30
	release, counted := make(chan struct{}), make(chan uint64, posts)
	sub := must(n.connect(proto.Grants{User: "ann"}, client.Options{}).WatchTimeline("", client.TimelineOptions{
		OnPost: func(client.Post) { <-release; counted <- 0 },
		OnGap:  func(g client.Gap) { counted <- g.Count },
	}))
	if err := sub.Ready(patient(t)); err != nil {
		t.Fatal(err)
	}
	for range posts {
		n.post(`{"author":"ann","data":"` + strings.Repeat("x", 40_000) + `"}`)
	}
	close(release)
	var total, shed uint64
	for total < posts {
		count := receive(t, counted)
		total, shed = total+max(count, 1), shed+count
	}
	if total != posts || shed == 0 {
		t.Errorf("%d posts are accounted for, %d of them as shed", total, shed)
	}
}

func TestASessionReachesOnlyItsOwnTimeline(t *testing.T) {
	n := startNode(t, func(c *node.Config) { c.PublicSubscribe = []string{">"} })
	loggedOut := n.connect(proto.Grants{}, client.Options{Credentials: client.Fixed(n.credentials(proto.Grants{}))})
	ann := n.connect(everything("ann"), client.Options{})
	watch := func(c *client.Client, graph string) error {
		return must(c.WatchTimeline(graph, client.TimelineOptions{})).Ready(patient(t))
	}
	ask := func(c *client.Client, query string) error {
		_, err := c.Request(patient(t), proto.TimelineMethod, []byte(query))
		return err
	}
	_, published := ann.Publish(patient(t), proto.HomeTopic(""), []byte("{}"), client.PublishOptions{})
	for want, err := range map[string]error{
		"no grant":      watch(loggedOut, ""),
		"logged-out":    ask(loggedOut, ""),
		"letters":       watch(ann, "*"),
		"unknown field": ask(ann, `{"user":"bob"}`),
		"limit can't":   ask(ann, `{"limit":"5"}`),
		"the server's":  published,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal about %q, got %v", want, err)
		}
	}
}

func TestImportCommand(t *testing.T) {
	n, file := startNode(t), filepath.Join(t.TempDir(), "follows.csv")
	text := "\ufeffOur follows\r\n\r\nFollowee;Follower\r\n"
	for i := range 5001 {
		text += fmt.Sprintf("\"a;%d\";u%d\r\n", i, i%100)
	}
	run := func(text string) *process {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return startProcess(t, []string{"BUZZ_API_KEY=" + n.APIKey()}, "import", "--api", n.APIURL(), "--graph", "friends", file)
	}
	n.post(`{"author":"a;0","data":1}`)
	n.post(`{"author":"a;5000","data":2}`)
	if _, err := run(text + "nobody;\r\n").finish(""); err == nil || !strings.Contains(err.Error(), "line 5005") {
		t.Errorf("a bad row gave %v", err)
	}
	n.wantPage("/v1/users/u0/timeline?graph=friends", "")
	p := run(text)
	if out, err := p.finish(""); err != nil || out != "imported 5001 follows" || drain(p.stderr) != "5000 of 5001 (99%)\n5001 of 5001 (100%)" {
		t.Errorf("the import said %q, %v", out, err)
	}
	n.wantPage("/v1/users/u0/timeline?graph=friends", "2 1")
}

func TestPromiseDurablePostsAndFollowsSurviveKill(t *testing.T) {
	const key = "the key of a node that is about to be killed"
	data := t.TempDir()
	serve := func() (*process, string) {
		p := startProcess(t, []string{"BUZZ_API_KEY=" + key}, "serve", "--data", data, "--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0")
		for {
			if _, rest, ok := strings.Cut(receive(t, p.stderr), " api="); ok {
				return p, strings.Fields(rest)[0]
			}
		}
	}
	call := func(method, url, body string) bool {
		req := must(http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body)))
		req.Header.Set("Authorization", "Bearer "+key)
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}
	var answered []string
	for round := range 3 {
		p, api := serve()
		results := make(chan string)
		for worker := range 4 {
			go func() {
				for i, ok := 0, true; ok; i++ {
					author := fmt.Sprintf("a%d-%d-%d", round, worker, i)
					if ok = call(http.MethodPut, api+"/v1/users/ann/following/"+author, "") &&
						call(http.MethodPost, api+"/v1/posts", `{"author":"`+author+`","data":1}`); ok {
						results <- author
					}
				}
				results <- ""
			}()
		}
		for count, running := 0, 4; running > 0; count++ {
			if author := receive(t, results); author == "" {
				running--
			} else if answered = append(answered, author); count == 20 {
				_ = p.cmd.Process.Kill()
			}
		}
		p.exitCode()
	}
	n := startNode(t, func(c *node.Config) { c.Data = data })
	total := len(answered)
	for page, more := (client.TimelinePage{}), true; more; more = page.Next != "" {
		path := "/v1/users/ann/timeline?cursor=" + page.Next
		page = client.TimelinePage{}
		n.mustCall(http.MethodGet, path, nil, &page)
		for _, p := range page.Posts {
			answered = slices.DeleteFunc(answered, func(author string) bool { return author == p.Author })
		}
	}
	if len(answered) > 0 || total < 60 {
		t.Errorf("of %d posts and follows that were answered, these are lost: %v", total, answered)
	}
}
