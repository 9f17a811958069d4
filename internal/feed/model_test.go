package feed

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
)

var seeds = flag.Int("seeds", 3, "how many seeds the model test runs in memory")

// model answers by the naive query.
type model struct {
	follows map[[3]string]bool // graph, user, author
	blocks  map[[2]string]bool
	posts   []Post // newest first
}

func (m *model) visible(p Post, user, graph string) bool {
	if p.Author == user {
		return true
	}
	if m.blocks[[2]string{user, p.Author}] || m.blocks[[2]string{p.Author, user}] {
		return false
	}
	return p.Visibility == Everyone || slices.Contains(p.To, user) || slices.Contains(p.Mentions, user) ||
		p.Visibility == Followers && m.follows[[3]string{graph, user, p.Author}]
}

func (m *model) atHome(p Post, user, graph string) bool {
	mentioned := graph == "" && slices.Contains(p.Mentions, user)
	return (p.Author == user || mentioned || m.follows[[3]string{graph, user, p.Author}]) && m.visible(p, user, graph)
}

func (m *model) where(keep func(Post) bool) (ids []ID) {
	for _, p := range m.posts {
		if keep(p) {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

// trial runs random operations on some nodes and on the model.
type trial struct {
	model
	*rand.Rand
	t     *testing.T
	nodes []*rig
	users []string
	ears  map[*rig][]*ear
}

// ear is a live subscription, and how the events that it should get begin.
type ear struct {
	*heard
	user, graph string
	want        []string
}

func pick[T any](r *trial, from ...T) T { return from[r.IntN(len(from))] }

// user favours the first few, who become celebrities.
func (r *trial) user() string  { return r.users[min(r.IntN(len(r.users)), r.IntN(len(r.users)))] }
func (r *trial) graph() string { return pick(r, "", "", "", "games") }

func (r *trial) step() {
	n, ctx := pick(r, r.nodes...), r.t.Context()
	user, other, graph := pick(r, r.users...), r.user(), r.graph()
	switch roll := r.IntN(100); {
	case roll < 8 && user != other:
		on := r.IntN(4) > 0
		n.ok(n.SetFollow(ctx, graph, user, other, on))
		r.follows[[3]string{graph, user, other}] = on
	case roll < 11 && user != other:
		on := r.IntN(3) == 0
		n.ok(n.SetBlock(ctx, user, other, on))
		r.blocks[[2]string{user, other}] = on
	case roll < 35:
		r.post(n)
	case roll < 41 && len(r.posts) > 0:
		i := r.IntN(min(len(r.posts), pick(r, 10, 1000)))
		n.ok(n.Delete(ctx, r.posts[i].ID))
		r.expect(r.posts[i], `"deleted":true`)
		r.posts = slices.Delete(r.posts, i, i+1)
	case roll < 80:
		r.readHome(n, user, graph)
	case roll < 85:
		got := n.pageThrough(Query{Graph: graph, Limit: 40}, func(q Query) Page { return must(n.Posts(ctx, other, user, q)) })
		n.same("posts of "+other, got, r.where(func(p Post) bool { return p.Author == other && r.visible(p, user, graph) }))
	case roll < 93:
		n.settle()
	case roll < 95:
		r.ears[n] = append(r.ears[n], &ear{heard: n.watch(user, graph), user: user, graph: graph})
	case roll < 98: // as after many posts by others
		n.known.mu.Lock()
		n.known.recent = [2]generation{{n.known.at.last, map[string]ID{}}, n.known.recent[0]}
		n.known.mu.Unlock()
	default:
		r.checkEars(n)
		if n.cfg.Shared && r.IntN(2) == 0 { // as when the index of the latest posts has expired in part
			expired := sortable(r.Uint64N(n.known.position().seq + 1))
			n.ok(n.write(ctx, store.Timelines, []store.Op{store.DeleteRange(latestPart, "", expired+"\x00")}, store.Unsynced))
		}
		n.restart()
	}
}

// post commits a burst, so that timelines outgrow the page cache.
func (r *trial) post(n *rig) {
	var changes []*change
	for range pick(r, 1, 1, 1, 2, 3, 25) {
		p := Post{Author: r.user(), Data: []byte("1"), Visibility: pick(r, Everyone, Everyone, Followers, Listed)}
		if r.IntN(3) == 0 {
			p.Mentions = []string{r.user(), pick(r, r.users...)}
		}
		if p.Visibility == Listed {
			p.To = append([]string{r.user()}, p.Mentions...)
		}
		n.ok(p.normalize(n.cfg.Limits))
		changes = append(changes, &change{kind: posted, Post: p})
	}
	last, err := n.submit(r.t.Context(), changes...)
	n.ok(err)
	for i, c := range changes {
		c.ID = last.ID - ID(len(changes)-1-i)
		r.posts = slices.Insert(r.posts, 0, c.Post)
		r.expect(c.Post, `"time"`)
	}
}

func (r *trial) expect(p Post, then string) {
	for _, ears := range r.ears {
		for _, e := range ears {
			if r.atHome(p, e.user, e.graph) {
				e.want = append(e.want, fmt.Sprintf(`{"id":"%s","author":%q,%s`, p.ID, p.Author, then))
			}
		}
	}
}

func (r *trial) checkEars(n *rig) {
	n.drain()
	for _, e := range r.ears[n] {
		if !slices.EqualFunc(e.events, e.want, strings.HasPrefix) {
			r.t.Fatalf("%s heard on %q:\n got %v\nwant %v", e.user, e.graph, e.events, e.want)
		}
	}
	delete(r.ears, n)
}

func (r *trial) readHome(n *rig, user, graph string) {
	q := Query{Graph: graph, Limit: pick(r, 3, 10, 10, 37, 100)}
	after, before := ID(0), ^ID(0)
	if len(r.posts) > 0 && r.IntN(4) == 0 {
		after = pick(r, r.posts...).ID
		q.NewerThan = after.String()
	}
	if len(r.posts) > 0 && r.IntN(4) == 0 {
		before = pick(r, r.posts...).ID
		q.Cursor = before.String()
	}
	want := r.where(func(p Post) bool { return after < p.ID && p.ID < before && r.atHome(p, user, graph) })
	what := fmt.Sprintf("home of %s, %+v", user, q)
	if q.Limit > 3 && len(want) > 0 && r.IntN(4) == 0 {
		n.same(what, n.home(user, q), want)
		return
	}
	page := n.page(user, q)
	n.same(what, idsIn(page), want[:min(len(want), q.Limit)])
	if more := len(want) > q.Limit; more != (page.Next != "") {
		r.t.Fatalf("%s: next is %q with %d posts in all", what, page.Next, len(want))
	}
}

// runTrial returns how many ids were read from pushed timelines.
func runTrial(t *testing.T, seed, steps int, nodes ...*rig) (pushed int64) {
	r := &trial{
		model: model{follows: map[[3]string]bool{}, blocks: map[[2]string]bool{}},
		Rand:  rand.New(rand.NewPCG(uint64(seed), 1)), t: t, nodes: nodes, users: names("u", 9), ears: map[*rig][]*ear{},
	}
	var edges []Edge
	for range 35 {
		if e := (Edge{pick(r, r.users...), r.user()}); e.Follower != e.Followee {
			edges, r.follows[[3]string{"", e.Follower, e.Followee}] = append(edges, e), true
		}
	}
	nodes[0].ok(nodes[0].Import(t.Context(), "", edges))
	for range steps {
		r.step()
	}
	for _, n := range nodes {
		r.checkEars(n)
		pushed += n.spy.pushedRead.Load()
	}
	return pushed
}

func smallCaches(c *Config) { c.Memory = 24 << 10 }

func TestPagesAndLivePostsMatchTheNaiveQuery(t *testing.T) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) {
			storetest.Each(t, func(t *testing.T, c store.Config) {
				db := storetest.Open(t, c)
				var nodes []*rig
				if c.Store == "" {
					nodes = []*rig{newRig(t, db, mode)}
				} else {
					nodes = []*rig{newRig(t, db, mode, shared), newRig(t, db, mode, shared, smallCaches)}
				}
				if pushed := runTrial(t, 0, 400, nodes...); (pushed > 0) == (mode == Pull) {
					t.Errorf("%d ids were read from pushed timelines", pushed)
				}
			})
		})
	}
}

func TestNodesInDifferentModesGiveTheSamePages(t *testing.T) {
	for seed := 1; seed <= *seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			db := inMemory(t)
			runTrial(t, seed, 400, newRig(t, db, Hybrid, shared), newRig(t, db, modes[seed%3], shared, smallCaches))
		})
	}
}
