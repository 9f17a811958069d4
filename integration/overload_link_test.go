package integration

import (
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/node"
	"github.com/buzz/buzz/proto"
)

// simLink is a client's link in virtual time. Towards the client it has a
// bottleneck with a tail-drop buffer, as a home router does.
type simLink struct {
	bitsPerSecond int
	buffer        time.Duration
	rtt           time.Duration
}

var (
	thinLink = simLink{1e6, 300 * time.Millisecond, 50 * time.Millisecond}
	fastLink = simLink{1e9, 100 * time.Millisecond, 2 * time.Millisecond}
)

// simNode is a node on a simulated network, inside a synctest bubble.
type simNode struct {
	*node.Node
	t *testing.T

	mu      sync.Mutex
	sockets map[int]*simSocket // by port; the node's is simPort
}

const simPort = 4433

type simPacket struct {
	data []byte
	from net.Addr
}

type simSocket struct {
	net      *simNode
	addr     *net.UDPAddr
	link     simLink
	freeAt   time.Time // when the bottleneck has sent what it holds
	underway map[*simSocket][]simPacket
	in       chan simPacket
	woken    chan struct{}
	closed   chan struct{}
	close    func()
}

func (n *simNode) socket(link simLink) *simSocket {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &simSocket{
		net: n, link: link, addr: net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(simPort+len(n.sockets)))),
		underway: map[*simSocket][]simPacket{}, in: make(chan simPacket, 1<<14), woken: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	n.sockets[s.addr.Port] = s
	return s
}

func (s *simSocket) WriteTo(p []byte, addr net.Addr) (int, error) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	to, now := s.net.sockets[addr.(*net.UDPAddr).Port], time.Now()
	// The client's socket holds its packets in both directions.
	holder, delay := s, s.link.rtt/2
	if s.addr.Port == simPort {
		backlog := max(to.freeAt.Sub(now), 0)
		if backlog > to.link.buffer {
			return len(p), nil
		}
		to.freeAt = now.Add(backlog + time.Duration(len(p)+42)*8*time.Second/time.Duration(to.link.bitsPerSecond))
		holder, delay = to, to.freeAt.Sub(now)+to.link.rtt/2
	}
	holder.underway[to] = append(holder.underway[to], simPacket{append([]byte(nil), p...), s.addr})
	// Timers that are due together fire in any order, so each passes on the oldest packet.
	time.AfterFunc(delay, func() {
		s.net.mu.Lock()
		defer s.net.mu.Unlock()
		to.in <- holder.underway[to][0]
		holder.underway[to] = holder.underway[to][1:]
	})
	return len(p), nil
}

func (s *simSocket) ReadFrom(p []byte) (int, net.Addr, error) {
	select {
	case packet := <-s.in:
		return copy(p, packet.data), packet.from, nil
	case <-s.woken:
		return 0, nil, os.ErrDeadlineExceeded
	case <-s.closed:
		return 0, nil, net.ErrClosed
	}
}

// SetReadDeadline is used by QUIC only to interrupt a read.
func (s *simSocket) SetReadDeadline(t time.Time) error {
	if !t.IsZero() && len(s.woken) == 0 {
		s.woken <- struct{}{}
	}
	return nil
}

func (s *simSocket) Close() error                   { s.close(); return nil }
func (s *simSocket) LocalAddr() net.Addr            { return s.addr }
func (*simSocket) SetDeadline(time.Time) error      { return nil }
func (*simSocket) SetWriteDeadline(time.Time) error { return nil }
func (*simSocket) SetReadBuffer(int) error          { return nil }
func (*simSocket) SetWriteBuffer(int) error         { return nil }

// simulated runs test in virtual time, against a node with default settings and any changes to them.
func simulated(t *testing.T, test func(*testing.T, *simNode), changes ...func(*node.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &simNode{t: t, sockets: map[int]*simSocket{}}
		cfg := node.DefaultConfig()
		cfg.Data, cfg.Sockets.UDP = "", n.socket(fastLink)
		cfg.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
		for _, change := range changes {
			change(&cfg)
		}
		n.Node = must(node.Start(cfg))
		t.Cleanup(func() {
			n.Close()
			time.Sleep(time.Minute) // for packets and timers that are still under way
		})
		test(t, n)
	})
}

// dial starts a client of user on a link of its own.
func (n *simNode) dial(user string, link simLink, opts client.Options) *client.Client {
	opts.Credentials = client.Fixed(must(n.Credentials(everything(user), time.Hour)))
	opts.ListenPacket = func() (net.PacketConn, error) { return n.socket(link), nil }
	if opts.Transport == client.Auto {
		opts.Transport = client.QUIC
	}
	c := must(client.Connect(opts))
	n.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (n *simNode) serve(method, path, body string) string {
	n.t.Helper()
	req, answer := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	req.Header.Set("Authorization", "Bearer "+n.APIKey())
	if n.Handler().ServeHTTP(answer, req); answer.Code != http.StatusOK {
		n.t.Fatalf("%s %s: %d %s", method, path, answer.Code, answer.Body)
	}
	return answer.Body.String()
}

// simEvent is an event as the HTTP API takes it.
type simEvent struct {
	Topic    string         `json:"topic"`
	Data     string         `json:"data"`
	Priority proto.Priority `json:"priority"`
	Key      string         `json:"key,omitempty"`
	TTL      string         `json:"ttl,omitempty"`
}

// simData is the data of event number i, as a JSON string of size bytes.
func simData(i, size int) string {
	number := strconv.Itoa(i)
	return number + strings.Repeat(" ", size-2-len(number))
}

func simNumber(e client.Event) int { return must(strconv.Atoi(strings.Trim(string(e.Data), `" `))) }

func (n *simNode) publish(events ...simEvent) {
	n.t.Helper()
	n.serve(http.MethodPost, "/v1/publish", string(must(json.Marshal(events))))
}

// metric sums the series that start with prefix.
func (n *simNode) metric(prefix string) (sum float64) {
	series := regexp.MustCompile(`(?m)^` + prefix + `.* (\S+)$`)
	for _, match := range series.FindAllStringSubmatch(n.serve(http.MethodGet, "/metrics", ""), -1) {
		sum += must(strconv.ParseFloat(match[1], 64))
	}
	return sum
}

// simWatcher records what a subscription gets. Read it only through seen.
type simWatcher struct {
	mu     sync.Mutex
	events []client.Event
	ages   []time.Duration
	gaps   []client.Gap
}

// watch subscribes. work, if set, is the handler's time for each event.
func (n *simNode) watch(c *client.Client, pattern string, work func()) *simWatcher {
	n.t.Helper()
	w := new(simWatcher)
	sub := must(c.Subscribe(pattern, client.SubscribeOptions{
		OnEvent: func(e client.Event) {
			w.mu.Lock()
			w.events, w.ages = append(w.events, e), append(w.ages, time.Since(e.Stamp.Time()))
			if w.mu.Unlock(); work != nil {
				work()
			}
		},
		OnGap: func(g client.Gap) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.gaps = append(w.gaps, g)
		},
	}))
	if err := sub.Ready(patient(n.t)); err != nil {
		n.t.Fatal(err)
	}
	return w
}

func (w *simWatcher) seen() (events []client.Event, ages []time.Duration, gaps []client.Gap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.events, w.ages, w.gaps
}
