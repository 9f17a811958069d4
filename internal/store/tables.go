package store

// Table is a set of rows: a key prefix in Pebble and a collection in MongoDB.
type Table string

// The names are part of the stored format. Adding a table does not change its version.
const (
	// Meta holds the format's version.
	Meta Table = "meta"
	// Inboxes holds each user's durable messages and acknowledgements.
	Inboxes Table = "inboxes"
	// Preferences holds the categories that each user has muted.
	Preferences Table = "preferences"
	// Revocations holds the tokens that no longer work.
	Revocations Table = "revocations"
	// Presence holds the users whom a webhook has announced as online.
	Presence Table = "presence"
)

// Tables lists every table. Open makes their indexes, and refuses calls on any other.
var Tables = []Table{Meta, Inboxes, Preferences, Revocations, Presence}
