package demo

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

const (
	tick          = 10 * time.Millisecond
	ticksPerAlert = 100
)

// goods are the ticker's keys. Their prices are made up.
var goods = []string{
	"Barley", "Cocoa", "Coffee", "Copper", "Cotton", "Maize",
	"Nickel", "Rice", "Silver", "Sugar", "Timber", "Wheat",
}

// runMarket publishes every price on each tick, and an alert about one of them each second.
func runMarket(ctx context.Context, backend *client.Backend) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	drift := make([]float64, len(goods))
	for step := 1; ; step++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		for i, name := range goods {
			drift[i] = 0.9995*drift[i] + 0.002*rand.NormFloat64() //nolint:gosec // not a secret
			price := float64(40+17*i) * math.Exp(drift[i])
			batch := []client.Message{{Topic: pricesTopic, Key: name, Data: fmt.Appendf(nil, `{"price":%.2f}`, price)}}
			if alert := step / ticksPerAlert; step%ticksPerAlert == 0 && alert%len(goods) == i {
				data := fmt.Appendf(nil, `{"number":%d,"text":"%s is at %.2f"}`, alert, name, price)
				batch = append(batch, client.Message{Topic: alertsTopic, Priority: proto.High, Data: data})
			}
			for _, m := range batch {
				if err := backend.PublishAsync(ctx, m, nil); err != nil {
					return err
				}
			}
		}
		if err := backend.Flush(ctx); err != nil {
			return err
		}
	}
}
