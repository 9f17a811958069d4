package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/topic"
	"github.com/buzz/buzz/proto"
)

func TestSimulatedSlowLinkKeepsNoRequestThatHasTimedOut(t *testing.T) {
	s := formed(t, 1, 2)
	from, name := s.nodes[0], homedAt(s.nodes[1], "t")
	from.slow = time.Second
	for range 100 {
		from.publish(topic.Publication{Publish: proto.Publish{Topic: name, Data: make([]byte, chunkBytes)}})
	}
	s.run(requestTimeout + 2*markEvery)
	if p := from.core.peers[0]; p.link == nil || len(p.out.bulk) > 0 {
		t.Errorf("%d publishes still wait", len(p.out.bulk))
	}
}

func TestSimulatedSlowLinkBoundsItsAnswers(t *testing.T) {
	s := formed(t, 1, 2)
	c := s.nodes[0].core
	p, page := c.peers[0], make([]byte, 1<<20)
	for range 100 {
		c.respond(p, 0, &reply{Data: page})
	}
	if held := len(p.out.bulk) * len(page); held > maxPeerBytes+len(page) {
		t.Errorf("%d bytes wait", held)
	}
	if s.until("they are written", func() bool { return len(p.out.bulk) == 0 }); p.link == nil || p.out.replyBytes != 0 {
		t.Errorf("%d bytes are still counted", p.out.replyBytes)
	}
	s.nodes[0].slow, p.out.replyBytes = time.Second, 2*maxReplyBytes
	s.until("the link is cut", func() bool { return p.link == nil })
}

func TestSimulatedFloodDoesNotKeepAnEphemeralKeyAlive(t *testing.T) {
	s := formed(t, 1, 2)
	from, name := s.nodes[0], homedAt(s.nodes[1], "t")
	lease := topic.Publication{Publish: proto.Publish{Topic: name, Key: "k", Flags: proto.Ephemeral}}
	set := from.publish(lease)
	s.run(time.Second)
	for flood := (topic.Publication{Publish: proto.Publish{Topic: name, Data: make([]byte, 1<<20)}}); from.publish(flood).err == nil; {
	}
	lease.Flags, lease.IfN = proto.Delete, set.receipt.Stamp.N
	from.publish(lease)
	if s.run(time.Second); len(s.keys(name)) > 0 {
		t.Error("the key is still there")
	}
}

func TestSimulatedHandoverReportsUsersWhoCameAsItBegan(t *testing.T) {
	forSeeds(t, 2, func(t *testing.T, s *sim) {
		old, heir := s.nodes[0], s.nodes[1]
		var want []string
		for i := range 100 {
			heir.do(func(c *core) { c.arrive(fmt.Sprint("!", i), func() {}) })
			want = append(want, fmt.Sprint("!", i, " true"))
		}
		old.retire()
		got := slices.Concat(old.reported, heir.reported)
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%d of %d were reported", len(got), len(want))
		}
	})
}

func TestSimulatedBroadcastOutlastsANodeThatLeaves(t *testing.T) {
	s := formed(t, 1, 2)
	stays, leaves := s.nodes[0], s.nodes[1]
	leaves.do((*core).drain)
	s.until("it has drained", leaves.core.drained)
	leaves.do((*core).leave)
	s.run(0)
	var answers []Answer
	stays.do(func(c *core) { c.gather(&call{Timeout: time.Second}, func(all []Answer, _ error) { answers = all }) })
	if s.run(time.Second); len(answers) != 1 || answers[0].Err != nil {
		t.Errorf("got %+v", answers)
	}
}

func TestSimulatedCursorOfANodeThatLeftHoldsWhereItWasNeverMet(t *testing.T) {
	s := formed(t, 1, 2)
	leaves := s.nodes[1]
	leaves.do((*core).drain)
	s.until("it has drained", leaves.core.drained)
	joiner := s.start()
	s.blocked[[2]*simNode{leaves, joiner}] = true
	s.until("the new node has a link", func() bool { return len(joiner.core.reachable()) == 2 })
	cursor := leaves.core.cursor(leaves.core.delivered.Load())
	leaves.retire()
	s.run(time.Second)
	if start := joiner.core.begin("t", cursor, joiner.core.clock()); start.Gap != proto.NoGap {
		t.Errorf("got %+v", start)
	}
}
