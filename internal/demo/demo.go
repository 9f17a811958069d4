// Package demo is the backend of the page that `buzz demo` serves.
package demo

import (
	"context"
	"errors"
	"net"
)

// Run serves the demo on listener, against the node whose API is at apiURL,
// until ctx ends.
func Run(_ context.Context, _ net.Listener, _, _ string) error {
	return errors.New("the demo page is not built yet")
}
