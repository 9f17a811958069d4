package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

const testKey = "0123456789abcdef0123456789abcdef"

var testLimits = proto.Limits{MaxPayload: 1024, MaxTopic: 255}

// script stands in for the node, for the answers that a healthy one does not give.
type script struct {
	Homes
	Edge
	admit   func() error
	publish func(p *topic.Publication, done func(topic.Receipt, error))
}

func (s *script) Admit(context.Context, *proto.Publish) error {
	if s.admit == nil {
		return nil
	}
	return s.admit()
}

func (*script) Locate(user string) []string { return []string{user} }

func (s *script) Publish(p *topic.Publication, done func(topic.Receipt, error)) {
	if s.publish == nil {
		done(receipt, nil)
		return
	}
	s.publish(p, done)
}

var (
	receipt    = topic.Receipt{Stamp: proto.Stamp{Origin: 1 << 40, N: 1 << 50}}
	overloaded = proto.Errorf(proto.CodeOverloaded, "behind").After(1500 * time.Millisecond)
)

func newAPI(s *script) *API {
	return New(Config{
		Settings: Settings{MaxBatchEvents: 1000, MaxBatchBytes: 1 << 20}, Limits: testLimits,
		Key: testKey, Homes: s, Edge: s, Metrics: http.NotFoundHandler(),
	})
}

func post(a *API, body string) (w *httptest.ResponseRecorder, p Problem) {
	r := httptest.NewRequest(http.MethodPost, publishPath, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer "+testKey)
	w = httptest.NewRecorder()
	a.ServeHTTP(w, r)
	_ = json.Unmarshal(w.Body.Bytes(), &p)
	return w, p
}

func statusesOf(results []Result) (all []string) {
	for _, r := range results {
		all = append(all, r.Status)
	}
	return all
}

const threeEvents = `[{"topic":"a","data":1},{"topic":"b","data":2},{"topic":"c","data":3}]`

func TestOverloadSaysWhatWasAccepted(t *testing.T) {
	for room, want := range [][]string{nil, {"published", "refused", "refused"}, {"published", "published", "refused"}} {
		asked, published := 0, 0
		w, p := post(newAPI(&script{
			admit: func() error {
				if asked++; asked == room+1 { // it would admit the next one again
					return overloaded
				}
				return nil
			},
			publish: func(_ *topic.Publication, done func(topic.Receipt, error)) { published++; done(receipt, nil) },
		}), threeEvents)
		if w.Code != http.StatusServiceUnavailable || w.Header().Get("Retry-After") != "2" || p.Code != proto.CodeOverloaded ||
			published != room || !slices.Equal(statusesOf(p.Results), want) {
			t.Errorf("with room for %d, %d were published: %d %v %s", room, published, w.Code, w.Header(), w.Body)
		}
	}
}

func TestLateAndFailedReceipts(t *testing.T) {
	var late sync.WaitGroup
	defer late.Wait()
	w, p := post(newAPI(&script{publish: func(p *topic.Publication, done func(topic.Receipt, error)) {
		var err error
		if p.Topic == "b" {
			err = proto.Errorf(proto.CodeUnavailable, "no home")
		}
		late.Go(func() { done(receipt, err) })
	}}), threeEvents)
	if !slices.Equal(statusesOf(p.Results), []string{"published", "refused", "published"}) || p.Results[1].Code != proto.CodeUnavailable {
		t.Errorf("%d %s", w.Code, w.Body)
	}
}

type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(status int)      { panic(status) }

type rewindable struct{ strings.Reader }

func (*rewindable) Close() error { return nil }

// BenchmarkPublish measures the handler alone: no socket, and no delivery.
func BenchmarkPublish(b *testing.B) {
	event := `{"topic":"prices.acme","data":{"pad":"` + strings.Repeat("x", 118) + `"}}`
	for name, body := range map[string]string{"one": event, "hundred": "[" + strings.Repeat(event+",", 99) + event + "]"} {
		b.Run(name, func(b *testing.B) {
			a, w, reader := newAPI(new(script)), discard{http.Header{}}, new(rewindable)
			r := httptest.NewRequest(http.MethodPost, publishPath, strings.NewReader(body))
			r.Header.Set("Authorization", "Bearer "+testKey)
			r.Body = reader
			b.ReportAllocs()
			for b.Loop() {
				reader.Reset(body)
				a.ServeHTTP(w, r)
			}
		})
	}
}

func TestAnIDMayBeEscapedInPart(t *testing.T) {
	a := newAPI(new(script))
	for raw, id := range map[string]string{
		"auth0|1%2F2": "auth0|1/2", "auth0%7C1%2F2": "auth0|1/2", "房%2F间": "房/间", "a^b%252F": "a^b%2F", "%2E%2E": "..",
	} {
		r := httptest.NewRequest(http.MethodGet, "/v1/users/"+raw, nil)
		r.Header.Set("Authorization", "Bearer "+testKey)
		w := httptest.NewRecorder()
		a.ServeHTTP(w, r)
		var got struct{ Nodes []string }
		if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || !slices.Equal(got.Nodes, []string{id}) {
			t.Errorf("%s gave %d %s", raw, w.Code, w.Body)
		}
	}
}
