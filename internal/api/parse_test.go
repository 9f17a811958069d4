package api

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/buzz/buzz/proto"
)

func TestParserKnowsTheDescribedFields(t *testing.T) {
	var described []string
	for f := range reflect.TypeFor[Event]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		described = append(described, name)
	}
	slices.Sort(described)
	if parsed := slices.Sorted(slices.Values(fieldNames)); !slices.Equal(parsed, described) {
		t.Errorf("the parser has %v, and OpenAPI %v", parsed, described)
	}
}

var refusedBodies = map[string]string{
	``:                                     "empty",
	`{`:                                    "not JSON",
	`{"topic":"a","data":}`:                "not JSON",
	`{"topic":"a","data":01}`:              "not JSON",
	`[{"topic":"a","data":1},]`:            "not JSON",
	`[{"topic":"a","data":1}}`:             "not JSON",
	`{"topic":"a","data":1}{}`:             "goes on",
	`7`:                                    "must be a JSON object",
	`[{"topic":"a","data":1},null]`:        "event 1: an event must be a JSON object",
	`{"topic":"a"}`:                        "needs data",
	`{"data":1}`:                           "either a topic or a user",
	`{"topic":"a","user":"u","data":1}`:    "either a topic or a user",
	`{"user":"a","users":["u"],"data":1}`:  "only one of topic, user and users",
	`{"users":[],"data":1}`:                "users is empty",
	`{"users":[""],"data":1}`:              "empty id",
	`{"users":[1],"data":1}`:               "must be a string",
	`{"users":"u","data":1}`:               "must be an array",
	`{"users":["a","b","c","d"],"data":1}`: "max-batch-events",
	`[{"users":["a","b"],"data":1},{"users":["a","b"],"data":1}]`: "max-batch-events",
	`{"topic":"a","data":1,"Topic":"b"}`:                          `unknown field "Topic"`,
	`{"topic":"a","data":1,"durable":true}`:                       "for events to a user",
	`{"topic":"a","data":1,"t\u006fpic":"b"}`:                     "twice",
	`{"topic":7,"data":1}`:                                        "topic must be a string",
	`{"topic":"\ud800","data":1}`:                                 "not valid Unicode",
	"{\"topic\":\"a\",\"data\":\"\xff\"}":                         "not UTF-8",
	`{"topic":"a.*","data":1}`:                                    "wildcard",
	`{"topic":"$user.ann","data":1}`:                              "the server's",
	`{"topic":"a","data":1,"priority":"urgent"}`:                  "urgent",
	`{"topic":"a","data":1,"ttl":2}`:                              "ttl must be a string",
	`{"topic":"a","data":1,"ttl":"2"}`:                            "positive duration",
	`{"topic":"a","data":1,"ttl":"-2s"}`:                          "positive duration",
	`{"topic":"a","data_base64":"!"}`:                             "base64",
	`{"topic":"a","data_base64":"","data":null}`:                  "only one of data and data_base64",
	`{"topic":"a","delete":true}`:                                 "need a key",
	`{"topic":"a","key":"k","delete":1}`:                          "true or false",
	`{"topic":"a","key":"k","delete":true,"data":1}`:              "no data",
}

func TestParserNamesTheCause(t *testing.T) {
	var p parser // reused, as the pool does
	for body, want := range refusedBodies {
		if err := p.parse(bytes.NewBufferString(body), testLimits, 3); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

// FuzzParse compares the parser with encoding/json.
func FuzzParse(f *testing.F) {
	for body := range refusedBodies {
		f.Add([]byte(body))
	}
	f.Add([]byte(` [{"topic":"\u623f.a", "data" : {"a":1, "a":"\ud800"} ,"key":"k","id":null,"priority":"low"},{"user":"u","data_base64":"AP8="}]`))
	f.Add([]byte(`{"users":["b","a","b"],"data":null,"ttl":"2s","delete":false}`))
	var p parser
	f.Fuzz(func(t *testing.T, body []byte) {
		if err := p.parse(bytes.NewBuffer(slices.Clone(body)), testLimits, 10); err != nil {
			if proto.AsError(err).Code == proto.CodeInternal {
				t.Fatalf("an unexplained error: %v", err)
			}
			return
		}
		if !p.array {
			body = slices.Concat([]byte("["), body, []byte("]"))
		}
		var events []struct {
			Event
			Data json.RawMessage `json:"data"`
		}
		if err := json.Unmarshal(body, &events); err != nil {
			t.Fatalf("accepted what is not events: %v", err)
		}
		sends := p.sends
		for _, e := range events {
			users := slices.Compact(slices.Sorted(slices.Values(e.Users)))
			if users == nil {
				users = []string{e.User}
			}
			for _, user := range users {
				s := sends[0]
				sends = sends[1:]
				if s.Topic != e.Topic || s.User != user || s.Key != e.Key || s.ID != e.ID || (s.Flags == proto.Delete) != e.Delete ||
					!bytes.Equal(s.Data, slices.Concat([]byte(e.Data), e.DataBase64)) || e.Priority != "" && s.Priority.String() != e.Priority {
					t.Fatalf("got %+v, want %+v", s.Publish, e)
				}
			}
		}
		if len(sends) > 0 {
			t.Fatalf("%d sends too many", len(sends))
		}
	})
}
