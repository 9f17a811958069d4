package integration

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

func wantProblem(t *testing.T, a apiAnswer, status int, cause string) {
	t.Helper()
	var p struct {
		Status              int
		Title, Code, Detail string
	}
	if json.Unmarshal(a.body, &p) != nil || a.header.Get("Content-Type") != "application/problem+json" ||
		a.status != status || p.Status != status || p.Title == "" || p.Code == "" || !strings.Contains(p.Detail, cause) {
		t.Errorf("got %d %s %s; want a problem %d about %q", a.status, a.header.Get("Content-Type"), a.body, status, cause)
	}
}

type apiTopicState struct {
	Cursor string
	State  []struct {
		Key, Sender, Priority string
		Data                  json.RawMessage
		DataBase64            []byte `json:"data_base64"`
	}
}

func (n *testNode) topicState(topic string) (s apiTopicState) {
	n.t.Helper()
	n.mustCall(http.MethodGet, "/v1/topics/"+url.PathEscape(topic), nil, &s)
	return s
}

func TestAPIKeepsPayloadsExact(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	const topic = "房间.😀/x"
	events := listenTo(t, n.connect(everything("ann"), client.Options{}), topic)
	check := func(field, want string) {
		t.Helper()
		n.publish(`{"topic":"` + topic + `","key":"k",` + field + ` }`)
		if got := receive(t, events); string(got.Data) != want {
			t.Errorf("delivered %q, want %q", got.Data, want)
		}
		if state := n.topicState(topic).State; len(state) != 1 || string(state[0].Data)+string(state[0].DataBase64) != want {
			t.Errorf("the state is %+v, want %q", state, want)
		}
	}
	for _, value := range []string{`null`, `9007199254740993`, `1.0E+2`, `"<é\u00e9\ud800>"`, "{ \"b\":1,\n\t\"a\":2, \"a\":3}"} {
		check(`"data": `+value, value)
	}
	check(`"data_base64":"AP8K"`, "\x00\xff\n")
	check(`"data_base64":"IDE="`, " 1")
	check(`"data_base64":""`, "")

	n.publish(`{"topic":"` + topic + `","key":"k","delete":true}`)
	if got, state := receive(t, events), n.topicState(topic).State; !got.Deleted || state == nil || len(state) > 0 {
		t.Errorf("after a delete: %+v, and the state is %+v", got, state)
	}
}

func TestAPIBatchesAreCheckedWholeAndAnsweredInOrder(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	messages := make(chan client.Event, 10)
	events := listenTo(t, n.connect(everything("ann"), client.Options{OnMessage: func(e client.Event) { messages <- e }}), "t")
	wantProblem(t, n.call(http.MethodPost, "/v1/publish", `[{"topic":"t","data":0},{"topic":"t","data":0,"colour":1}]`),
		http.StatusBadRequest, `event 1: unknown field "colour"`)

	var results []struct {
		publishResult
		Users map[string]publishResult
	}
	n.mustCall(http.MethodPost, "/v1/publish", `[
		{"topic":"t","data":1,"id":"x"}, {"topic":"t","data":2,"id":"x"}, {"user":"bob","data":3},
		{"users":["ann","bob","ann"],"data":4}, {"user":"ann","data":5}, {"topic":"t","data":6}]`, &results)
	var statuses []string
	for _, r := range results {
		statuses = append(statuses, r.Status)
	}
	if !slices.Equal(statuses, []string{"published", "duplicate", "offline", "online", "online", "published"}) ||
		results[0].Cursor != results[1].Cursor || results[3].Users["bob"].Status != "offline" || len(results[3].Users) != 2 {
		t.Errorf("got %+v", results)
	}
	got := slices.Concat(receive(t, events).Data, receive(t, events).Data, receive(t, messages).Data, receive(t, messages).Data)
	if string(got) != "1645" {
		t.Errorf("delivered %s", got)
	}
	if a := n.call(http.MethodPost, "/v1/publish", `[]`); string(a.body) != "[]" {
		t.Errorf("an empty batch: %s", a.body)
	}
}

func TestAPILimitsHoldExactly(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	batch := func(events int) string {
		return "[" + strings.Repeat(`{"topic":"t","data":1},`, events-1) + `{"topic":"t","data":1}]`
	}
	payload := func(size int) string { return `{"topic":"t","data":"` + strings.Repeat("x", size-2) + `"}` }
	n.mustCall(http.MethodPost, "/v1/publish", batch(1000), nil)
	wantProblem(t, n.call(http.MethodPost, "/v1/publish", batch(1001)), http.StatusRequestEntityTooLarge, "max-batch-events")
	n.publish(payload(64 << 10))
	wantProblem(t, n.call(http.MethodPost, "/v1/publish", payload(64<<10+1)), http.StatusRequestEntityTooLarge, "max-payload")

	small := startNode(t, func(c *node.Config) { c.API.MaxBatchBytes = len(payload(100)) })
	small.publish(payload(100))
	wantProblem(t, small.call(http.MethodPost, "/v1/publish", payload(101)), http.StatusRequestEntityTooLarge, "max-batch-bytes")
	for size, want := range map[int]int{100: http.StatusOK, 101: http.StatusRequestEntityTooLarge} {
		chunked := must(http.NewRequest(http.MethodPost, small.APIURL()+"/v1/publish", io.MultiReader(strings.NewReader(payload(size)))))
		chunked.Header.Set("Authorization", "Bearer "+small.APIKey())
		resp, err := small.http.Do(chunked)
		if err != nil || resp.Body.Close() != nil || resp.StatusCode != want {
			t.Errorf("a chunked body with %d bytes of data: %v, %v", size, resp, err)
		}
	}
}

