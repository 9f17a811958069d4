package feed

import (
	"slices"
	"testing"

	"github.com/buzz/buzz/internal/store"
)

func TestANodeStartsWithTheLatestPosts(t *testing.T) {
	r, authors := newRig(t, inMemory(t), Hybrid, shared), names("a", 130)
	r.follow("reader", authors...)
	var ids []ID
	for some := range slices.Chunk(slices.Repeat(authors, 2), 13) {
		ids = append(r.postAll(some...), ids...)
		r.settle()
	}
	ids = append(r.postAll("a3", "a4"), ids...) // not fanned out yet
	r.restart()
	r.ok(r.sync(t.Context()))
	r.spy.keysRead.Store(0)
	r.same("first page", idsIn(r.page("reader", Query{})), ids[:10])
	if keys, boxes := r.spy.keysRead.Load(), r.spy.boxesRead.Load(); keys > 4+11 || boxes > 0 {
		t.Errorf("the page read %d rows and %d outboxes, not just an account and its posts", keys, boxes)
	}

	rows := must(r.db.Scan(t.Context(), store.Timelines, store.Range{Parts: []string{latestPart}, Reverse: true, Limit: 100}, store.Latest))
	for _, hole := range []int{12, 3, 0} {
		r.ok(r.write(t.Context(), store.Timelines, []store.Op{store.Delete(rows[hole].Key)}, store.Unsynced))
		r.restart()
		r.same("with a hole in the index", r.home("reader", Query{}), ids)
	}
}
