package inbox

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/proto"
)

// kept is a message in the naive inbox, which forgets nothing.
type kept struct {
	proto.Publish
	n, deadline uint64
	replaced    bool
}

type model struct {
	*rand.Rand
	limits   Settings
	messages []*kept
	highest  uint64
	devices  map[string]uint64
	// seen counts the cases that the run has met.
	seen map[string]int
}

func (k *kept) live() bool { return !k.replaced && now() < k.deadline }

func (m *model) send(t *testing.T, s *Service) {
	p := proto.Publish{
		Data: fmt.Append(nil, m.Int()), Key: []string{"", "", "a", "b"}[m.IntN(4)], ID: []string{"", "x", "y"}[m.IntN(3)],
		TTL: []time.Duration{0, 0, 0, time.Minute}[m.IntN(4)],
	}
	want, waiting := "stored", 1
	for _, k := range m.messages {
		if k.n > m.highest && k.live() && (p.Key == "" || k.Key != p.Key) {
			waiting++
		}
		if p.ID != "" && k.ID == p.ID && now() < k.n+micros(5*time.Minute) {
			want = "duplicate"
		}
	}
	if want == "stored" && waiting > m.limits.InboxMessages {
		want = string(proto.CodeLimit)
	}
	a := <-post(s, p)
	got := a.Status.String()
	if a.err != nil {
		got = string(proto.AsError(a.err).Code)
	}
	if m.seen[got]++; got != want {
		t.Fatalf("a send was %s (%v), want %s", got, a.err, want)
	}
	if got != "stored" {
		return
	}
	for _, k := range m.messages {
		k.replaced = k.replaced || p.Key != "" && k.Key == p.Key
	}
	life := m.limits.InboxAge
	if p.TTL > 0 {
		life = p.TTL
	}
	m.messages = append(m.messages, &kept{Publish: p, n: a.Stamp.N, deadline: a.Stamp.N + micros(life)})
}

// connect checks that each message is delivered, replaced or covered by a gap,
// and then acknowledges some.
func (m *model) connect(t *testing.T, s *Service, device string) {
	from, known := m.devices[device]
	if !known {
		from = m.highest
	}
	got, gaps := drain(t, s, device)
	ends, missed := []uint64{from}, uint64(0)
	for _, k := range m.messages {
		switch {
		case k.n <= from:
		case len(got) > 0 && got[0].N == k.n && k.live() && string(got[0].Data) == string(k.Data) && got[0].Key == k.Key:
			got, ends = got[1:], append(ends, k.n)
		case k.replaced:
		case k.live() && k.n > m.highest:
			t.Fatalf("%q did not get %+v, which no device has acknowledged", device, k)
		case !slices.ContainsFunc(gaps, func(g proto.Letter) bool { return g.After < k.n && k.n <= g.N }):
			t.Fatalf("%q lost %+v in silence", device, k)
		default:
			missed++
		}
	}
	if len(got) > 0 {
		t.Fatalf("%q also got %+v", device, got)
	}
	counted := uint64(0)
	for _, g := range gaps {
		m.seen[g.Gap.String()]++
		counted, ends = counted+g.Count, append(ends, g.N)
	}
	// A message that expired may be replaced after it has been counted.
	if counted < missed && !slices.ContainsFunc(gaps, func(g proto.Letter) bool { return g.Count == 0 }) {
		t.Fatalf("gaps count %d of %d", counted, missed)
	}
	ack := []uint64{slices.Max(ends), ends[m.IntN(len(ends))]}[m.IntN(2)]
	request(s, device, proto.InboxRequest{Ack: ack})
	if m.highest = max(m.highest, ack); device != "" {
		m.devices[device] = ack
	}
}

var seeds = flag.Uint64("seeds", 2, "how many seeds the model runs with")

func TestAgreesWithANaiveInbox(t *testing.T) {
	seen := map[string]int{}
	for seed := range *seeds {
		synctest.Test(t, func(t *testing.T) {
			db := inMemory(t)
			m := &model{Rand: rand.New(rand.NewPCG(seed, 0)), devices: map[string]uint64{}, seen: seen}
			m.limits = Settings{InboxMessages: 6, InboxBytes: 1 << 20, InboxAge: 2 * time.Hour}
			limits := func(c *Config) { c.Settings, c.Shared = m.limits, seed%2 == 0 }
			s := start(t, db, limits)
			for range 400 {
				switch roll := m.IntN(100); {
				case roll < 55:
					m.send(t, s)
				case roll < 72:
					m.connect(t, s, []string{"phone", "phone", "phone", "phone", "", "", "laptop"}[m.IntN(7)])
				case roll < 76:
					s.Close()
					s = start(t, db, limits)
				default:
					time.Sleep([]time.Duration{time.Second, 40 * time.Second, 3 * time.Minute, 6 * time.Minute, 45 * time.Minute}[m.IntN(5)])
				}
				time.Sleep(time.Millisecond)
			}
			time.Sleep(m.limits.InboxAge + 2*sweepEvery)
			if rows := messageRows(db); rows > 0 {
				t.Errorf("%d rows are left of an inbox that nobody touches", rows)
			}
			m.send(t, s)
			m.connect(t, s, "laptop")
		})
	}
	for _, name := range []string{"stored", "duplicate", "limit", "expired", "evicted"} {
		if seen[name] == 0 {
			t.Errorf("no run met the case %s", name)
		}
	}
}
