package integration

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/monitor"
	"github.com/buzz/buzz/proto"
)

// tracer reads one user's trace as the console does.
type tracer struct {
	t    *testing.T
	user string
	get  func(path string, into *api.Trace)

	api.Trace // the latest answer
	unread    []monitor.Step
}

func startTrace(t *testing.T, user string, get func(string, *api.Trace)) *tracer {
	tr := &tracer{t: t, user: user, get: get}
	tr.poll()
	return tr
}

func (tr *tracer) poll() {
	var answer api.Trace
	tr.get("/v1/trace?"+url.Values{"user": {tr.user}, "cursor": {tr.Next}}.Encode(), &answer)
	if answer.Missed > 0 {
		tr.t.Fatalf("%d steps were missed", answer.Missed)
	}
	tr.Trace, tr.unread = answer, append(tr.unread, answer.Steps...)
}

// await takes the first unread step that has an outcome, and a detail that contains detail.
func (tr *tracer) await(outcome monitor.Outcome, detail string) (step monitor.Step) {
	tr.t.Helper()
	eventually(tr.t, "the trace says "+string(outcome)+" "+detail, func() bool {
		tr.poll()
		i := slices.IndexFunc(tr.unread, func(s monitor.Step) bool { return s.Outcome == outcome && strings.Contains(s.Detail, detail) })
		if i >= 0 {
			step = tr.unread[i]
			tr.unread = slices.Delete(tr.unread, i, i+1)
		}
		return i >= 0
	})
	return step
}

func TestATraceAccountsForEveryEventUnderOverload(t *testing.T) {
	simulated(t, func(t *testing.T, n *simNode) {
		w := n.watch(n.dial("ann", thinLink, client.Options{}), "t.*", nil)
		n.watch(n.dial("bob", fastLink, client.Options{}), "t.*", nil)
		tr := startTrace(t, "ann", func(path string, into *api.Trace) {
			must(0, json.Unmarshal([]byte(n.serve(http.MethodGet, path, "")), into))
		})
		random := rand.New(rand.NewPCG(1, 0))
		var (
			published []simEvent
			results   []publishResult
		)
		for range 30 {
			batch := make([]simEvent, 150)
			for i := range batch {
				batch[i] = randomEvent(random, len(results)+i)
			}
			var answer []publishResult
			must(0, json.Unmarshal([]byte(n.serve(http.MethodPost, "/v1/publish", string(must(json.Marshal(batch))))), &answer))
			published, results = append(published, batch...), append(results, answer...)
			time.Sleep(30 * time.Millisecond)
			tr.poll()
		}
		time.Sleep(20 * time.Second)
		tr.poll()

		counts, told := map[monitor.Outcome]int{}, map[string][]monitor.Outcome{}
		for _, step := range tr.unread {
			counts[step.Outcome]++
			told[step.Cursor] = append(told[step.Cursor], step.Outcome)
		}
		events, _, gaps := w.seen()
		arrived, newest, reported := map[int]bool{}, map[string]int{}, 0
		for _, e := range events {
			arrived[simNumber(e)], newest[e.Topic+" "+e.Key] = true, simNumber(e)
		}
		for _, g := range gaps {
			reported += int(g.Count)
		}
		for i, r := range results {
			// The SDK discards a key's value that a newer one has overtaken on another lane.
			e, outcomes := published[i], told[r.Cursor]
			overtaken, sent := e.Key != "" && newest[e.Topic+" "+e.Key] > i, slices.Contains(outcomes, monitor.Sent)
			if len(outcomes) == 0 || arrived[i] && !sent || sent && !arrived[i] && !overtaken {
				t.Fatalf("event %d: the trace says %q, and arrived is %v", i, outcomes, arrived[i])
			}
		}
		if counts[monitor.Shed]+counts[monitor.Expired] != reported || counts[monitor.Gap] != len(gaps) || len(counts) < 5 {
			t.Errorf("the trace has %v; the client got %d gaps, for %d events", counts, len(gaps), reported)
		}

		time.Sleep(monitor.Lease + time.Second)
		n.publish(simEvent{Topic: "t.0", Data: simData(0, 9)})
		time.Sleep(time.Second)
		if tr.poll(); !tr.Interrupted || len(tr.Steps) > 0 {
			t.Errorf("the trace ran with nobody reading: %+v", tr.Trace)
		}
	}, smallQueue)
}

func TestATraceSaysWhyAnEventDidNotArrive(t *testing.T) {
	t.Parallel()
	const user = "ann/../<b>&é"
	n := startNode(t)
	tr := startTrace(t, user, func(path string, into *api.Trace) { n.mustCall(http.MethodGet, path, nil, into) })
	send := func(field string, value any) string {
		return n.publish(map[string]any{"user": user, "data": "a private payload", field: value}).Cursor
	}
	if cursor := send("id", "one"); tr.await(monitor.Offline, "").Cursor != cursor {
		t.Error("the step does not have the event's cursor")
	}
	send("id", "one")
	tr.await(monitor.Duplicate, "")
	n.mustCall(http.MethodPut, "/v1/users/"+url.PathEscape(user)+"/muted/ads", nil, nil)
	send("category", "ads")
	tr.await(monitor.Muted, "ads")
	must(n.backend().Publish(patient(t), client.Message{User: user, Durable: true}))
	tr.await(monitor.Stored, "")

	c := n.connect(proto.Grants{User: user, Device: "phone", Subscribe: []string{"news"}, Publish: []string{"news"}}, client.Options{})
	tr.await(monitor.Connected, "")
	must(c.Subscribe("secrets", client.SubscribeOptions{OnEvent: func(client.Event) {}}))
	tr.await(monitor.Refused, `"secrets"`)
	listenTo(t, c, "news")
	tr.await(monitor.Subscribed, "")
	must(c.Publish(patient(t), "news", nil, client.PublishOptions{NoEcho: true}))
	tr.await(monitor.Own, "")
	if s := tr.Sessions; len(s) != 1 || s[0].Device != "phone" || !slices.Equal(s[0].Subscriptions, []string{"news"}) {
		t.Errorf("the sessions are %+v", s)
	}
	n.mustCall(http.MethodPost, "/v1/users/"+url.PathEscape(user)+"/disconnect", nil, nil)
	tr.await(monitor.Disconnected, "the backend ended the session")

	if all := n.call(http.MethodGet, "/v1/trace?user="+url.QueryEscape(user), nil).body; !strings.Contains(string(all), "offline") || strings.Contains(string(all), "private") {
		t.Errorf("the whole trace is %s", all)
	}
	wantProblem(t, n.call(http.MethodGet, "/v1/trace", nil), http.StatusBadRequest, "user")
	wantProblem(t, n.call(http.MethodGet, "/v1/trace?user=a&cursor=x", nil), http.StatusBadRequest, "cursor")
}
