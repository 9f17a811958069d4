package edge

import (
	"math"
	"slices"
	"time"

	"github.com/buzz/buzz/proto"
)

var lowerLanes = [...]proto.Priority{proto.Normal, proto.Low}

// intake is the batch of one lane's events that a shard is fanning out.
type intake struct {
	batch  []delivery
	fanned int
	at     time.Duration // when it was taken
	keyed  bool          // the last batch that had any events had keyed ones
	// mark becomes nextMark when all of the batch has been fanned out.
	mark, nextMark proto.Cursor
}

// takeEvents fans out all the high events that wait, and a slice of the others.
// It reports whether a batch is unfinished.
func (sh *shard) takeEvents() (more bool) {
	delivered := sh.srv.config.Homes.Delivered() // before the events that it covers are taken
	sh.mark = delivered
	for _, p := range proto.ByUrgency {
		in, gather := &sh.intakes[p], sh.gather(p)
		if in.fanned == len(in.batch) && sh.now.Mono >= in.at+gather {
			sh.inbox.bytes[p].Store(0)
			in.batch = take(&sh.inbox, &sh.inbox.events[p], in.batch)
			in.fanned, in.at, in.nextMark = 0, sh.now.Mono, delivered
			if len(in.batch) > 0 {
				in.keyed = slices.ContainsFunc(in.batch, func(d delivery) bool { return d.m.Keyed() })
			}
			if p == proto.Low {
				sh.load.tookLow(in.batch)
			}
			if sh.srv.census.Running() {
				sh.countDeliveries(in.batch)
			}
			if gather > 0 {
				in.batch = coalesce(in.batch, &sh.stats.Coalesced, sh.coalesceWitness())
			}
		}
		pushes := slicePushes
		if p == proto.High {
			pushes = math.MaxInt
		}
		if in.fanned += fanOut(in.batch[in.fanned:], pushes); in.fanned == len(in.batch) {
			in.mark = in.nextMark
		} else {
			more = true
			sh.load.waited(sh.now.Mono - in.at)
		}
		sh.mark = sh.mark.Limit(in.mark)
	}
	return more
}

// gather is how long a lane's events may gather before they are fanned out. On
// a node that lags, more of them then coalesce. Unkeyed ones would only be later.
func (sh *shard) gather(p proto.Priority) time.Duration {
	switch lag := time.Duration(sh.load.lag.Load()); {
	case p == proto.Low && sh.load.rationing && sh.low.len() > 0:
		return maxGather
	case p == proto.Low && sh.load.rationing:
		return time.Millisecond
	case p != proto.High && lag >= strainLag && sh.intakes[p].keyed:
		return min(lag/2, maxGather)
	}
	return 0
}

// fanOut offers deliveries to their subscriptions until about pushes have been
// made, and returns how many deliveries are done. It takes a route's events in
// runs, to touch each session once for many.
func fanOut(deliveries []delivery, pushes int) (done int) {
	for done < len(deliveries) && pushes > 0 {
		r, end := deliveries[done].route, done+1
		for end < len(deliveries) && deliveries[end].route == r && (end-done)*len(r.subs) < pushes {
			end++
		}
		for _, sub := range r.subs {
			for _, d := range deliveries[done:end] {
				sub.offer(d.m)
			}
		}
		pushes -= (end - done) * len(r.subs)
		done = end
	}
	return done
}
