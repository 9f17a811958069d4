package cluster

import (
	"time"

	"github.com/buzz/buzz/internal/queue"
	"github.com/buzz/buzz/proto"
)

// The versions of the peer protocol that this build speaks. Frames may gain
// fields and types without a new version.
const (
	oldestVersion = 1
	newestVersion = 1
)

const (
	tickEvery = 20 * time.Millisecond
	// markEvery is the time between watermarks, which are also heartbeats.
	markEvery = 100 * time.Millisecond
	// linkSilence is how long a link may carry nothing, or take nothing, before it is closed.
	linkSilence = 5 * time.Second
	// lossAfter is how long a link may be down before subscribers get a gap and
	// cursors go on without that peer.
	lossAfter = 2 * time.Second
	// vouchFor is how far past its last watermark a lost node's cursors are still
	// trusted. It is less than lossAfter, after which that node goes its own way.
	vouchFor = time.Second
	// orphanGrace lets a handover's two announcements both arrive before a
	// partition counts as having no home.
	orphanGrace = 500 * time.Millisecond
	// linkPatience is how long a node that gossip knows of is waited for to link up.
	linkPatience = 5 * time.Second
	// flushPatience is how long a slow peer may hold up a handover.
	flushPatience = 1500 * time.Millisecond
	// requestTimeout bounds a publish or a read, its wait for a home included.
	requestTimeout = 4 * time.Second
	// leaseTimeout lets the delete of an ephemeral key outlast a takeover.
	leaseTimeout = 30 * time.Second
	// callTimeout bounds a Call or a Broadcast whose context has no deadline.
	callTimeout = 10 * time.Second
	// retryAfter is the advice that comes with an unavailable error.
	retryAfter = 250 * time.Millisecond
	// maxSkew is how far ahead of this node's clock a cursor may be.
	maxSkew = time.Minute
)

const (
	// handoverBatch is how many partitions pause and move at a time.
	handoverBatch = 64
	// maxPeerBytes bounds the requests that wait for one peer's answers, and
	// maxWaitingBytes those that wait for a home.
	maxPeerBytes    = 32 << 20
	maxWaitingBytes = 32 << 20
	requestOverhead = 256
	// maxReplyBytes of answers that a peer has not taken cost it its link. Large
	// ones are refused from maxPeerBytes on.
	maxReplyBytes = 4 * maxPeerBytes
	// maxCallBytes bounds a Call's request and its answer. It has room for a page
	// of an inbox that ends with the largest payload, as JSON.
	maxCallBytes = proto.MaxServerFrame - 1<<20
	// maxHandlers is how many calls from peers may run at once.
	maxHandlers = 4096
	// maxPast is how many former nodes are remembered.
	maxPast = 1024
	// chunkBytes is how much a lane writes before a more urgent one gets its turn.
	chunkBytes = 32 << 10
)

// linkQueue is the ladder for the events that wait for one peer.
var linkQueue = queue.Limits{
	QueueBytes: 32 << 20, QueueDelay: 2 * time.Second,
	CoalesceAt: 0.5, ShedLowAt: 0.8, ShedOtherAt: 0.95,
}
