// Package link puts a bad network between this process and a server:
//
//	server ── delay, jitter, loss ── router ── tc tbf ── this process
//	   └──────────────── backend, unshaped ───────────────────┘
//
// The bottleneck has a namespace of its own because TCP keeps few bytes in its
// own host's queues, and so would not fill the buffer as it does a real router's.
package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
)

// The server's addresses, across the link and beside it.
const (
	ServerHost  = "10.77.0.1"
	BackendHost = "10.77.2.1"
)

// Shape describes a link.
type Shape struct {
	RTT time.Duration
	// Jitter is the most by which a packet to the client is early or late. Order is kept.
	Jitter time.Duration
	// Loss is the share of packets lost, each way.
	Loss float64
	// Kbits, if set, limits the rate to the client, behind a queue that holds Buffer's worth.
	Kbits  int
	Buffer time.Duration
}

// Make builds the link and returns the server's namespace. The process must be
// in a new network namespace of its own. The link lasts as long as the process,
// and calls fail if it breaks.
func Make(ctx context.Context, shape Shape, fail func(error)) (*rig.Namespace, error) {
	if err := checkAlone(); err != nil {
		return nil, err
	}
	server, serverTUN, serverErr := namespaceWithTUN()
	router, routerTUN, routerErr := namespaceWithTUN()
	if err := errors.Join(serverErr, routerErr); err != nil {
		return nil, err
	}
	if err := wire(ctx, server, router); err != nil {
		return nil, err
	}
	if shape.Kbits > 0 {
		tbf := fmt.Sprintf("tc qdisc add dev lan root tbf rate %dkbit burst 3000 latency %dms", shape.Kbits, shape.Buffer.Milliseconds())
		if err := router.Run(ctx, tbf); err != nil {
			return nil, err
		}
	}
	go forward(serverTUN, routerTUN, newPath(shape.RTT/2, shape.Jitter, shape.Loss, 1), fail)
	go forward(routerTUN, serverTUN, newPath(shape.RTT/2, 0, shape.Loss, 2), fail)
	return server, nil
}

// checkAlone keeps Make from changing the machine's real routes.
func checkAlone() error {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if device.Flags&net.FlagUp != 0 {
			return fmt.Errorf("a link needs a new network namespace, but %s is up in this one", device.Name)
		}
	}
	return err
}

func wire(ctx context.Context, server, router *rig.Namespace) error {
	var client *rig.Namespace
	if err := client.Run(ctx,
		"ip link set lo up",
		fmt.Sprint("ip link add lan up type veth peer name lan netns ", router.Thread),
		fmt.Sprint("ip link add backend up type veth peer name backend netns ", server.Thread),
		"ip address add 10.77.1.2/24 dev lan",
		"ip address add 10.77.2.2/24 dev backend",
		"ip route add default via 10.77.1.1",
	); err != nil {
		return err
	}
	return errors.Join(
		router.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600) }),
		router.Run(ctx,
			"ip address add 10.77.0.2/24 dev wan",
			"ip address add 10.77.1.1/24 dev lan",
			"ip link set wan up txqueuelen 10000",
			"ip link set lan up"),
		server.Run(ctx,
			"ip address add "+ServerHost+"/24 dev wan",
			"ip address add "+BackendHost+"/24 dev backend",
			"ip link set wan up txqueuelen 10000",
			"ip link set backend up",
			"ip route add default dev wan"))
}
