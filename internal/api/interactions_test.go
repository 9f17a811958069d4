package api

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/buzz/buzz/internal/heat"
)

// Whatever the parser takes, encoding/json must read the same way through the described type.
func FuzzInteractions(f *testing.F) {
	f.Add(`{"item":"a\n","user":"u","device":"d","kind":"like","time":"2020-01-01T00:00:00Z","user_since":"2019-01-01T00:00:00+01:00","undo":true}`)
	f.Add(`[{"item":"a","user":null,"device":"d","kind":"share","undo":false},{"kind":"like","item":"b","user":"u","time":null}]`)
	rules, err := heat.NewRules(heat.DefaultSettings())
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var c interactionCall
		if c.parseInteractions(bytes.NewBufferString(body), rules, 10) != nil {
			return
		}
		if !c.array {
			body = "[" + body + "]"
		}
		var described []Interaction
		decoder := json.NewDecoder(bytes.NewBufferString(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&described); err != nil || len(described) != len(c.batch) {
			t.Fatalf("%d interactions for %d: %v", len(c.batch), len(described), err)
		}
		for i, d := range described {
			want := heat.Interaction{Item: d.Item, Kind: d.Kind, Undo: d.Undo, Time: max(d.Time.UnixMilli(), 0), UserSince: max(d.UserSince.UnixMilli(), 0)}
			if d.User != "" {
				want.User = heat.UserID([]byte(d.User))
			}
			if d.Device != "" {
				want.Device = heat.DeviceID([]byte(d.Device))
			}
			if c.batch[i] != want {
				t.Errorf("got %+v, want %+v", c.batch[i], want)
			}
		}
	})
}