func TestAPIErrorsNameTheirCause(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	for _, c := range []struct {
		call, body string
		status     int
		cause      string
	}{
		{"POST /v1/publish", `{"topic":"t","data":`, 400, "not JSON"},
		{"POST /v1/publish", `{"topic":"t","data":1,"category":"c"}`, 400, "category"},
		{"POST /v1/credentials", `{"user":"u","subscribes":["a"]}`, 400, "subscribes"},
		{"POST /v1/credentials", `{"user":7}`, 400, "user"},
		{"POST /v1/credentials", `{}`, 400, "needs a user"},
		{"POST /v1/credentials", `{"user":"u","publish":["a.>.b"]}`, 400, "publish: "},
		{"POST /v1/credentials", `{"user":"u","ttl":"soon"}`, 400, "ttl"},
		{"POST /v1/credentials", `{"user":`, 400, "JSON"},
		{"GET /v1/topics/a.*", "", 400, "wildcard"},
		{"GET /v1/topics/a?limit=1", "", 400, "limit"},
		{"GET /v1/users/" + strings.Repeat("u", 256), "", 413, "255"},
		{"GET /v1/stream", "", 400, "WebSocket"},
		{"GET /v1/publish", "", 405, "POST"},
		{"GET /v2", "", 404, "/v2"},
		{"GET /docs", "", 404, "/docs"},
	} {
		method, path, _ := strings.Cut(c.call, " ")
		wantProblem(t, n.call(method, path, c.body), c.status, c.cause)
	}
}

func TestAPIFindsUsersByAnyID(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	for _, user := range []string{"auth0|123", "a/b", "a/refresh", "ann+x@example.com", "50% *?#", "用户"} {
		status := func() string { return string(n.call(http.MethodGet, "/v1/users/"+url.PathEscape(user), nil).body) }
		const offline = `{"online":false,"nodes":[]}`
		if got := status(); got != offline {
			t.Errorf("%s, before connecting: %s", user, got)
		}
		c := n.connect(proto.Grants{User: user}, client.Options{})
		if got := status(); got != `{"online":true,"nodes":["test"]}` {
			t.Errorf("%s, connected: %s", user, got)
		}
		_ = c.Close()
		eventually(t, user+" is offline", func() bool { return status() == offline })
	}
}

func TestAPICursorsLeaveNoHole(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	fromPublish := n.publish(`{"topic":"t","data":1}`).Cursor
	n.publish(`{"topic":"t","data":2}`)
	fromState := n.topicState("t").Cursor
	n.publish(`{"topic":"t","data":3}`)
	c := n.connect(everything("ann"), client.Options{})
	for cursor, want := range map[string]string{fromPublish: "2", fromState: "3"} {
		events := make(chan client.Event, 3)
		must(c.Subscribe("t", client.SubscribeOptions{Cursor: cursor, OnEvent: func(e client.Event) { events <- e }}))
		if got := receive(t, events); string(got.Data) != want {
			t.Errorf("the first event is %s, want %s", got.Data, want)
		}
	}
}

func TestAPICredentialsOutlastARestart(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	var creds proto.Credentials
	n.mustCall(http.MethodPost, "/v1/credentials", `{"user":"ann","subscribe":["t"],"ttl":"2h"}`, &creds)
	if left := time.Until(creds.ExpiresAt); left < time.Hour || left > 2*time.Hour || len(creds.Endpoints[0].CertHashes) != 2 {
		t.Errorf("got %+v", creds)
	}
	n.restart()
	listenTo(t, n.connect(proto.Grants{}, client.Options{Credentials: client.Fixed(creds)}), "t")
}

func TestAPIDescribesAndMeasuresItself(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	var spec struct{ Paths map[string]json.RawMessage }
	n.mustCall(http.MethodGet, "/openapi.json", nil, &spec)
	for path, want := range map[string]string{
		"/v1/publish": "schemas/Event", "/v1/credentials": "schemas/Credentials", "/v1/topics/{topic}": "schemas/TopicState",
		"/v1/users/{id}": "schemas/Problem", "/v1/users/{id}/refresh": "post", "/v1/cluster": "schemas/Cluster", "/readyz": "security",
	} {
		if !bytes.Contains(spec.Paths[path], []byte(want)) {
			t.Errorf("%s lacks %s: %s", path, want, spec.Paths[path])
		}
	}
	for path, want := range map[string]string{
		"/v1/cluster": `{"nodes":[{"name":"test","state":"up"`, "/metrics": "\nbuzz_", "/debug/pprof/goroutine?debug=1": "goroutine profile",
	} {
		if a := n.call(http.MethodGet, path, nil); !bytes.Contains(a.body, []byte(want)) {
			t.Errorf("%s: %d %.200s", path, a.status, a.body)
		}
	}
}
