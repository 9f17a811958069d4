//go:build linux

package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/store/storetest"
)

func TestTimelinesAcrossACluster(t *testing.T) {
	t.Parallel()
	nodes, url := planCluster(t, 3), storetest.Mongo(t).Store
	for _, n := range nodes {
		n.args = append(n.args, "--store", url, "--store-timeout", "20s")
	}
	startCluster(nodes)
	a, b, c := nodes[0], nodes[1], nodes[2]
	everywhere := func(want string) {
		t.Helper()
		for _, n := range nodes {
			var page client.TimelinePage
			if n.call(http.MethodGet, "/v1/users/ann/timeline", nil, &page); dataOf(page) != want {
				t.Fatalf("node %s has %q, not %q", n.name, dataOf(page), want)
			}
		}
	}
	post := func(n *peerNode, author string, data int) string {
		var answer struct{ ID string }
		eventually(t, "a post is accepted", func() bool {
			return n.try(http.MethodPost, "/v1/posts", object{"author": author, "data": data, "idempotency_key": fmt.Sprint(data)}, &answer) == nil
		})
		return answer.ID
	}
	mover := a.connect("ann", client.Options{})
	moving := watchHome(t, mover, "")
	staying := watchHome(t, c.connect("ann", client.Options{}), "")

	b.call(http.MethodPut, "/v1/users/ann/following/bob", nil, nil)
	first := post(a, "bob", 1)
	post(c, "cy", 2)
	everywhere("1")
	c.call(http.MethodPut, "/v1/users/ann/following/cy", nil, nil)
	everywhere("2 1")
	b.call(http.MethodDelete, "/v1/posts/"+first, nil, nil)
	post(b, "cy", 3)
	everywhere("3 2")
	wantTold(t, moving, "1", "deleted "+first, "3")

	a.kill()
	mover.Resume() // an idle client would notice only at its next heartbeat
	nodes = slices.Delete(nodes, 0, 1)
	wantTold(t, moving, "gap")
	post(b, "bob", 4)
	if again := post(c, "bob", 1); again != first {
		t.Errorf("a repeat was stored as %s", again)
	}
	everywhere("4 3 2")
	wantTold(t, moving, "4")
	wantTold(t, staying, "1", "deleted "+first, "3", "4")
}

func TestTimelinesInAClusterNeedASharedStore(t *testing.T) {
	n := startCluster(planCluster(t, 1))[0]
	ann := n.connect("ann", client.Options{})
	_, read := ann.Timeline(patient(t), client.TimelineQuery{})
	watched := must(ann.WatchTimeline("", client.TimelineOptions{})).Ready(patient(t))
	for _, err := range []error{n.try(http.MethodPut, "/v1/users/ann/following/bob", nil, nil), read, watched} {
		if err == nil || !strings.Contains(err.Error(), "--store") {
			t.Errorf("the error is %v", err)
		}
	}
}
