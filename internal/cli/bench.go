package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/traffic"
	"github.com/buzz/buzz/proto"
)

const (
	// overrun is how long a run that has fallen behind may go on sending, and then receiving.
	overrun = 10 * time.Second
	// benchSilence is how long deliveries must have stopped for the rest to count as missing.
	benchSilence = 5 * time.Second
	maxClients   = 1_000_000
)

type benchCmd struct {
	Remote `embed:""`

	Clients   int              `default:"100" help:"Sessions to open."`
	Rate      float64          `default:"100" help:"Events to publish a second."`
	Size      int              `default:"128" help:"Bytes in a payload."`
	Duration  time.Duration    `default:"10s" help:"How long to publish."`
	Unicast   bool             `help:"Send each event to one user, in turn, and not to a topic that all subscribe to."`
	Priority  proto.Priority   `default:"normal" help:"high, normal or low."`
	Transport client.Transport `help:"quic, webtransport or websocket. The default is QUIC, then WebSocket." placeholder:"NAME"`
	JSON      bool             `help:"Print the result as JSON."`
}

// Validate is kong's hook.
func (c *benchCmd) Validate() error {
	switch {
	case c.Clients < 1 || c.Clients > maxClients:
		return fmt.Errorf("--clients must be from 1 to %d", maxClients)
	case c.Size < traffic.MinPayload || c.Size > proto.MaxServerFrame:
		return fmt.Errorf("--size must be from %d, which holds an event's number and time, to %d", traffic.MinPayload, proto.MaxServerFrame)
	case !(c.Rate > 0) || c.Duration <= 0:
		return errors.New("--rate and --duration must be more than 0")
	case c.Rate*c.Duration.Seconds() > math.MaxInt32:
		return fmt.Errorf("--rate and --duration make more than %d events", math.MaxInt32)
	}
	return nil
}

func (c *benchCmd) Run(ctx context.Context, stdio Stdio) error {
	backend, err := c.backendWith(ctx, client.BackendOptions{OfflineWait: overrun})
	if err != nil {
		return err
	}
	defer backend.Close()

	// No real user or topic has this name.
	name := "buzz-bench-" + strings.ToLower(rand.Text()[:12])
	plan := traffic.Traffic{Users: c.Clients, Prefix: name + "-", Priority: c.Priority, Rate: c.Rate, Size: c.Size}
	audience := traffic.Audience{Size: c.Clients, Prefix: plan.Prefix}
	if !c.Unicast {
		plan.Topic, audience.Topics = name, []string{name}
	}
	var sockets traffic.Sockets
	defer sockets.Close()
	fleet, err := c.newFleet(ctx, backend, audience, &sockets)
	if err != nil {
		return err
	}
	defer func() { _ = fleet.Disconnect(context.WithoutCancel(ctx)) }()
	stop := everySecond(func() { fmt.Fprintf(stdio.Err, "connected %d of %d clients\n", fleet.Dialled.Load(), c.Clients) })
	err = fleet.Connect(ctx)
	if stop(); err != nil {
		return err
	}

	result := c.load(ctx, plan.For(c.Duration), &traffic.Backend{Backend: backend}, fleet, stdio)
	return errors.Join(result.print(stdio.Out, c.JSON), result.fault)
}

func (c *benchCmd) newFleet(ctx context.Context, backend *client.Backend, audience traffic.Audience, sockets *traffic.Sockets) (*traffic.Fleet, error) {
	trust, err := c.tls()
	if err != nil {
		return nil, err
	}
	return traffic.NewFleet(ctx, audience, func(ctx context.Context, member int, sub traffic.Subscriber) (traffic.Dial, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		creds, err := backend.Credentials(ctx, client.CredentialsRequest{User: sub.User, Subscribe: sub.Topics, TTL: c.Duration + time.Hour})
		if err != nil {
			return nil, err
		}
		// A client takes the first endpoint that answers, so turning the list spreads them over a cluster.
		first := member % max(len(creds.Endpoints), 1)
		creds.Endpoints = slices.Concat(creds.Endpoints[first:], creds.Endpoints[:first])
		socket, err := sockets.Next(false)
		return traffic.DialSDK(sub, client.Options{Credentials: client.Fixed(creds), Transport: c.Transport, TLS: trust, SharedUDP: socket}), err
	})
}

// load ends within the duration and twice overrun, whatever the deployment does.
func (c *benchCmd) load(ctx context.Context, flow *traffic.Flow, to *traffic.Backend, fleet *traffic.Fleet, stdio Stdio) benchResult {
	tally := traffic.NewTally(flow, c.Clients)
	var latest atomic.Int64
	fleet.Observe(func(member int, s traffic.Stamp, at time.Duration) {
		latest.Store(int64(at))
		tally.Observe(member, s, at)
	})
	start := time.Now()
	stop := everySecond(func() {
		fmt.Fprintf(stdio.Err, "%4.0fs  published %d of %d, delivered %d, p99 %s\n",
			time.Since(start).Seconds(), flow.Accepted(), flow.Count, tally.Delivered(), millis(tally.Latency.Millis(0.99)))
	})
	defer stop()

	sending, cancel := context.WithTimeoutCause(ctx, c.Duration+overrun, errors.New("publishing fell too far behind --rate"))
	defer cancel()
	err := flow.Publish(sending, to)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	// What is on its way is counted after an interrupt too.
	receiving, cancel := context.WithTimeout(context.WithoutCancel(ctx), overrun)
	defer cancel()
	tally.Drain(receiving, benchSilence)
	// The wait for what never came is no part of the rate, but the whole of the schedule that was sent is.
	took := max(time.Duration(latest.Load()), flow.Due(max(flow.Accepted(), 1))) - flow.Start
	result := newBenchResult(flow, tally, fleet, took)
	result.fault = errors.Join(err, tally.Fault(fleet), to.FirstRefusal())
	return result
}

// everySecond calls report until stop has returned.
func everySecond(report func()) (stop func()) {
	stopping := make(chan struct{})
	go func() {
		for ticks := time.Tick(time.Second); ; report() {
			select {
			case <-ticks:
			case stopping <- struct{}{}:
				return
			}
		}
	}()
	return func() { <-stopping }
}
