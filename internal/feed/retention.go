package feed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// authorsAtOnce is how many authors are trimmed between two saves of a day's bitmap.
const authorsAtOnce = 500

// quietHours are two times of day in UTC, written 15:04. They may span midnight.
type quietHours struct{ from, to string }

func parseQuietHours(text string) (quietHours, error) {
	left, right, _ := strings.Cut(text, "-")
	from, errFrom := time.Parse("15:04", left)
	to, errTo := time.Parse("15:04", right)
	if errFrom != nil || errTo != nil || from.Equal(to) {
		return quietHours{}, fmt.Errorf("--feed-quiet-hours is %q, not two different times such as 02:00-05:00", text)
	}
	return quietHours{from.Format("15:04"), to.Format("15:04")}, nil
}

func (q quietHours) include(t time.Time) bool {
	now := t.UTC().Format("15:04")
	if q.from < q.to {
		return q.from <= now && now < q.to
	}
	return q.from <= now || now < q.to
}

func (f *Feed) today() string { return f.now().UTC().Format(time.DateOnly) }

// notePosters adds authors to today's bitmap.
func (f *Feed) notePosters(ctx context.Context, authors []string) error {
	if f.cfg.FeedKeep == 0 || len(authors) == 0 {
		return nil
	}
	numbered, err := f.numbersOf(ctx, authors)
	if err != nil {
		return err
	}
	key := store.Key{Part: daysPart, Sort: f.today()}
	rows, err := f.db.Get(ctx, store.Feeds, []store.Key{key}, store.Latest)
	if err != nil {
		return err
	}
	posters, err := decodeBitmap(rows[0])
	if err != nil {
		return err
	}
	before := posters.GetCardinality()
	if posters.AddMany(numbered); posters.GetCardinality() == before {
		return nil
	}
	return f.saveDay(ctx, key, posters, before)
}

func decodeBitmap(row *store.Row) (*roaring.Bitmap, error) {
	bitmap := roaring.New()
	if row == nil {
		return bitmap, nil
	}
	return bitmap, bitmap.UnmarshalBinary(row.Body)
}

// saveDay replaces a bitmap that had before members.
func (f *Feed) saveDay(ctx context.Context, key store.Key, posters *roaring.Bitmap, before uint64) error {
	body, err := posters.MarshalBinary()
	if err != nil {
		return err
	}
	return f.swap(ctx, store.Row{Key: key, Value: numbers(posters.GetCardinality()), Body: body}, before)
}

func (f *Feed) swap(ctx context.Context, row store.Row, old uint64) error {
	refused, err := f.db.Write(ctx, store.Feeds, []store.Op{store.Swap(row, numbers(old))}, store.Synced)
	if len(refused) > 0 {
		return unavailable("another node is doing the same work")
	}
	return err
}

// numbersOf gives authors the small numbers that keep a bitmap dense.
func (f *Feed) numbersOf(ctx context.Context, authors []string) (all []uint32, err error) {
	rows, err := get(ctx, f.db, authors, numberKey)
	if err != nil {
		return nil, err
	}
	var fresh []string
	for i, row := range rows {
		if row == nil {
			fresh = append(fresh, authors[i])
		} else {
			all = append(all, uint32(number(row.Value, 0)))
		}
	}
	if len(fresh) == 0 {
		return all, nil
	}
	if rows, err = f.db.Get(ctx, store.Feeds, []store.Key{nextNumberKey}, store.Latest); err != nil {
		return nil, err
	}
	var next uint64
	if rows[0] != nil {
		next = number(rows[0].Value, 0)
	}
	if err := f.swap(ctx, store.Row{Key: nextNumberKey, Value: numbers(next + uint64(len(fresh)))}, next); err != nil {
		return nil, err
	}
	var toAuthor, toNumber []store.Op
	for i, author := range fresh {
		n := uint32(next) + uint32(i)
		all = append(all, n)
		toAuthor = append(toAuthor, store.Put(store.Row{Key: authorKey(n), Value: []byte(author)}))
		toNumber = append(toNumber, store.Put(store.Row{Key: numberKey(author), Value: numbers(uint64(n))}))
	}
	if err := f.write(ctx, store.Feeds, toAuthor, store.Synced); err != nil {
		return nil, err
	}
	return all, f.write(ctx, store.Feeds, toNumber, store.Synced)
}

// retain trims, while the quiet hours last, the authors who posted on the days before today.
func (f *Feed) retain(ctx context.Context) error {
	for f.cfg.FeedKeep > 0 && f.quiet.include(f.now()) {
		days, err := f.db.Scan(ctx, store.Feeds, store.Range{Parts: []string{daysPart}, To: f.today(), Limit: 1}, store.Latest)
		if err != nil || len(days) == 0 {
			return err
		}
		if err := f.trimSome(ctx, &days[0]); err != nil {
			return err
		}
	}
	return nil
}

// trimSome trims some of a day's authors, and takes them off its bitmap.
func (f *Feed) trimSome(ctx context.Context, day *store.Row) error {
	posters, err := decodeBitmap(day)
	if err != nil {
		return err
	}
	before, some := posters.GetCardinality(), make([]uint32, authorsAtOnce)
	some = some[:posters.ManyIterator().NextMany(some)]
	authors, err := get(ctx, f.db, some, authorKey)
	if err != nil {
		return err
	}
	for i, author := range authors {
		if author == nil {
			return errDamaged
		}
		if err := f.trim(ctx, string(author.Value)); err != nil {
			return err
		}
		posters.Remove(some[i])
	}
	if posters.IsEmpty() {
		return f.write(ctx, store.Feeds, []store.Op{store.Delete(day.Key)}, store.Synced)
	}
	return f.saveDay(ctx, day.Key, posters, before)
}

// trim deletes an author's posts beyond the last FeedKeep. A secondary says who
// has too many; the primary says where to cut, since a secondary may still
// count a post that has been deleted.
func (f *Feed) trim(ctx context.Context, author string) error {
	cut, err := f.nthNewest(ctx, author, f.cfg.FeedKeep+1, store.Stale)
	if err == nil && cut != 0 {
		cut, err = f.nthNewest(ctx, author, f.cfg.FeedKeep+1, store.Latest)
	}
	for before := cut + 1; err == nil && before > 1; {
		var rows []store.Row
		rows, err = f.db.Scan(ctx, store.Feeds, newestFirst(0, before, authorsAtOnce, boxPart(author)), store.Stale)
		if err != nil || len(rows) == 0 {
			break
		}
		var changes []*change
		for _, id := range slices.Backward(idsOf(rows)) {
			changes, before = append(changes, &change{kind: trimmed, Post: Post{ID: id}}), min(before, id)
		}
		for again := true; again; again = err != nil && proto.AsError(err).Code == proto.CodeOverloaded && f.rest(tick/100) {
			_, err = f.submit(ctx, changes...)
		}
	}
	return err
}

// nthNewest is 0 if the author has fewer than n posts.
func (f *Feed) nthNewest(ctx context.Context, author string, n int, from store.Freshness) (ID, error) {
	id := ^ID(0)
	for ; n > 0; n -= rowsAtOnce {
		r := newestFirst(0, id, min(n, rowsAtOnce), boxPart(author))
		rows, err := f.db.Scan(ctx, store.Feeds, r, from)
		if err != nil || len(rows) < r.Limit {
			return 0, err
		}
		id = idOf(&rows[r.Limit-1])
	}
	return id, nil
}
