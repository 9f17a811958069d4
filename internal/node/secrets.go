package node

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/buzz/buzz/certs"
)

const minSecret = 32

// Secrets are given as settings, or else kept in the data directory.
type Secrets struct {
	Data        string `default:"./buzz-data" help:"The node's directory. Secrets that are not set are kept in it."`
	APIKey      string `help:"The HTTP API's key, of 32 characters or more. Prefer the variable: other users can see flags." placeholder:"KEY" secret:""`
	TokenSecret string `help:"The HS256 secret of tokens, of 32 characters or more. Prefer the variable." placeholder:"SECRET" secret:""`

	ClusterSecret     string `help:"What the nodes of a cluster share, of 32 characters or more. The two above derive from it where unset. Prefer the variable." placeholder:"SECRET" secret:""`
	ClusterSecretAlso string `help:"A second cluster secret to accept, while one replaces the other." placeholder:"SECRET" secret:""`
}

// The names of the secrets' files and, where they have one, flags.
const (
	apiKeyName      = "api-key"
	tokenSecretName = "token-secret"
	// The node secret is the root of the certificate and of the transport's keys.
	// It is apart from the other two because backends hold those.
	nodeSecretName = "node-secret"
)

// FindAPIKey returns the API key that was set, or that a node generated.
func (s Secrets) FindAPIKey() (string, error) { return s.find(apiKeyName, s.APIKey) }

// FindTokenSecret returns the token secret that was set, or that a node generated.
func (s Secrets) FindTokenSecret() (string, error) { return s.find(tokenSecretName, s.TokenSecret) }

func (s Secrets) find(name, given string) (string, error) {
	variable := "BUZZ_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if given != "" {
		return given, checkSecret(name, given, variable+" (--"+name+")")
	}
	if s.ClusterSecret != "" {
		return derive(s.ClusterSecret, name), s.checkClusterSecrets()
	}
	path := filepath.Join(s.Data, name)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("set %s, or point --data at the directory of `buzz serve`: %w", variable, err)
	} else if err != nil {
		return "", fmt.Errorf("--data: %w", err)
	}
	secret := strings.TrimSpace(string(text))
	return secret, checkSecret(name, secret, path)
}

// derive gives the secret of that name in a cluster, or "" outside one.
func derive(clusterSecret, name string) string {
	if clusterSecret == "" {
		return ""
	}
	key := certs.Derive(clusterSecret, name)
	return hex.EncodeToString(key[:])
}

func (s Secrets) clusterSecrets() []string {
	return slices.DeleteFunc([]string{s.ClusterSecret, s.ClusterSecretAlso}, func(secret string) bool { return secret == "" })
}

func (s Secrets) checkClusterSecrets() (err error) {
	for i, secret := range s.clusterSecrets() {
		err = errors.Join(err, checkSecret("", secret, []string{"BUZZ_CLUSTER_SECRET", "BUZZ_CLUSTER_SECRET_ALSO"}[i]))
	}
	return err
}

// checkSecrets passes over those that a node would generate.
func (s Secrets) checkSecrets() (all error) {
	if s.checkClusterSecrets() != nil {
		return nil // checkCluster reports it
	}
	for _, secret := range [][2]string{{apiKeyName, s.APIKey}, {tokenSecretName, s.TokenSecret}, {nodeSecretName, ""}} {
		if _, err := s.find(secret[0], secret[1]); !errors.Is(err, fs.ErrNotExist) {
			all = errors.Join(all, err)
		}
	}
	return all
}

func checkSecret(name, secret, source string) error {
	if n := utf8.RuneCountInString(secret); n < minSecret {
		return fmt.Errorf("%s has %d characters; it needs at least %d", source, n, minSecret)
	}
	if name == apiKeyName && (secret != strings.TrimSpace(secret) || strings.ContainsAny(secret, "\r\n")) {
		return fmt.Errorf("%s has a line break, or space at an end, which an HTTP header can't carry", source)
	}
	return nil
}

// ensure is find, but generates a secret that is missing. With no data
// directory, that secret lasts as long as the node.
func (s Secrets) ensure(name, given string) (string, error) {
	fresh := rand.Text() + rand.Text()
	if given == "" && s.Data == "" && s.ClusterSecret == "" {
		return fresh, nil
	}
	secret, err := s.find(name, given)
	if !errors.Is(err, fs.ErrNotExist) {
		return secret, err
	}
	if err := writePrivate(s.Data, name, fresh+"\n"); err != nil {
		return "", fmt.Errorf("--data: %w", err)
	}
	return fresh, nil
}

// writePrivate writes a file whole or not at all, for its owner alone.
func writePrivate(dir, name, text string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, name+".*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.WriteString(text)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(dir, name))
}
