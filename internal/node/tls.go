package node

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/buzz/buzz/certs"
)

const letsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

// Certificates say how a node proves who it is. The tags give each flag's default and help.
type Certificates struct {
	TLSCert string `help:"PEM certificate chain, reloaded when it changes. The default is a self-signed certificate." placeholder:"FILE"`
	TLSKey  string `help:"PEM private key of --tls-cert." placeholder:"FILE"`

	ACME           bool   `name:"acme" help:"Get and renew a certificate for the host of --public-url, and accept its authority's terms. Not for a cluster."`
	ACMEEmail      string `name:"acme-email" help:"The contact address that the authority is given." placeholder:"ADDRESS"`
	ACMEDirectory  string `name:"acme-directory" default:"https://acme-v02.api.letsencrypt.org/directory" help:"The authority's ACME directory."`
	ACMECA         string `name:"acme-ca" help:"PEM roots to trust for --acme-directory, in place of the system's." placeholder:"FILE"`
	ACMEHTTPListen string `name:"acme-http-listen" help:"Where the authority's call to port 80 arrives. Unset, it calls TCP port 443, which must lead to --listen." placeholder:"HOST:PORT"`

	APITLS     bool   `name:"api-tls" help:"Serve the API over TLS, with the certificate of --tls-cert or --acme."`
	APITLSCert string `name:"api-tls-cert" help:"Serve the API over TLS with this PEM chain, reloaded when it changes." placeholder:"FILE"`
	APITLSKey  string `name:"api-tls-key" help:"PEM private key of --api-tls-cert." placeholder:"FILE"`
}

func (c *Certificates) selfSigns() bool { return c.TLSCert == "" && !c.ACME }

func (c *Certificates) secureAPI() bool { return c.APITLS || c.APITLSCert != "" }

func (c *Config) checkCertificates() error {
	var p problems
	p.require((c.TLSCert == "") == (c.TLSKey == ""), "--tls-cert and --tls-key must be set together")
	p.require((c.APITLSCert == "") == (c.APITLSKey == ""), "--api-tls-cert and --api-tls-key must be set together")
	p.require(!c.APITLS || c.APITLSCert != "" || !c.selfSigns(), "--api-tls needs a certificate that backends can verify: set --api-tls-cert, --tls-cert or --acme")
	if !c.ACME {
		p.require(c.ACMEEmail+c.ACMECA+c.ACMEHTTPListen == "", "--acme-email, --acme-ca and --acme-http-listen need --acme")
		return errors.Join(p...)
	}
	p.require(c.Cluster.ClusterListen == "", "--acme is for a single node: the authority's check could reach any node of a cluster, so give each --tls-cert and --tls-key")
	p.require(c.TLSCert == "", "set either --acme or --tls-cert")
	p.require(c.Data != "", "--acme needs --data, to keep the certificate in")
	directory, err := url.Parse(c.ACMEDirectory)
	p.require(err == nil && directory.Scheme == "https" && directory.Host != "", "--acme-directory is %q, not an https:// URL", c.ACMEDirectory)
	public := c.publicURL()
	_, notAddress := netip.ParseAddr(public.Hostname())
	p.require(public.Hostname() != "" && notAddress != nil && !strings.Contains(public.Host, "*"), "--acme needs --public-url, with the DNS name that the certificate is for")
	if c.ACMEHTTPListen != "" {
		_, port, err := splitAddr(c.ACMEHTTPListen)
		p.require(err == nil && port != 0, "--acme-http-listen is %q, not HOST:PORT", c.ACMEHTTPListen)
	} else {
		on443 := public.Port() == "" || public.Port() == "443" || c.ACMEDirectory != letsEncrypt
		p.require(on443 && !c.PlainTCP, "--acme: the authority checks the name by TLS on TCP port 443, which this node does not serve: set --acme-http-listen :80")
	}
	return errors.Join(p...)
}

func (c *Config) publicURL() *url.URL {
	u, err := url.Parse(c.PublicURL)
	if err != nil {
		return new(url.URL) // checkURLs reports it
	}
	return u
}

// identities are the certificates of the two listeners. Without TLS, api is nil.
type identities struct{ clients, api certs.Source }

// readCertificates leaves nil the identities that no file gives.
func (c *Config) readCertificates(log *slog.Logger) (ids identities, err error) {
	if c.TLSCert != "" {
		if ids.clients, err = certs.Files(c.TLSCert, c.TLSKey, log); err != nil {
			return ids, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	}
	if c.APITLSCert != "" {
		if ids.api, err = certs.Files(c.APITLSCert, c.APITLSKey, log); err != nil {
			return ids, fmt.Errorf("--api-tls-cert and --api-tls-key: %w", err)
		}
	}
	return ids, nil
}

func (c *Certificates) acmeRoots() (*x509.CertPool, error) {
	roots, err := certs.Roots(c.ACMECA)
	if err != nil {
		return nil, fmt.Errorf("--acme-ca: %w", err)
	}
	return roots, nil
}

// order is what to ask of the authority, for a node whose TCP listener is at listen.
func (c *Config) order(listen string) (o certs.Order, err error) {
	o = certs.Order{
		Name: strings.ToLower(c.publicURL().Hostname()), Directory: c.ACMEDirectory, Email: c.ACMEEmail,
		Storage: filepath.Join(c.Data, "acme"), HTTP: c.ACMEHTTPListen != "",
	}
	if o.Roots, err = c.acmeRoots(); err != nil {
		return o, err
	}
	if o.HTTP {
		listen = c.ACMEHTTPListen
	}
	o.Host, o.Port, err = splitAddr(listen)
	return o, err
}

func (n *Node) loadIdentity() (err error) {
	c := &n.cfg
	n.selfSigned = c.clusterCertificates()
	if n.identity, err = c.readCertificates(c.Log); err != nil {
		return err
	}
	if c.selfSigns() {
		n.identity.clients = certs.SelfSigned(n.secret)
	} else if c.ACME {
		order, err := c.order(n.Addr().String())
		if err != nil {
			return err
		}
		acme := certs.NewACME(order, c.Log)
		n.identity.clients = acme
		n.onClose(acme.Close)
	}
	if c.APITLS && n.identity.api == nil {
		n.identity.api = n.identity.clients
	}
	return nil
}

// startACME comes once the node serves, since the authority calls it.
func (n *Node) startACME() error {
	if acme, ok := n.identity.clients.(*certs.ACME); ok {
		return acme.Start()
	}
	return nil
}

// apiListener speaks only HTTP/1.1, which the publish stream's upgrade needs.
func (n *Node) apiListener() net.Listener {
	if n.identity.api == nil {
		return n.cfg.Sockets.API
	}
	return tls.NewListener(n.cfg.Sockets.API, certs.ServerConfig(n.identity.api, derive(n.secret, "api")))
}
