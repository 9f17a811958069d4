package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// backend calls the chat's own server.
type backend struct{ url, session string }

// join signs in, and finds one of the user's rooms by its name.
func (b *backend) join(ctx context.Context, user, name string) (id string, err error) {
	if err := b.call(ctx, http.MethodPost, "sessions", map[string]string{"user": user}, &b.session); err != nil {
		return "", err
	}
	var rooms []struct{ ID, Name string }
	if err := b.call(ctx, http.MethodGet, "rooms", nil, &rooms); err != nil {
		return "", err
	}
	for _, r := range rooms {
		if r.Name == name {
			return r.ID, nil
		}
	}
	return "", fmt.Errorf("%q is in no room called %q: its owner must add them", user, name)
}

func (b *backend) call(ctx context.Context, method, path string, body map[string]string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	encoded, _ := json.Marshal(body) // strings always encode
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(b.url, "/")+"/api/"+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+b.session)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return errors.New(resp.Status + ": " + string(bytes.TrimSpace(reason)))
	}
	return json.NewDecoder(resp.Body).Decode(into)
}
