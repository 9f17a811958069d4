package load

import (
	"context"
	"errors"
	"fmt"

	"github.com/buzz/buzz/bench/internal/system"
)

// Beside publishes a flow from a backend of its own, so that it waits behind no
// other flow, for as long as run lasts or its schedule does.
func (s Stage) Beside(ctx context.Context, flow *Flow, run func() error) error {
	publisher, err := s.Server.System.Publisher(ctx, s.Server.Site, system.Fastest)
	if err != nil {
		return err
	}
	defer publisher.Close()
	published := make(chan error)
	go func() { published <- flow.Publish(ctx, publisher) }()
	runErr := run()
	flow.Stop()
	if err := <-published; err != nil {
		return errors.Join(runErr, fmt.Errorf("publishing: %w", err))
	}
	return runErr
}
