package traffic

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"
)

func TestPayloadIsJSONThatHoldsItsStamp(t *testing.T) {
	want := Stamp{Flow: 65535, Seq: 1<<31 + 5, Due: 3 * time.Hour}
	for _, size := range []int{MinPayload, 128} {
		payload := make([]byte, size)
		want.write(payload)
		if got, ok := readStamp(payload); !ok || got != want || !json.Valid(payload) {
			t.Errorf("%s gives %+v, %v", payload, got, ok)
		}
		if _, ok := readStamp(payload[:size-1]); ok {
			t.Errorf("%s was accepted without its last byte", payload)
		}
	}
}

func TestTallyNoticesEachFault(t *testing.T) {
	topic, direct := Traffic{Topic: "t", Rate: 2}, Traffic{Users: 2, Rate: 4}
	for name, c := range map[string]struct {
		traffic Traffic
		// got lists the sequence numbers that each of two members receives.
		got   [2][]int
		fault string
	}{
		"whole":             {topic, [2][]int{{0, 1}, {0, 1}}, ""},
		"whole, to users":   {direct, [2][]int{{0, 2}, {1, 3}}, ""},
		"the last is lost":  {topic, [2][]int{{0, 1}, {0}}, "1 deliveries are missing"},
		"the first is lost": {topic, [2][]int{{0, 1}, {1}}, "1 deliveries are missing"},
		"swapped":           {topic, [2][]int{{1, 0}, {0, 1}}, "out of turn"},
		"one for another":   {topic, [2][]int{{0, 0}, {0, 1}}, "out of turn"},
		"the wrong user":    {direct, [2][]int{{1, 3}, {0, 2}}, "out of turn"},
	} {
		flow := c.traffic.For(time.Second)
		flow.sent.Store(int64(flow.Count))
		tally := NewTally(flow, 2)
		for member, seqs := range c.got {
			tally.Observe(member, Stamp{Flow: flow.ID + 1}, 0)
			for _, seq := range seqs {
				tally.Observe(member, Stamp{Flow: flow.ID, Seq: seq}, 0)
			}
		}
		if err := tally.Fault(new(Fleet)); (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%s: the fault is %v, want %q", name, err, c.fault)
		}
	}
}

// slowStart is a Publisher that stalls in its first call.
type slowStart struct {
	io.Closer
	stamps []Stamp
	early  int
}

func (p *slowStart) Publish(ctx context.Context, events []Event) error {
	first := len(p.stamps) == 0
	for _, e := range events {
		stamp, _ := readStamp(e.Data)
		p.stamps = append(p.stamps, stamp)
		if stamp.Due > Now() {
			p.early++
		}
	}
	if first {
		return Sleep(ctx, 30*time.Millisecond)
	}
	return nil
}

func (*slowStart) Flush(context.Context) (int, error) { return 0, nil }

func TestScheduleDoesNotWaitForTheServer(t *testing.T) {
	flow := Traffic{Topic: "t", Rate: 100_000, Size: 64}.For(60 * time.Millisecond)
	var p slowStart
	if err := flow.Publish(t.Context(), &p); err != nil {
		t.Fatal(err)
	}
	if len(p.stamps) != 6000 || flow.Accepted() != 6000 || p.early != 0 {
		t.Fatalf("sent %d, accepted %d, %d of them early; want 6000 on time", len(p.stamps), flow.Accepted(), p.early)
	}
	for i, s := range p.stamps {
		if offset := (s.Due - flow.Start).Round(time.Microsecond); s.Seq != i || offset != time.Duration(i)*10*time.Microsecond {
			t.Fatalf("event %d is number %d, due after %v", i, s.Seq, offset)
		}
	}
}
