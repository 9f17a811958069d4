package system

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"github.com/buzz/buzz/bench/internal/rig"
)

// Server is a running system.
type Server struct {
	*rig.Process
	System System
	Site   *Site
}

// Start runs a server on one core, in ns if that is set, and waits until it serves.
func Start(ctx context.Context, sys System, site Site, core int, ns *rig.Namespace) (*Server, error) {
	if err := site.prepare(ctx); err != nil {
		return nil, err
	}
	launch, err := sys.Launch(&site)
	if err != nil {
		return nil, err
	}
	cmd := rig.Pinned(ctx, core, append([]string{sys.Program().path(site.Bin)}, launch.Args...)...)
	cmd.Dir, cmd.Env = site.Dir, append(cmd.Env, launch.Env...)
	process, err := rig.Start(cmd, ns, filepath.Join(site.Dir, "log"))
	if err != nil {
		return nil, err
	}
	s := &Server{process, sys, &site}
	rig.Await(ctx, 20*time.Second, func() bool {
		_, err = s.Get(ctx, launch.Ready)
		return err == nil || s.Err() != nil
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the server did not start: %w", err), s.Close(), s.Err())
	}
	return s, nil
}

// Get fetches a path from the API listener, where every server has /debug/pprof.
func (s *Server) Get(ctx context.Context, path string) ([]byte, error) {
	return s.Send(ctx, http.MethodGet, path, nil)
}

// Send makes any call to the API listener. An answer other than 200 is an error.
func (s *Server) Send(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	return call(ctx, method, s.Site.apiURL()+path, s.Site.bearer(), body)
}

// Post sends a body to a path on the API listener.
func (s *Server) Post(ctx context.Context, path string, body []byte) ([]byte, error) {
	return call(ctx, http.MethodPost, s.Site.apiURL()+path, s.Site.bearer(), body)
}

// Collect has the server collect its garbage, and returns its live heap in bytes.
func (s *Server) Collect(ctx context.Context) (live float64, _ error) {
	profile, err := s.Get(ctx, "/debug/pprof/heap?debug=1&gc=1")
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(profile, []byte("# HeapAlloc = "))
	if _, err := fmt.Fscan(bytes.NewReader(rest), &live); err != nil {
		return 0, fmt.Errorf("reading HeapAlloc in the heap profile: %w", err)
	}
	return live, nil
}
