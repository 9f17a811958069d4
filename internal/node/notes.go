package node

import "runtime"

// wantedUDPBuffer is what quic-go asks the kernel for.
const wantedUDPBuffer = 7 << 20

// announce logs where the node listens, and what an operator may want to change.
func (n *Node) announce() error {
	c, log := &n.cfg, n.cfg.Log
	log.Info("listening", "node", c.Node, "clients", n.Addr().String(), "api", n.APIURL(),
		"memory", c.Memory.String(), "max_sessions", c.MaxSessions)
	if c.selfSigns() && !c.PlainTCP {
		log.Info("the certificate is self-signed: browsers accept it for WebTransport, but their WebSocket fallback " +
			"(Safari, or where UDP is blocked) needs a trusted certificate: set --acme or --tls-cert, or --plain-tcp behind a TLS proxy")
	}
	if c.PublicURL == "" && everywhere(n.Addr()) {
		log.Warn("credentials will send clients to the host name by which the API is called: set --public-url if they need another")
	}
	if api := c.Sockets.API; api != nil && !c.secureAPI() && !ipOf(api.Addr()).IsLoopback() {
		log.Warn("the API is plain HTTP and not on loopback: keep it on a private network, or set --api-tls or --api-tls-cert")
	}
	if size := udpBuffer(c.Sockets.UDP); size > 0 && size < wantedUDPBuffer {
		fix := "sysctl -w kern.ipc.maxsockbuf=8441037"
		if runtime.GOOS == "linux" {
			fix = "sysctl -w net.core.rmem_max=7500000 net.core.wmem_max=7500000"
		}
		log.Warn("the kernel's UDP buffers are small, so bursts will lose packets",
			"have", Size(size).String(), "want", Size(wantedUDPBuffer).String(), "fix", fix)
	}
	return nil
}
