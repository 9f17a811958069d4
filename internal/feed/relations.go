package feed

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/proto"
)

// DefaultGraph is the graph of a call that names none. Only its timeline has mentions.
const DefaultGraph = "following"

const (
	maxGraphName = 64
	// followingCeiling keeps a user's relations within one row of the store.
	followingCeiling = 30_000
)

// graphNamed checks a graph's name, and fills in the default.
func graphNamed(name string) (string, error) {
	odd := func(r rune) bool {
		return r != '-' && r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	}
	if len(name) > maxGraphName || strings.ContainsFunc(name, odd) {
		return "", proto.Errorf(proto.CodeInvalid, "graph %.80q is not up to %d letters, digits, - and _", name, maxGraphName)
	}
	return cmp.Or(name, DefaultGraph), nil
}

// relations are whom one user follows. They are one row, because a page needs them all.
type relations struct {
	// version is the last record that changed them, or the user's blocks.
	version uint64
	// blocks says that the user has ever been on either side of one.
	blocks bool
	graphs map[string]following
}

// following is sorted by author.
type following []follow

type follow struct {
	author string
	seq    uint64 // of the record that made it
}

func (all following) find(author string) (int, bool) {
	return slices.BinarySearchFunc(all, author, func(f follow, author string) int { return strings.Compare(f.author, author) })
}

func (all following) has(author string) bool {
	_, found := all.find(author)
	return found
}

func (r *relations) count() (n int) {
	for _, all := range r.graphs {
		n += len(all)
	}
	return n
}

// set makes a follow or an unfollow, in place.
func (all following) set(c *change, seq uint64) following {
	switch i, found := all.find(c.other); {
	case c.kind == followed && !found:
		return slices.Insert(all, i, follow{c.other, seq})
	case c.kind == unfollowed && found:
		return slices.Delete(all, i, i+1)
	}
	return all
}

func (r *relations) set(c *change, seq uint64) {
	if r.graphs[c.graph] = r.graphs[c.graph].set(c, seq); len(r.graphs[c.graph]) == 0 {
		delete(r.graphs, c.graph)
	}
}

func (r *relations) row(user string) store.Row {
	b := putUint(putBool(nil, r.blocks), len(r.graphs))
	for _, graph := range slices.Sorted(maps.Keys(r.graphs)) {
		b = putUint(putText(b, graph), len(r.graphs[graph]))
		for _, f := range r.graphs[graph] {
			b = putUint(putText(b, f.author), f.seq)
		}
	}
	return store.Row{Key: relationsKey(user), Value: numbers(r.version), Body: b}
}

func decodeRelations(row *store.Row) (*relations, error) {
	rel := &relations{graphs: map[string]following{}}
	if row == nil {
		return rel, nil
	}
	r, whole := fields{rest: row.Body}, string(row.Body) // the names share one allocation
	rel.version, rel.blocks = number(row.Value, 0), r.uint() != 0
	for range r.count() {
		graph := r.text()
		all := make(following, r.count())
		for i := range all {
			size := len(r.bytes())
			end := len(whole) - len(r.rest)
			all[i] = follow{whole[end-size : end], r.uint()}
		}
		rel.graphs[graph] = all
	}
	return rel, r.err
}

// block is which ways a block runs between a user and another.
type block uint8

const (
	blocking block = 1 << iota
	blockedBy
)

var blockSorts = map[block]string{blocking: "b", blockedBy: "B"}

// viewer is what decides which posts a user sees, over one graph.
type viewer struct {
	user, graph string
	following   following
	blocks      map[string]block
}

// maySee applies blocks and the post's visibility.
func (v *viewer) maySee(p *Post) bool {
	switch {
	case p.Author == v.user:
		return true
	case v.blocks[p.Author] != 0:
		return false
	case p.Visibility == Followers:
		return v.following.has(p.Author) || has(p.Mentions, v.user)
	case p.Visibility == Listed:
		return has(p.To, v.user)
	}
	return p.Visibility == Everyone
}

// atHome reports whether the post belongs in the viewer's timeline.
func (v *viewer) atHome(p *Post) bool {
	reaches := p.Author == v.user || v.following.has(p.Author) || v.graph == DefaultGraph && has(p.Mentions, v.user)
	return reaches && v.maySee(p)
}

// ownBoxes are the timeline's sources beside those whom the viewer follows.
func (v *viewer) ownBoxes() []string {
	if v.graph == DefaultGraph {
		return []string{v.user, mentionsOf(v.user)}
	}
	return []string{v.user}
}

// unblocked takes out of boxes those in which the viewer could see nothing.
func (v *viewer) unblocked(boxes []string) []string {
	if len(v.blocks) == 0 {
		return boxes
	}
	return slices.DeleteFunc(boxes, func(name string) bool { return v.blocks[name] != 0 })
}

// boxes are all the timeline's sources.
func (v *viewer) boxes() []string {
	boxes := slices.Grow(v.ownBoxes(), len(v.following))
	for _, f := range v.following {
		boxes = append(boxes, f.author)
	}
	return boxes
}
