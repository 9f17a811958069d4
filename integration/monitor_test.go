package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// useWithName makes good and bad calls in which every name that a user can choose is name.
func useWithName(n *testNode, name string) {
	c := n.connect(proto.Grants{User: name, Device: name, Subscribe: []string{name}}, client.Options{})
	events := listenTo(n.t, c, name)
	n.publish(map[string]any{"topic": name, "key": name, "data": name})
	receive(n.t, events)
	if _, err := c.Publish(patient(n.t), name, nil, client.PublishOptions{}); err == nil {
		n.t.Fatal("a publish with no grant was accepted")
	}
	n.publish(map[string]any{"user": name, "category": name, "durable": true, "data": name})
	for _, call := range []string{
		"GET /v1/users/@", "PUT /v1/users/@/muted/@", "GET /v1/topics/@", "GET /v1/boards/@/top", "GET /v1/trace?user=@", "POST /v1/users/@/disconnect",
		"GET /@", "@ /v1/publish", "GET /debug/pprof/@", "GET /v1/users/@/../@", "GET /console?@",
	} {
		method, path, _ := strings.Cut(strings.ReplaceAll(call, "@", name), " ")
		n.call(method, path, nil)
		n.callWith("Bearer "+name, method, path, nil)
	}
}

func scrape(n *testNode) string { return string(n.call(http.MethodGet, "/metrics", nil).body) }

