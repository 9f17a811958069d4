// Command bare is a fan-out on quic-go with no features: no tokens, history,
// priorities or bounds. It shows about the best that the library allows.
package main

import (
	"context"
	"flag"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/bench/internal/wire"
	"github.com/buzz/buzz/bench/peers/internal/peer"
)

// Waking a connection costs far more than a further event does, so a round of
// writes is followed by a pause that grows with the connections that it woke.
const (
	pausePerWake = 100 * time.Microsecond
	maxPause     = 10 * time.Millisecond
)

type subscriber struct {
	wake    chan struct{}
	pending []byte // guarded by hub.mu, as are the flags
	dirty   bool
	gone    bool
}

type hub struct {
	mu     sync.Mutex
	topics map[string][]*subscriber
	dirty  []*subscriber
	wake   chan struct{}
}

func main() {
	flag.Parse()
	listener, err := peer.Listen(wire.BareALPN, &quic.Config{})
	if err != nil {
		log.Fatal(err)
	}
	h := &hub{topics: map[string][]*subscriber{}, wake: make(chan struct{}, 1)}
	go h.flush()
	go func() { log.Fatal(peer.Ingest(h.publish)) }()
	for {
		conn, err := listener.Accept(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		go h.serve(conn)
	}
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (h *hub) publish(topic string, data []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.topics[topic] {
		if s.gone {
			continue
		}
		s.pending = wire.Append(s.pending, data)
		if !s.dirty {
			s.dirty = true
			h.dirty = append(h.dirty, s)
		}
	}
	signal(h.wake)
	return nil
}

func (h *hub) flush() {
	for range h.wake {
		h.mu.Lock()
		pause := min(time.Duration(len(h.dirty))*pausePerWake, maxPause)
		for _, s := range h.dirty {
			s.dirty = false
			signal(s.wake)
		}
		h.dirty = h.dirty[:0]
		h.mu.Unlock()
		time.Sleep(pause)
	}
}

func (h *hub) subscribe(stream *quic.Stream) *subscriber {
	hello := wire.Frames(stream)
	hello.Scan()
	s := &subscriber{wake: make(chan struct{}, 1), pending: wire.Append(nil, "")}
	signal(s.wake)
	h.mu.Lock()
	defer h.mu.Unlock()
	for topic := range strings.FieldsSeq(hello.Text()) {
		h.topics[topic] = append(h.topics[topic], s)
	}
	return s
}

func (h *hub) serve(conn *quic.Conn) {
	stream, err := conn.AcceptStream(conn.Context())
	if err != nil {
		return
	}
	s := h.subscribe(stream)
	var batch []byte
	for err == nil {
		<-s.wake
		h.mu.Lock()
		batch, s.pending = s.pending, batch[:0]
		h.mu.Unlock()
		_, err = stream.Write(batch)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s.gone = true
}
