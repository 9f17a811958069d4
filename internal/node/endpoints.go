package node

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/buzz/buzz/certs"
	"github.com/buzz/buzz/proto"
)

func (c *Config) checkURLs() error {
	if c.PublicURL != "" {
		u, err := url.Parse(c.PublicURL)
		if err != nil || u.Hostname() == "" || strings.TrimSuffix(c.PublicURL, "/") != "https://"+u.Host {
			return fmt.Errorf("--public-url is %q, not https://HOST or https://HOST:PORT", c.PublicURL)
		}
		if port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16); err != nil || port == 0 {
			return fmt.Errorf("--public-url has the port %s, which is not from 1 to 65535", u.Port())
		}
	}
	if c.WebSocketURL != "" {
		u, err := url.Parse(c.WebSocketURL)
		if err != nil || u.Hostname() == "" || u.Scheme != "ws" && u.Scheme != "wss" {
			return fmt.Errorf("--websocket-url is %q, not a ws:// or wss:// URL", c.WebSocketURL)
		}
	}
	return nil
}

// contact is how clients reach a node. Nodes tell each other theirs.
type contact struct {
	UDP, TCP                string // as bound
	PlainTCP, SelfSigned    bool
	PublicURL, WebSocketURL string
}

func (n *Node) contact() contact {
	c := &n.cfg
	own := contact{UDP: n.Addr().String(), PlainTCP: c.PlainTCP, SelfSigned: c.selfSigns(), PublicURL: c.PublicURL, WebSocketURL: c.WebSocketURL}
	if c.Sockets.TCP != nil {
		own.TCP = c.Sockets.TCP.Addr().String()
	}
	return own
}

// endpoints says where clients connect: to this node, and failing that to others.
// A node that listens on every address and has no public URL gives the host by
// which its API was reached.
func (n *Node) endpoints(apiHost string) ([]proto.Endpoint, error) {
	var hashes []string
	for _, source := range append([]certs.Source{n.identity.clients}, n.selfSigned...) {
		more, err := source.Hashes()
		if err != nil {
			return nil, err
		}
		hashes = append(hashes, slices.DeleteFunc(slices.Clone(more), func(h string) bool { return slices.Contains(hashes, h) })...)
	}
	all := n.peerEndpoints(hashes)
	if own := n.contact().endpoint(apiHost, hashes); n.draining.Load() {
		all = append(all, own)
	} else {
		all = slices.Insert(all, 0, own)
	}
	var distinct []proto.Endpoint // nodes behind one balancer are one endpoint
	for _, e := range all {
		if len(distinct) < maxEndpoints && !slices.ContainsFunc(distinct, func(d proto.Endpoint) bool { return d.URL == e.URL }) {
			distinct = append(distinct, e)
		}
	}
	return distinct, nil
}

// endpoint has host in place of "every address".
func (c contact) endpoint(host string, selfSigned []string) proto.Endpoint {
	e := proto.Endpoint{URL: "https://" + reachableAt(c.UDP, host)}
	if c.SelfSigned {
		e.CertHashes = selfSigned
	}
	if c.TCP != "" {
		scheme := "wss://"
		if c.PlainTCP {
			scheme = "ws://"
		}
		e.WebSocketURL = scheme + reachableAt(c.TCP, host) + proto.SessionPath
	}
	if u, err := url.Parse(c.PublicURL); err == nil && c.PublicURL != "" {
		e.URL = "https://" + u.Host
		if u.Port() == "" {
			e.URL += ":443"
		}
		e.WebSocketURL = "wss://" + u.Host + proto.SessionPath
	}
	if c.WebSocketURL != "" {
		e.WebSocketURL = c.WebSocketURL
	}
	return e
}

const loopback = "127.0.0.1"

// reachable is addr, with host in place of "every address".
func reachable(addr net.Addr, host string) string { return reachableAt(addr.String(), host) }

func reachableAt(addr, host string) string {
	bound, port, _ := net.SplitHostPort(addr)
	if !net.ParseIP(bound).IsUnspecified() {
		return addr
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = loopback
	}
	return net.JoinHostPort(host, port)
}

func everywhere(addr net.Addr) bool { return ipOf(addr).IsUnspecified() }

func ipOf(addr net.Addr) net.IP {
	host, _, _ := net.SplitHostPort(addr.String())
	return net.ParseIP(host)
}
