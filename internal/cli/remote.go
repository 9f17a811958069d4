package cli

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/buzz/buzz/certs"
	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
)

const (
	callTimeout = 10 * time.Second
	maxAnswer   = 1 << 20
)

// Remote are the flags of a command that calls a node.
type Remote struct {
	API          string `default:"http://127.0.0.1:8480" help:"The URL of a node's HTTP API."`
	CA           string `name:"ca" help:"PEM roots to trust for the node's certificates, in place of the system's." placeholder:"FILE"`
	node.Secrets `embed:""`
}

// tls is for the API and for sessions alike.
func (r *Remote) tls() (*tls.Config, error) {
	roots, err := certs.Roots(r.CA)
	if err != nil {
		return nil, fmt.Errorf("--ca: %w", err)
	}
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, nil
}

// backend fails at once if the node is not there or the key is wrong, where the
// SDK would keep trying.
func (r *Remote) backend(ctx context.Context) (*client.Backend, error) {
	return r.backendWith(ctx, client.BackendOptions{})
}

func (r *Remote) backendWith(ctx context.Context, options client.BackendOptions) (*client.Backend, error) {
	if err := r.get(ctx, "/v1/cluster", new(api.Cluster)); err != nil {
		return nil, err
	}
	key, err := r.FindAPIKey()
	if err != nil {
		return nil, err
	}
	if options.TLS, err = r.tls(); err != nil {
		return nil, err
	}
	return client.NewBackend(r.API, key, options)
}

func (r *Remote) get(ctx context.Context, path string, into any) error {
	return r.call(ctx, http.MethodGet, path, nil, into)
}

func (r *Remote) call(ctx context.Context, method, path string, content io.Reader, into any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, err := r.open(ctx, method, path, content)
	if err != nil {
		return err
	}
	defer body.Close()
	if json.NewDecoder(io.LimitReader(body, maxAnswer)).Decode(into) != nil {
		return fmt.Errorf("%s does not answer like a buzz node", r.API)
	}
	return nil
}

// open makes a call, and returns the body of an answer that is OK.
func (r *Remote) open(ctx context.Context, method, path string, content io.Reader) (io.ReadCloser, error) {
	if u, err := url.Parse(r.API); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("--api is %q, not a URL such as http://127.0.0.1:8480", r.API)
	}
	key, err := r.FindAPIKey()
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(r.API, "/")+path, content)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := r.do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("unauthorized: %s refuses the API key; check BUZZ_API_KEY or --data", r.API)
	}
	problem := api.Problem{Detail: http.StatusText(resp.StatusCode)}
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if json.Unmarshal(answer, &problem) != nil && bytes.Contains(answer, []byte("HTTPS")) { // as Go and nginx say it
		problem.Detail = "it wants TLS: start --api with https://"
	}
	return nil, fmt.Errorf("%s answered %d: %s", req.URL, resp.StatusCode, printable(problem.Detail))
}

func (r *Remote) do(req *http.Request) (*http.Response, error) {
	trust, err := r.tls()
	if err != nil {
		return nil, err
	}
	once := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true}}
	resp, err := once.Do(req)
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return nil, fmt.Errorf("give --ca the authority of the API's certificate: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("no node answers at --api: %w", err)
	}
	return resp, nil
}

type statusCmd struct {
	Remote `embed:""`

	JSON bool `help:"Print the cluster as JSON."`
}

func (c *statusCmd) Run(ctx context.Context, stdio Stdio) error {
	var cluster api.Cluster
	if err := c.get(ctx, "/v1/cluster", &cluster); err != nil {
		return err
	}
	verdict, err := "ready", c.get(ctx, "/readyz", new(api.Health))
	if err != nil {
		verdict, err = "not ready", fmt.Errorf("the node is not ready: %w", err)
	}
	if c.JSON {
		return errors.Join(err, json.NewEncoder(stdio.Out).Encode(cluster))
	}
	fmt.Fprintf(stdio.Out, "%s is %s. Live nodes: %d\n", c.API, verdict, len(cluster.Nodes))
	table := tabwriter.NewWriter(stdio.Out, 0, 0, 2, ' ', 0)
	for _, m := range cluster.Nodes {
		fmt.Fprintf(table, "  %s", printable(m.Name))
		if m.Address != "" {
			fmt.Fprintf(table, "\t%s\t%s\t%d partitions", printable(m.Address), printable(m.State), m.Partitions)
		}
		fmt.Fprintln(table)
	}
	return errors.Join(err, table.Flush())
}
