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
	// Feeds holds posts, outboxes, relations and saved pages.
	Feeds Table = "feeds"
	// FeedJournal holds the last minutes of changes to Feeds, in order.
	FeedJournal Table = "feed_journal"
	// Timelines holds each author's active followers, and the post ids pushed to them.
	Timelines Table = "timelines"
	// Boards holds the log of each trending board.
	Boards Table = "boards"
)

// Tables lists every table. Open makes their indexes, and refuses calls on any other.
var Tables = []Table{Meta, Inboxes, Preferences, Revocations, Presence, Feeds, FeedJournal, Timelines, Boards}
