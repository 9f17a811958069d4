package feed

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
)

var recordTo = flag.String("record", "", "write the rows of today's format to this new file")

// released is a row as a release wrote it.
type released struct {
	Table                   store.Table
	Part, Sort, Value, Body []byte
	Expires                 bool
}

var fixtureTime = time.Date(2100, 1, 1, 12, 0, 0, 0, time.UTC) // so that nothing has expired

func fixtureRig(t *testing.T, db store.Store) *rig {
	r := newRig(t, db, Hybrid, func(c *Config) { c.FeedThreshold, c.FeedKeep = 1, 2 })
	r.now = func() time.Time { return fixtureTime }
	return r
}

// writeFixture leaves a row of every kind, and a record that is only half applied.
func writeFixture(r *rig) (rows []released) {
	ctx := r.t.Context()
	r.follow("ann", "bob", "star", "troll")
	r.follow("bob", "star")
	r.ok(r.SetFollow(ctx, "games", "ann", "zoë", true))
	r.ok(r.SetBlock(ctx, "ann", "troll", true))
	r.post("bob")
	r.activate("ann", "bob")
	must(r.Post(ctx, Post{Author: "bob", Data: []byte(`{ "n": 1.0 }`), Visibility: Followers}, "key"))
	must(r.Post(ctx, Post{Author: "zoë", Data: []byte(`"<hi>"`), To: []string{"ann"}, Mentions: []string{"ann"}}, ""))
	r.ok(r.Delete(ctx, r.postAll("troll", "star", "bob")[0]))
	r.settle()
	r.settle()
	r.spy.writesLeft.Store(2)
	_, _ = r.Post(ctx, Post{Author: "bob", Data: []byte("2")}, "")
	for _, table := range []store.Table{store.Feeds, store.FeedJournal, store.Timelines} {
		r.ok(store.Each(ctx, r.db, table, store.Page{Limit: 100}, store.Latest, func(row store.Row) error {
			rows = append(rows, released{table, []byte(row.Part), []byte(row.Sort), row.Value, row.Body, !row.Expires.IsZero()})
			return nil
		}))
	}
	return rows
}

// The file is never rewritten: a new format gets a new one beside it.
func TestReleasedFormatIsStillRead(t *testing.T) {
	if *recordTo != "" {
		var lines bytes.Buffer
		for _, row := range writeFixture(fixtureRig(t, inMemory(t))) {
			lines.Write(append(must(json.Marshal(row)), '\n'))
		}
		if err := os.WriteFile(*recordTo, lines.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	storetest.Each(t, func(t *testing.T, c store.Config) {
		r, ctx := fixtureRig(t, storetest.Open(t, c)), t.Context()
		for line := range bytes.Lines(must(os.ReadFile("testdata/format-1.jsonl"))) {
			var old released
			r.ok(json.Unmarshal(line, &old))
			row := store.Row{Key: store.Key{Part: string(old.Part), Sort: string(old.Sort)}, Value: old.Value, Body: old.Body}
			if old.Expires {
				row.Expires = fixtureTime.Add(r.cfg.FeedIdle)
			}
			r.ok(r.write(ctx, old.Table, []store.Op{store.Put(row)}, store.Unsynced))
		}
		r.page("bob", Query{})
		r.ok(r.recover(ctx))
		r.ok(r.recover(ctx))
		got := append(append(r.page("ann", Query{}).JSON(), '\n'), r.page("ann", Query{Graph: "games"}).JSON()...)
		if want := bytes.TrimSpace(must(os.ReadFile("testdata/format-1-pages.jsonl"))); !bytes.Equal(got, want) {
			t.Errorf("the pages are\n%s", got)
		}
		if !must(r.Post(ctx, Post{Author: "bob", Data: []byte("1")}, "key")).Duplicate || !r.known.isCelebrity("star") || r.spy.pushedRead.Load() == 0 {
			t.Error("the idempotency key, the celebrity or the pushed timeline was not read")
		}
		r.now = func() time.Time { return fixtureTime.Add(15 * time.Hour) }
		r.ok(r.retain(ctx))
		if left := len(must(r.Posts(ctx, "bob", "bob", Query{})).Posts); left != 2 {
			t.Errorf("retention left %d posts", left)
		}
	})
}

func FuzzStoredRows(f *testing.F) {
	f.Add(encodeChanges([]*change{{kind: posted, Post: Post{ID: 5, Author: "a", To: []string{"b"}, Data: []byte("1")}, key: "k"}}))
	f.Add((&relations{graphs: map[string]following{"g": {{"a", 1}}}}).row("u").Body)
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = decodeRelations(&store.Row{Body: body})
		_, _, _ = decodeSaved(&store.Row{Body: body})
		if changes, err := decodeChanges(body); err == nil && !reflect.DeepEqual(changes, must(decodeChanges(encodeChanges(changes)))) {
			t.Fatal("the changes differ once they are written again")
		}
	})
}
