package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Seeds are tried often at first. Later that only heals splits, which gossip never does.
	joinEvery   = 250 * time.Millisecond
	rejoinEvery = 2 * time.Second
)

// Check says what is wrong with s, naming each setting as its flag.
func (s Settings) Check() error {
	var errs []error
	if s.ClusterListen == "" && (len(s.Join) > 0 || s.ClusterAdvertise != "") {
		errs = append(errs, errors.New("--join and --cluster-advertise need --cluster-listen"))
	}
	for _, seed := range s.Join {
		if _, _, err := splitSeed(seed); err != nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func splitSeed(seed string) (host string, port uint16, err error) {
	host, digits, _ := net.SplitHostPort(seed)
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || host == "" || n == 0 {
		return "", 0, fmt.Errorf("--join has %q, which is not HOST:PORT", seed)
	}
	return host, uint16(n), nil
}

// join tries the seeds until the node stops.
func (w *network) join() {
	n := w.node
	waiting := rate.Sometimes{Interval: 10 * time.Second}
	for {
		first, err := w.trySeeds()
		n.do(func(c *core) {
			if c.setMembers(w.alive()); first {
				c.found()
			}
			if !c.founded {
				waiting.Do(func() { c.log.Warn("not ready: no seed has answered yet", "seeds", n.config.Join, "error", err) })
			}
		})
		pause := rejoinEvery
		if !n.Joined() {
			pause = joinEvery
		}
		select {
		case <-w.life.Done():
			return
		case <-time.After(pause):
		}
	}
}

// trySeeds joins every seed, and every lost node, that is not a member. first
// says that this node is the first seed, which may start a cluster by itself.
func (w *network) trySeeds() (first bool, err error) {
	var errs []error
	targets := w.lostAddresses()
	for i, seed := range w.node.config.Join {
		addrs, err := w.resolve(seed)
		errs = append(errs, err)
		first = first || i == 0 && len(addrs) > 0 && w.isSelf(addrs[0])
		for _, addr := range slices.DeleteFunc(addrs, w.isSelf) {
			targets[addr.String()] = true
		}
	}
	for _, member := range w.alive() {
		delete(targets, member.Addr)
	}
	var joining sync.WaitGroup
	failures := make([]error, len(targets))
	for i, addr := range slices.Sorted(maps.Keys(targets)) {
		joining.Go(func() {
			_, err := w.list.Join([]string{addr})
			failures[i] = errors.Unwrap(err) // memberlist wraps it in a list
		})
	}
	joining.Wait()
	return first, errors.Join(append(errs, failures...)...)
}

func (w *network) lostAddresses() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.lost, func(_ string, at time.Time) bool { return time.Since(at) > rememberLost })
	addrs := map[string]bool{}
	for addr := range w.lost {
		addrs[addr] = true
	}
	return addrs
}

// resolve returns a seed's addresses, lowest first.
func (w *network) resolve(seed string) (addrs []netip.AddrPort, err error) {
	host, port, err := splitSeed(seed)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(w.life, dialTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		addrs = append(addrs, netip.AddrPortFrom(ip.Unmap(), port))
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return addrs, err
}
