package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/internal/api"
	"github.com/buzz/buzz/internal/node"
)

const callTimeout = 10 * time.Second

// Remote are the flags of a command that calls a node.
type Remote struct {
	API          string `default:"http://127.0.0.1:8480" help:"The URL of a node's HTTP API."`
	node.Secrets `embed:""`
}

// backend fails at once if the node is not there or the key is wrong, where the
// SDK would keep trying.
func (r *Remote) backend(ctx context.Context) (*client.Backend, error) {
	if err := r.get(ctx, "/v1/cluster", new(api.Cluster)); err != nil {
		return nil, err
	}
	key, err := r.FindAPIKey()
	if err != nil {
		return nil, err
	}
	return client.NewBackend(r.API, key, client.BackendOptions{})
}

func (r *Remote) get(ctx context.Context, path string, into any) error {
	if u, err := url.Parse(r.API); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("--api is %q, not a URL such as http://127.0.0.1:8480", r.API)
	}
	key, err := r.FindAPIKey()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(r.API, "/")+path, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("no node answers at --api: %w", err)
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("unauthorized: %s refuses the API key; check BUZZ_API_KEY or --data", r.API)
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answered %d %s", req.URL, resp.StatusCode, http.StatusText(resp.StatusCode))
	case json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(into) != nil:
		return fmt.Errorf("%s does not answer like a buzz node", req.URL)
	}
	return nil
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
	if err := c.get(ctx, "/readyz", new(api.Health)); err != nil {
		return fmt.Errorf("the node is not ready: %w", err)
	}
	if c.JSON {
		return json.NewEncoder(stdio.Out).Encode(cluster)
	}
	fmt.Fprintf(stdio.Out, "%s is ready. Live nodes: %d\n", c.API, len(cluster.Nodes))
	for _, member := range cluster.Nodes {
		fmt.Fprintf(stdio.Out, "  %s\n", printable(member.Name))
	}
	return nil
}
