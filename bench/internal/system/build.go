package system

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Program is a server's binary.
type Program struct {
	// Name is what "go install" calls the binary.
	Name string
	// Package is a path@version, or a directory of the module in Dir.
	Package, Dir string
}

// Build puts the program in bin. A released version is built only once.
func (p Program) Build(ctx context.Context, bin string) error {
	path := p.path(bin)
	if _, err := os.Stat(path); err == nil && p.version() != "" {
		return nil
	}
	cmd := exec.CommandContext(ctx, "go", "install", p.Package)
	cmd.Dir = p.Dir
	cmd.Env = append(os.Environ(), "GOBIN="+filepath.Dir(path))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", p.Package, err, out)
	}
	return nil
}

func (p Program) version() string {
	_, version, _ := strings.Cut(p.Package, "@")
	return version
}

func (p Program) path(bin string) string { return filepath.Join(bin, p.version(), p.Name) }
