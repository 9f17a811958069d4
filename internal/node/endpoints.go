package node

import (
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/buzz/buzz/proto"
)

func (c *Config) checkURLs() error {
	if c.PublicURL != "" {
		u, err := url.Parse(c.PublicURL)
		if err != nil || u.Hostname() == "" || strings.TrimSuffix(c.PublicURL, "/") != "https://"+u.Host {
			return fmt.Errorf("--public-url is %q, not https://HOST or https://HOST:PORT", c.PublicURL)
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

// endpoints says where clients connect. A node that listens on every address
// and has no public URL gives the host by which its API was reached.
func (n *Node) endpoints(apiHost string) ([]proto.Endpoint, error) {
	hashes, err := n.identity.Hashes()
	e := proto.Endpoint{URL: "https://" + reachable(n.Addr(), apiHost), CertHashes: hashes}
	if tcp := n.cfg.Sockets.TCP; tcp != nil {
		scheme := "wss://"
		if n.cfg.PlainTCP {
			scheme = "ws://"
		}
		e.WebSocketURL = scheme + reachable(tcp.Addr(), apiHost) + proto.SessionPath
	}
	if public := n.cfg.PublicURL; public != "" {
		u, _ := url.Parse(public) // checked at start
		e.URL = "https://" + u.Host
		if u.Port() == "" {
			e.URL += ":443"
		}
		e.WebSocketURL = "wss://" + u.Host + proto.SessionPath
	}
	if n.cfg.WebSocketURL != "" {
		e.WebSocketURL = n.cfg.WebSocketURL
	}
	return []proto.Endpoint{e}, err
}

const loopback = "127.0.0.1"

// reachable is addr, with host in place of "every address".
func reachable(addr net.Addr, host string) string {
	if !everywhere(addr) {
		return addr.String()
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = loopback
	}
	_, port, _ := net.SplitHostPort(addr.String())
	return net.JoinHostPort(host, port)
}

func everywhere(addr net.Addr) bool { return ipOf(addr).IsUnspecified() }

func ipOf(addr net.Addr) net.IP {
	host, _, _ := net.SplitHostPort(addr.String())
	return net.ParseIP(host)
}