var seriesLine = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? \S+$`)

func TestMetricLabelsAreBounded(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	series := func() []string {
		all := map[string]bool{}
		for _, match := range seriesLine.FindAllStringSubmatch(scrape(n), -1) {
			all[match[1]+match[2]] = true
		}
		return slices.Sorted(maps.Keys(all))
	}
	useWithName(n, "canary0")
	scrape(n) // which is a call too
	before := series()
	for i := 1; i <= 3; i++ {
		useWithName(n, fmt.Sprint("canary", i))
	}
	for _, s := range series() {
		if !slices.Contains(before, s) || strings.Contains(s, "canary") {
			t.Errorf("a user's choice of name made the series %s", s)
		}
	}
	for _, want := range []string{
		`buzz_api_calls_total{call="GET /v1/users/{id}",status="200"}`, `buzz_api_calls_total{call="other",status="401"}`,
		`buzz_api_seconds_count{call="POST /v1/publish"}`,
	} {
		if !slices.Contains(before, want) {
			t.Errorf("there is no %s", want)
		}
	}
}

func TestTheDashboardAndTheManualNameRealMetrics(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(receiver.Close)
	n := startNode(t, func(c *node.Config) { c.Webhooks.WebhookURL, c.Webhooks.WebhookSecret = receiver.URL, webhookSecret })
	useWithName(n, "ann")
	exposed, labels := scrape(n), map[string]string{}
	for _, match := range seriesLine.FindAllStringSubmatch(exposed, -1) {
		labels[match[1]] += match[2]
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(0, json.Unmarshal(must(os.ReadFile("../deploy/grafana.json")), &dashboard))
	selector, labelUse, queries := regexp.MustCompile(`(\w+)\{`), regexp.MustCompile(`by \((?:le, )?(\w+)\)|, (\w+)[=!]`), 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries++
			name := selector.FindStringSubmatch(target.Expr)[1]
			has, exists := labels[name]
			if !exists || len(selector.FindAllString(target.Expr, -1)) != 1 {
				t.Errorf("this should select one metric that exists: %s", target.Expr)
			}
			for _, use := range labelUse.FindAllStringSubmatch(target.Expr, -1) {
				if label := use[1] + use[2]; label != "instance" && !strings.Contains(has, label+`="`) {
					t.Errorf("%s has no label %s", name, label)
				}
			}
		}
	}
	if queries == 0 {
		t.Error("the dashboard has no queries")
	}

	manual := string(must(os.ReadFile("../docs/monitoring.md")))
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (buzz_\w+)`).FindAllStringSubmatch(exposed, -1) {
		if !regexp.MustCompile("`" + match[1] + "[`{]").MatchString(manual) {
			t.Errorf("docs/monitoring.md lacks %s", match[1])
		}
	}
	for _, name := range regexp.MustCompile(`buzz_\w+`).FindAllString(manual, -1) {
		if _, exists := labels[name]; !exists && !strings.Contains(exposed, "# TYPE "+name+" ") {
			t.Errorf("docs/monitoring.md names %s, which does not exist", name)
		}
	}
}

func TestDeliveryTimeCountsWaitingButNotReplay(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		slow := func() float64 {
			return n.metric("buzz_delivery_seconds_count") - n.metric(`buzz_delivery_seconds_bucket.*le="0.1"`)
		}
		n.publish(simEvent{Topic: "t", Key: "old", Data: simData(0, 9)})
		time.Sleep(time.Minute)
		c, got := n.dial("ann", thinLink, client.Options{}), make(chan client.Event, 1000)
		must(c.Subscribe("t", client.SubscribeOptions{State: true, OnEvent: func(e client.Event) { got <- e }}))
		receive(t, got)
		n.publish(simEvent{Topic: "t", Data: simData(1, 9)})
		if receive(t, got); n.metric("buzz_delivery_seconds_count") != 1 || slow() != 0 {
			t.Errorf("of a snapshot and a live event, %v were timed and %v were slow", n.metric("buzz_delivery_seconds_count"), slow())
		}
		n.publish(slices.Repeat([]simEvent{{Topic: "t", Data: simData(2, 1000)}}, 500)...)
		if time.Sleep(10 * time.Second); slow() == 0 {
			t.Error("four seconds of backlog did not show")
		}
	})
}

func TestQlogRecordsOneConnectionOnRequest(t *testing.T) {
	for _, transport := range []client.Transport{client.QUIC, client.WebTransport} {
		simulated(t, func(t *testing.T, n *simNode) {
			request := func(query string) <-chan *httptest.ResponseRecorder {
				done := make(chan *httptest.ResponseRecorder, 1)
				go func() {
					req, answer := httptest.NewRequest(http.MethodGet, "/debug/qlog?"+query, nil), httptest.NewRecorder()
					req.Header.Set("Authorization", "Bearer "+n.APIKey())
					n.Handler().ServeHTTP(answer, req)
					done <- answer
				}()
				time.Sleep(time.Millisecond)
				return done
			}
			otherAddress, second, nonsense := request("from=127.0.0.2&seconds=2"), request(""), request("from=here")
			n.watch(n.dial("bob", fastLink, client.Options{Transport: transport}), "t", nil)
			got := []int{receive(t, otherAddress).Code, receive(t, second).Code, receive(t, nonsense).Code}
			if !slices.Equal(got, []int{http.StatusNotFound, http.StatusTooManyRequests, http.StatusBadRequest}) {
				t.Errorf("the statuses are %v", got)
			}

			wanted := request("from=127.0.0.1&seconds=2")
			w := n.watch(n.dial("ann", fastLink, client.Options{Transport: transport}), "t", nil)
			n.publish(simEvent{Topic: "t", Data: "a private payload"})
			log := receive(t, wanted).Body.Bytes()
			for _, record := range bytes.Split(log, []byte{0x1e})[1:] {
				if !json.Valid(record) {
					t.Fatalf("a record is not JSON: %s", record)
				}
			}
			if !bytes.Contains(log, []byte("packet_sent")) || bytes.Contains(log, []byte("private payload")) || bytes.Contains(log, []byte("eyJhbGci")) {
				t.Errorf("the qlog is %.2000s", log)
			}
			n.publish(simEvent{Topic: "t"})
			time.Sleep(time.Second)
			if events, _, _ := w.seen(); len(events) != 2 {
				t.Errorf("the connection did not outlive its recording: %d events", len(events))
			}
		})
	}
}
