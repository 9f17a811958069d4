package queue

import "time"

// Limits are a queue's budgets, and the pressures at which it acts. The tags
// give each flag's default and help.
type Limits struct {
	QueueBytes  int           `default:"1048576" help:"Bytes that may wait for a session."`
	QueueBurst  int           `default:"8912896" help:"Further bytes that a session may hold for four times queue-delay, so that a large batch is not shed on a healthy link."`
	QueueDelay  time.Duration `default:"500ms"   help:"How long an event may wait before its session counts as fully loaded."`
	CoalesceAt  float64       `default:"0.5"     help:"Pressure from which a newer event replaces a waiting one with its key."`
	ShedLowAt   float64       `default:"0.8"     help:"Pressure from which unkeyed low events are shed."`
	ShedOtherAt float64       `default:"0.95"    help:"Pressure, by bytes, from which unkeyed normal events are shed and keyed ones are put off."`

	FixedThresholds bool `help:"Coalesce only when the pressure has reached coalesce-at, and not when it is forecast to."`
}
