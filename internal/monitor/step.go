package monitor

import "time"

// Outcome is what a step of a trace reports.
type Outcome string

// docs/monitoring.md says what each means.
const (
	// Of an event, at one subscription.
	Sent      Outcome = "sent"
	Coalesced Outcome = "coalesced"
	Shed      Outcome = "shed"
	Expired   Outcome = "expired"
	Deferred  Outcome = "deferred"
	Own       Outcome = "own"
	Gap       Outcome = "gap"

	// Of a send to the user. These are the names of its proto.Status.
	Offline   Outcome = "offline"
	Stored    Outcome = "stored"
	Muted     Outcome = "muted"
	Duplicate Outcome = "duplicate"
	// Refused is of a send or of a subscription.
	Refused Outcome = "refused"

	// Of a session.
	Connected    Outcome = "connected"
	Subscribed   Outcome = "subscribed"
	Unsubscribed Outcome = "unsubscribed"
	Disconnected Outcome = "disconnected"
)

// Step is one thing that happened to a traced user. It never holds a payload.
type Step struct {
	Time     time.Time `json:"time"`
	Node     string    `json:"node"`
	Outcome  Outcome   `json:"outcome" enum:"sent,coalesced,shed,expired,deferred,own,gap,offline,stored,muted,duplicate,refused,connected,subscribed,unsubscribed,disconnected"`
	Session  string    `json:"session,omitempty"  doc:"The id of one of the user's sessions."`
	Topic    string    `json:"topic,omitempty"    doc:"The topic or pattern. Absent for an event that was sent to the user."`
	Key      string    `json:"key,omitempty"`
	Priority string    `json:"priority,omitempty"`
	Cursor   string    `json:"cursor,omitempty"   doc:"The event's, as publishing it answered."`
	AgeMS    float64   `json:"age_ms,omitempty"   doc:"The time since the event was stamped."`
	Detail   string    `json:"detail,omitempty"`
}

// Session describes one of a traced user's sessions.
type Session struct {
	ID            string   `json:"id" doc:"The same for all the sessions of one SDK instance."`
	Node          string   `json:"node"`
	Transport     string   `json:"transport"`
	Device        string   `json:"device,omitempty"`
	Subscriptions []string `json:"subscriptions" nullable:"false"`
	QueuedBytes   int      `json:"queued_bytes"`
	RTTMS         float64  `json:"rtt_ms"`
	Stale         bool     `json:"stale,omitempty" doc:"Its events are held until it shows a new token."`
}

// Millis gives a duration in milliseconds, to the microsecond.
func Millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
