package store_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

func TestMain(m *testing.M) { os.Exit(storetest.Run(m)) }

const table = store.Inboxes

func TestConformance(t *testing.T) {
	storetest.Each(t, conform)
}

// conform is the suite that every back end passes. Each part empties the table.
func conform(t *testing.T, c store.Config) {
	for _, part := range []struct {
		name string
		test func(*testing.T, store.Config)
	}{
		{"model", agreesWithModel}, {"races", racesHaveOneWinner}, {"bulk", takesBulk},
		{"reopen", survivesReopening}, {"limits", refusesPastLimits}, {"format", refusesNewerFormat},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, c) })
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, c store.Config) *store.DB {
	db := storetest.Open(t, c)
	parts := map[string]store.Op{}
	for _, row := range walk(t, db, 1000) {
		parts[row.Part] = store.DeleteRange(row.Part, "", "")
	}
	write(t, db, slices.Collect(maps.Values(parts))...)
	return db
}

func write(t *testing.T, s store.Store, ops ...store.Op) []int {
	t.Helper()
	refused, err := s.Write(t.Context(), table, ops, store.Synced)
	if err != nil {
		t.Error(err)
	}
	return refused
}

func walk(t *testing.T, s store.Store, page int) (rows []store.Row) {
	t.Helper()
	err := store.Each(t.Context(), s, table, store.Page{Limit: page}, store.Latest, func(r store.Row) error {
		rows = append(rows, r)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

// awkward has the bytes that an encoding of keys could confuse.
var awkward = []string{"", "\x00", "\x00\x00", "\x00\x01", "\x00\xff", "a", "a\x00", "a\x00\x01b", "ab", "b", "$ne", "\x7f", "\x80", "é", "\xff", "\xff\xff"}

// model is the naive store.
type model struct {
	*rand.Rand
	rows map[store.Key]store.Row
}

func (m model) word() string { return awkward[m.IntN(len(awkward))] }

func (m model) bytes() []byte { return append([]byte(nil), m.word()...) }

// change applies a random op on part to the model.
func (m model) change(part string) (op store.Op, ok bool) {
	row := store.Row{Key: store.Key{Part: part, Sort: m.word()}, Value: m.bytes(), Body: m.bytes()}
	hours := []int{0, 0, 1, -1}[m.IntN(4)]
	if hours != 0 {
		row.Expires = time.UnixMilli(time.Now().Add(time.Duration(hours) * time.Hour).UnixMilli())
	}
	old, exists := m.rows[row.Key]
	switch m.IntN(12) {
	case 0:
		from, to := m.word(), m.word()
		maps.DeleteFunc(m.rows, func(k store.Key, _ store.Row) bool { return k.Part == part && within(k.Sort, from, to) })
		return store.DeleteRange(part, from, to), true
	case 1:
		delete(m.rows, row.Key)
		return store.Delete(row.Key), true
	case 2, 3:
		op, ok = store.Insert(row), !exists
	case 4, 5, 6:
		guess := [][]byte{old.Value, m.bytes()}[m.IntN(2)]
		op, ok = store.Swap(row, guess), !exists || bytes.Equal(guess, old.Value)
	case 7, 8, 9:
		op, ok = store.Raise(row), !exists || cmp.Or(len(row.Value)-len(old.Value), bytes.Compare(row.Value, old.Value)) > 0
	default:
		op, ok = store.Put(row), true
	}
	if ok && hours < 0 {
		delete(m.rows, row.Key)
	} else if ok {
		m.rows[row.Key] = row
	}
	return op, ok
}

func within(sort, from, to string) bool { return sort >= from && (to == "" || sort < to) }

func agreesWithModel(t *testing.T, c store.Config) {
	db, m := open(t, c), model{rand.New(rand.NewPCG(1, 2)), map[store.Key]store.Row{}}
	for step := range 150 {
		var (
			ops  []store.Op
			want []int
		)
		for i, p := range m.Perm(len(awkward))[:1+m.IntN(len(awkward))] {
			op, ok := m.change(awkward[p])
			if ops = append(ops, op); !ok {
				want = append(want, i)
			}
		}
		durability := store.Durability(step / 75) // Settled reads need not see Unsynced writes, so those come last
		if got := must(db.Write(t.Context(), table, ops, durability)); !slices.Equal(got, want) {
			t.Fatalf("step %d: refused %v, want %v", step, got, want)
		}
		from := []store.Freshness{store.Settled, store.Latest}[durability]
		m.checkGet(t, db, from)
		m.checkScan(t, db, from)
	}
	rows, parts := walk(t, db, 7), map[string]bool{}
	for i, row := range rows {
		if same := i > 0 && rows[i-1].Part == row.Part; same && rows[i-1].Sort >= row.Sort || !same && parts[row.Part] {
			t.Fatalf("the walk is out of order at %q", row.Key)
		}
		if parts[row.Part] = true; !reflect.DeepEqual(row, m.rows[row.Key]) {
			t.Fatalf("the walk gave %v, want %v", row, m.rows[row.Key])
		}
	}
	if len(rows) != len(m.rows) || len(rows) < 50 {
		t.Fatalf("the walk gave %d rows, want %d", len(rows), len(m.rows))
	}
	if other := must(db.Walk(t.Context(), store.Preferences, store.Page{Limit: 1}, store.Stale)); len(other) > 0 {
		t.Fatalf("another table has %v", other)
	}
}

func (m model) checkGet(t *testing.T, db store.Store, from store.Freshness) {
	keys := make([]store.Key, 1+m.IntN(12))
	onePart := m.IntN(2) == 0
	for i := range keys {
		if keys[i] = (store.Key{Part: m.word(), Sort: m.word()}); onePart {
			keys[i].Part = keys[0].Part
		}
	}
	for i, got := range must(db.Get(t.Context(), table, keys, from)) {
		if want, ok := m.rows[keys[i]]; ok != (got != nil) || ok && !reflect.DeepEqual(*got, want) {
			t.Fatalf("get %q gave %v, want %v", keys[i], got, want)
		}
	}
}

func (m model) checkScan(t *testing.T, db store.Store, from store.Freshness) {
	r := store.Range{From: m.word(), To: m.word(), Reverse: m.IntN(2) == 0, Limit: 1 + m.IntN(12), NoBody: m.IntN(2) == 0}
	if r.From > r.To && m.IntN(4) > 0 {
		r.From, r.To = r.To, ""
	}
	for range 1 + m.IntN(4) {
		r.Parts = append(r.Parts, m.word())
	}
	var want, got []string
	for k := range m.rows {
		if slices.Contains(r.Parts, k.Part) && within(k.Sort, r.From, r.To) {
			want = append(want, k.Sort)
		}
	}
	if slices.Sort(want); r.Reverse {
		slices.Reverse(want)
	}
	seen := map[store.Key]bool{}
	for _, row := range must(db.Scan(t.Context(), table, r, from)) {
		stored := m.rows[row.Key]
		if r.NoBody {
			stored.Body = nil
		}
		if seen[row.Key] || !slices.Contains(r.Parts, row.Part) || !reflect.DeepEqual(row, stored) {
			t.Fatalf("%+v gave %v, want %v once", r, row, stored)
		}
		seen[row.Key], got = true, append(got, row.Sort)
	}
	if want = want[:min(len(want), r.Limit)]; !slices.Equal(got, want) {
		t.Fatalf("%+v gave %q, want %q", r, got, want)
	}
}

func number(n int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

func racesHaveOneWinner(t *testing.T, c store.Config) {
	const racers, rounds = 8, 20
	db := open(t, c)
	for round := range rounds {
		part := fmt.Sprint("user", round)
		key := func(sort string) store.Key { return store.Key{Part: part, Sort: sort} }
		write(t, db, store.Put(store.Row{Key: key("swap"), Value: []byte("old")}))
		var (
			lost [4]atomic.Int32
			wg   sync.WaitGroup
		)
		for racer := range racers {
			wg.Go(func() {
				row := func(sort string) store.Row { return store.Row{Key: key(sort), Value: number(racer)} }
				for _, i := range write(t, db, store.Insert(row("insert")), store.Swap(row("swap"), []byte("old")), store.Put(row("put")), store.Raise(row("raise"))) {
					lost[i].Add(1)
				}
			})
		}
		wg.Wait()
		if a, b, c := lost[0].Load(), lost[1].Load(), lost[2].Load(); a != racers-1 || b != racers-1 || c != 0 {
			t.Fatalf("of %d racers, %d lost the insert, %d the swap and %d the put", racers, a, b, c)
		}
		if got := must(db.Get(t.Context(), table, []store.Key{key("raise")}, store.Latest))[0]; !bytes.Equal(got.Value, number(racers-1)) {
			t.Fatalf("raised to %v", got.Value)
		}
	}
}

func takesBulk(t *testing.T, c store.Config) {
	const rows = 3000
	db := open(t, c)
	var (
		ops  []store.Op
		keys []store.Key
	)
	for i := range rows {
		keys = append(keys, store.Key{Part: fmt.Sprint(i % store.MaxParts), Sort: string(number(i))})
		ops = append(ops, store.Put(store.Row{Key: keys[i], Value: number(i)}))
	}
	must(db.Write(t.Context(), table, ops, store.Unsynced))
	for i, row := range must(db.Get(t.Context(), table, keys, store.Latest)) {
		if row == nil || !bytes.Equal(row.Value, number(i)) {
			t.Fatalf("row %d is %v", i, row)
		}
	}
	all := store.Range{Reverse: true, Limit: rows + 1}
	for _, k := range keys[:store.MaxParts] {
		all.Parts = append(all.Parts, k.Part)
	}
	got := must(db.Scan(t.Context(), table, all, store.Latest))
	if slices.Reverse(got); !slices.EqualFunc(got, keys, func(r store.Row, k store.Key) bool { return r.Key == k }) {
		t.Fatalf("the merged scan gave %d rows, or gave them out of order", len(got))
	}
}

func survivesReopening(t *testing.T, c store.Config) {
	row := store.Row{Key: store.Key{Part: string(bytes.Repeat([]byte{0xff}, store.MaxKey))}, Body: bytes.Repeat([]byte{7}, store.MaxRow)}
	db := open(t, c)
	write(t, db, store.Put(row))
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Get(t.Context(), table, []store.Key{row.Key}, store.Latest); proto.AsError(err).Code != proto.CodeUnavailable {
		t.Fatalf("a closed store answered %v", err)
	}
	if got := walk(t, storetest.Open(t, c), 10); len(got) != 1 || got[0].Key != row.Key || !bytes.Equal(got[0].Body, row.Body) {
		t.Fatalf("the largest row did not come back: %d rows", len(got))
	}
}

func refusesPastLimits(t *testing.T, c store.Config) {
	db := open(t, c)
	for _, row := range []store.Row{{Key: store.Key{Sort: string(make([]byte, store.MaxKey+1))}}, {Body: make([]byte, store.MaxRow+1)}} {
		if _, err := db.Write(t.Context(), table, []store.Op{store.Put(row)}, store.Synced); proto.AsError(err).Code != proto.CodeTooLarge {
			t.Errorf("got %v", err)
		}
	}
}

func refusesNewerFormat(t *testing.T, c store.Config) {
	db := open(t, c)
	must(db.Write(t.Context(), store.Meta, []store.Op{store.Put(store.Row{Key: store.Key{Part: "format"}, Value: []byte("2")})}, store.Synced))
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Open(t.Context(), c); err == nil || !bytes.Contains([]byte(err.Error()), []byte("run a newer buzz")) {
		t.Fatalf("got %v", err)
	}
}
