package feed

import (
	"cmp"
	"context"
	"time"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// plan is a record, and the rows that it changes.
type plan struct {
	record
	f   *Feed
	now time.Time
	// deleted is the size of the posts that the record deletes, since it repeats their lists of users.
	deleted int

	stored    map[store.Key]*store.Row // as they were before the record
	relations map[string]*relations
	altered   map[string]bool // users whose relations must be written
	writes    map[store.Key]store.Op
}

func newPlan(f *Feed, after position) *plan {
	return &plan{
		record: record{position: position{after.seq + 1, after.last}}, f: f, now: f.now(),
		stored: map[store.Key]*store.Row{}, relations: map[string]*relations{},
		altered: map[string]bool{}, writes: map[store.Key]store.Op{},
	}
}

// load reads, in one go, the rows that changes depend on.
func (p *plan) load(ctx context.Context, changes []*change) error {
	var keys []store.Key
	want := func(k store.Key) {
		if _, listed := p.stored[k]; !listed {
			p.stored[k], keys = nil, append(keys, k)
		}
	}
	for _, c := range changes {
		for _, user := range c.users() {
			want(relationsKey(user))
		}
		if c.kind == deleted || c.kind == trimmed {
			want(postKey(c.ID))
		} else if c.key != "" {
			want(idempotencyKey(c.Author, c.key))
		}
	}
	rows, err := get(ctx, p.f.db, keys, itself)
	for i, row := range rows {
		p.stored[keys[i]] = row
	}
	for _, c := range changes {
		for _, user := range c.users() {
			if err == nil && p.relations[user] == nil {
				p.relations[user], err = decodeRelations(p.stored[relationsKey(user)])
			}
		}
	}
	return err
}

// admit makes a record of the changes that are allowed and not needless, and
// sets each submission's results.
func (p *plan) admit(ctx context.Context, group []*submission) error {
	var all []*change
	for _, s := range group {
		all = append(all, s.changes...)
	}
	if err := p.load(ctx, all); err != nil {
		return err
	}
	p.nextID() // so that a record of follows alone has its time too
	for _, s := range group {
		s.err = nil
		for _, c := range s.changes {
			admitted, err := p.check(*c, &s.receipt)
			if s.err = cmp.Or(s.err, err); admitted != nil {
				p.add(admitted)
			}
		}
	}
	return nil
}

// check completes c, or gives nil if it changes nothing.
func (p *plan) check(c change, receipt *Receipt) (*change, error) {
	switch c.kind {
	case posted:
		key := idempotencyKey(c.Author, c.key)
		if first := p.stored[key]; first != nil {
			*receipt = Receipt{ID: ID(number(first.Value, 0)), Duplicate: true}
			return nil, nil
		}
		c.stamp = p.nextID()
		c.ID, *receipt = c.stamp, Receipt{ID: c.stamp}
		if c.key != "" {
			p.stored[key] = &store.Row{Value: numbers(uint64(c.ID))}
		}
	case deleted, trimmed:
		post, err := decodePost(p.stored[postKey(c.ID)])
		if post == nil {
			return nil, err
		}
		if p.deleted >= recordBytes {
			return nil, proto.Errorf(proto.CodeOverloaded, "too many large posts are being deleted at once").After(tick / 10)
		}
		p.deleted += len(p.stored[postKey(c.ID)].Body) - len(post.Data)
		p.stored[postKey(c.ID)] = nil
		c.Post, c.stamp = *post, p.nextID()
		c.Data = nil
	case followed, unfollowed:
		rel := p.relations[c.Author]
		if rel.graphs[c.graph].has(c.other) == (c.kind == followed) {
			return nil, nil
		}
		if most := p.f.cfg.MaxFollowing; c.kind == followed && rel.count() >= most {
			return nil, proto.Errorf(proto.CodeLimit, "%.60q follows as many accounts as max-following allows, %d", c.Author, most)
		}
	}
	return &c, nil
}

func (p *plan) nextID() ID {
	p.last = max(p.last+1, ID(p.now.UnixMicro()))
	return p.last
}

// redo plans a record that is in the journal, and may be partly applied.
func (p *plan) redo(ctx context.Context, rec record) error {
	p.position = rec.position
	if err := p.load(ctx, rec.changes); err != nil {
		return err
	}
	for _, c := range rec.changes {
		p.add(c)
	}
	return nil
}

func (p *plan) add(c *change) {
	p.changes = append(p.changes, c)
	for _, user := range c.users() {
		p.altered[user] = true
	}
	switch c.kind {
	case posted:
		p.addPost(c)
	case deleted, trimmed:
		p.raise(store.Row{Key: postKey(c.ID), Value: postDeleted, Expires: p.now.Add(tombstoneLife)})
		for _, box := range c.boxes() {
			key := store.Key{Part: boxPart(box), Sort: sortable(c.ID)}
			p.writes[key] = store.Delete(key)
		}
	case followed, unfollowed:
		p.relations[c.Author].set(c, p.seq)
	case blocked, unblocked:
		p.addBlock(c.Author, blocking, c.other, c.kind == blocked)
		p.addBlock(c.other, blockedBy, c.Author, c.kind == blocked)
	case famous:
		p.raise(store.Row{Key: store.Key{Part: celebritiesPart, Sort: c.Author}})
	}
}

func (p *plan) addPost(c *change) {
	id := numbers(uint64(c.ID))
	p.raise(store.Row{Key: postKey(c.ID), Value: postLive, Body: c.encode()})
	for _, box := range c.boxes() {
		// Late, this can bring back the id of a deleted post, which readers skip.
		key := store.Key{Part: boxPart(box), Sort: sortable(c.ID)}
		p.writes[key] = store.Put(store.Row{Key: key})
		p.raise(store.Row{Key: headKey(box), Value: id})
	}
	if c.key != "" {
		p.raise(store.Row{Key: idempotencyKey(c.Author, c.key), Value: id, Expires: p.now.Add(keyLife)})
	}
}

func (p *plan) addBlock(user string, way block, other string, on bool) {
	row := store.Row{Key: store.Key{Part: blocksPart(user), Sort: blockSorts[way] + other}, Value: numbers(p.seq, 1)}
	if on {
		p.relations[user].blocks = true
	} else {
		row.Value, row.Expires = numbers(p.seq, 0), p.now.Add(tombstoneLife)
	}
	p.raise(row)
}

func (p *plan) raise(row store.Row) { p.writes[row.Key] = store.Raise(row) }

func (p *plan) ops() []store.Op {
	ops := make([]store.Op, 0, len(p.altered)+len(p.writes))
	for user := range p.altered {
		// Relations that have this record already are refused, being as high.
		rel := p.relations[user]
		rel.version = p.seq
		ops = append(ops, store.Raise(rel.row(user)))
	}
	for _, op := range p.writes {
		ops = append(ops, op)
	}
	return ops
}
