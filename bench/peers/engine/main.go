// Command engine serves centrifuge, Centrifugo's engine, over WebTransport with
// one stream a session, as Centrifugo does. The 6.9.1 binary itself does not
// offer HTTP/3 with a certificate file.
package main

import (
	"bytes"
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/centrifugal/centrifuge"
	"github.com/golang-jwt/jwt/v5"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/webtransport-go"

	"github.com/buzz/buzz/bench/peers/internal/peer"
)

var (
	secret     = flag.String("secret", "", "HS256 secret of the clients' tokens")
	history    = flag.Bool("history", false, "keep history, so that clients can recover")
	redis      = flag.String("redis", "", "address of a Redis that joins this node to others")
	writeDelay = flag.Duration("write-delay", 0, "if set, how long to gather a session's messages into one write of any size")
)

func main() {
	flag.Parse()
	log.Fatal(run())
}

func run() error {
	node, err := centrifuge.New(centrifuge.Config{})
	if err != nil {
		return err
	}
	if *redis != "" {
		if err := useRedis(node); err != nil {
			return err
		}
	}
	node.OnConnecting(authorize)
	if err := node.Run(); err != nil {
		return err
	}
	listener, err := peer.Listen(http3.NextProtoH3,
		&quic.Config{EnableDatagrams: true, EnableStreamResetPartialDelivery: true, RequireStreamCreditRelease: true})
	if err != nil {
		return err
	}
	server := &webtransport.Server{H3: &http3.Server{}}
	webtransport.ConfigureHTTP3Server(server.H3)
	server.H3.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if session, err := server.Upgrade(w, r); err == nil {
			serve(r.Context(), node, session)
		}
	})
	go func() { log.Fatal(peer.Ingest(publisher(node))) }()
	for {
		conn, err := listener.Accept(context.Background())
		if err != nil {
			return err
		}
		go func() { _ = server.ServeQUICConn(conn) }() // It ends with the connection.
	}
}

func useRedis(node *centrifuge.Node) error {
	shard, err := centrifuge.NewRedisShard(node, centrifuge.RedisShardConfig{Address: *redis})
	if err != nil {
		return err
	}
	broker, err := centrifuge.NewRedisBroker(node, centrifuge.RedisBrokerConfig{Shards: []*centrifuge.RedisShard{shard}})
	if err == nil {
		node.SetBroker(broker)
	}
	return err
}

func publisher(node *centrifuge.Node) peer.Publish {
	var options []centrifuge.PublishOption
	if *history {
		options = append(options, centrifuge.WithHistory(1000, 5*time.Minute))
	}
	return func(topic string, data []byte) error {
		_, err := node.Publish(topic, bytes.Clone(data), options...)
		return err
	}
}

// authorize subscribes a client to the channels that its token lists.
func authorize(_ context.Context, e centrifuge.ConnectEvent) (centrifuge.ConnectReply, error) {
	var claims struct {
		jwt.RegisteredClaims
		Channels []string `json:"channels"`
	}
	key := func(*jwt.Token) (any, error) { return []byte(*secret), nil }
	if _, err := jwt.ParseWithClaims(e.Token, &claims, key, jwt.WithValidMethods([]string{"HS256"})); err != nil {
		return centrifuge.ConnectReply{}, centrifuge.DisconnectInvalidToken
	}
	reply := centrifuge.ConnectReply{
		Credentials:   &centrifuge.Credentials{UserID: claims.Subject},
		Subscriptions: map[string]centrifuge.SubscribeOptions{},
	}
	for _, channel := range claims.Channels {
		reply.Subscriptions[channel] = centrifuge.SubscribeOptions{EnableRecovery: *history}
	}
	if *writeDelay > 0 {
		reply.WriteDelay, reply.MaxMessagesInFrame, reply.QueueShrinkDelay = *writeDelay, -1, time.Second
	}
	return reply, nil
}
