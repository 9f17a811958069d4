// Package peer is what the two servers in peers/ share: flags, ingest and profiles.
package peer

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"flag"
	"log"
	"net"
	"net/http"
	_ "net/http/pprof" // The harness takes profiles from the API listener.
	"time"

	"github.com/quic-go/quic-go"

	"github.com/buzz/buzz/bench/internal/wire"
)

var (
	listen = flag.String("listen", "127.0.0.1:4433", "UDP address for clients")
	api    = flag.String("api", "127.0.0.1:8480", "address of the HTTP API")
	ingest = flag.String("ingest", "127.0.0.1:8481", "TCP address for binary publishes")
	cert   = flag.String("cert", "cert.pem", "file with the certificate and its key")
)

// Listen opens the clients' port.
func Listen(alpn string, config *quic.Config) (*quic.EarlyListener, error) {
	identity, err := tls.LoadX509KeyPair(*cert, *cert)
	if err != nil {
		return nil, err
	}
	addr, err := net.ResolveUDPAddr("udp", *listen)
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenUDP("udp", addr)
	if err != nil {
		return nil, err
	}
	config.MaxIdleTimeout = wire.IdleTimeout
	transport := &quic.Transport{Conn: socket, ConnectionIDLength: 8}
	return transport.ListenEarly(&tls.Config{Certificates: []tls.Certificate{identity}, NextProtos: []string{alpn}}, config)
}

// Publish hands an event to a server. It must not keep data.
type Publish func(topic string, data []byte) error

// Ingest takes events until a listener fails: as Centrifugo's JSON over HTTP,
// and over TCP as two frames each, topic and data, with no answer.
func Ingest(publish Publish) error {
	listener, err := net.Listen("tcp", *ingest)
	if err != nil {
		return err
	}
	http.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("POST /api/publish", publish.serveHTTP)
	go func() { log.Fatal((&http.Server{Addr: *api, ReadHeaderTimeout: time.Minute}).ListenAndServe()) }()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go publish.serveTCP(conn)
	}
}

func (publish Publish) serveHTTP(w http.ResponseWriter, r *http.Request) {
	var event struct {
		Channel string          `json:"channel"`
		Data    json.RawMessage `json:"data"`
	}
	err := json.NewDecoder(r.Body).Decode(&event)
	if err == nil {
		err = publish(event.Channel, event.Data)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (publish Publish) serveTCP(conn net.Conn) {
	defer conn.Close()
	for frames := wire.Frames(bufio.NewReaderSize(conn, 64<<10)); frames.Scan(); {
		topic := frames.Text()
		if !frames.Scan() {
			return
		}
		if err := publish(topic, frames.Bytes()); err != nil {
			log.Print(err)
			return
		}
	}
}
