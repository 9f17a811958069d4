//go:build linux

package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/heat"
	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

func TestBoardsWorkFromAnyNodeAndOutliveTheirHomes(t *testing.T) {
	t.Parallel()
	const boards = 12 // so that each node is home to some
	nodes, url := planCluster(t, 2), storetest.Mongo(t).Store
	for _, n := range nodes {
		n.args = append(n.args, "--store", url, "--store-timeout", "30s", "--heat-weights", "save=5;like=1")
	}
	a, b := startCluster(nodes)[0], nodes[1]
	each := func(f func(board string)) {
		for i := range boards {
			f(fmt.Sprint("/v1/boards/b", i))
		}
	}
	// like repeats the likes so far, which must be duplicates, and adds one.
	like := func(n *peerNode, sofar int) {
		t.Helper()
		each(func(board string) {
			var got []struct{ Status string }
			n.call("POST", board+"/interactions", likesOf("x", 0, sofar+1), &got)
			if i := slices.IndexFunc(got, func(r struct{ Status string }) bool { return r.Status != "duplicate" }); i != sofar || got[i].Status != "counted" {
				t.Fatalf("%s on %s after %d likes: %v", board, n.name, sofar, got)
			}
		})
	}
	each(func(board string) { a.call("PUT", board+"/items/x", object{"published_at": time.Now()}, nil) })
	like(a, 0)
	like(b, 1)

	var credentials proto.Credentials
	b.call("POST", "/v1/credentials", object{"user": "ann", "subscribe": []string{"$boards.*.top"}}, &credentials)
	c := b.connect("ann", client.Options{Credentials: client.Fixed(credentials)})
	lists := listenTo(t, c, "$boards.*.top")
	like(a, 2)
	for seen := map[string]bool{}; len(seen) < boards; {
		var page heat.Page
		if e := receive(t, lists); json.Unmarshal(e.Data, &page) == nil && len(page.Items) == 1 && page.Items[0].Score > 0 {
			seen[e.Topic] = true
		}
	}
	_ = c.Close()

	like(b, 3)
	_ = a.cmd.Process.Signal(syscall.SIGTERM)
	a.exitCode()
	like(b, 4)
	a.start()
	awaitCluster(a, b)
	like(a, 5)

	// A removal answers once all before it is saved.
	each(func(board string) {
		if err := a.try("DELETE", board+"/items/none", nil, nil); !strings.HasPrefix(err.Error(), "204") {
			t.Fatal(err)
		}
	})
	a.kill()
	b.kill()
	startCluster(nodes)
	like(b, 6)
}

func TestBoardsInAClusterNeedASharedStore(t *testing.T) {
	n := startCluster(planCluster(t, 1))[0]
	if err := n.try("GET", newsBoard+"/top", nil, nil); err == nil || !strings.Contains(err.Error(), "--store") {
		t.Error(err)
	}
}
