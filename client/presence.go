package client

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/buzz/buzz/proto"
)

// presenceRetry is the time between attempts to get a whole list after a gap.
const presenceRetry = time.Second

// Member is a user who is in a topic.
type Member struct {
	User string
	// Info is the JSON of the info claim in their token, or empty.
	Info []byte
}

// PresenceOptions configure a Presence. All are optional.
type PresenceOptions struct {
	// OnJoin is called for each user who is there at first, this one included, and
	// for each who comes later. A user's second session is neither a join nor a leave.
	OnJoin, OnLeave func(Member)
	// OnError is called once if the server refuses or ends the Presence.
	OnError func(error)
}

// Presence keeps this client's user in a topic, and follows who else is there.
type Presence struct {
	c     *Client
	topic string
	opts  PresenceOptions

	mu      sync.Mutex
	members map[string]Member
	// subs ends with the subscription that is followed. One before it keeps the
	// user in the topic until that is confirmed.
	subs  []*Subscription
	round int
	left  bool
}

// Presence enters a topic that the user may subscribe to, and returns at once.
func (c *Client) Presence(topic string, opts PresenceOptions) (*Presence, error) {
	if _, ok := proto.PresenceOf(proto.PresenceTopic(topic)); !ok {
		return nil, proto.Errorf(proto.CodeInvalid, "presence is of one topic of the app's, which %q is not", topic)
	}
	p := &Presence{c: c, topic: topic, opts: opts, members: map[string]Member{}}
	if err := p.follow(); err != nil {
		return nil, err
	}
	return p, nil
}

// follow subscribes afresh. A gap may hide a leave, so each is followed by a new
// list, which is compared with the old.
func (p *Presence) follow() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left {
		return nil
	}
	p.round++
	round, spoilt := p.round, false
	list := map[string]Member{} // nil once it is whole
	sub, err := p.c.Subscribe(proto.PresenceTopic(p.topic), SubscribeOptions{
		State: true, OnError: p.opts.OnError,
		OnSubscribed: func() { p.dropOlder(round) },
		OnEvent: func(e Event) {
			switch m := (Member{e.Key, slices.Clone(e.Data)}); {
			case list == nil:
				p.change(m, !e.Deleted)
			case e.Deleted:
				delete(list, m.User)
			default:
				list[m.User] = m
			}
		},
		OnGap: func(Gap) {
			if !spoilt {
				spoilt = true
				time.AfterFunc(presenceRetry, func() { _ = p.follow() }) // it fails only once the client is closed
			}
		},
		OnLive: func(bool) {
			if list != nil && !spoilt {
				p.replace(list)
				list = nil
			}
		},
	})
	if err == nil {
		p.subs = append(p.subs, sub)
	}
	return err
}

func (p *Presence) dropOlder(round int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; round == p.round && len(p.subs) > 1; p.subs = p.subs[1:] {
		p.subs[0].Unsubscribe()
	}
}

func (p *Presence) replace(list map[string]Member) {
	for _, m := range p.Members() {
		if _, stays := list[m.User]; !stays {
			p.change(m, false)
		}
	}
	for _, user := range slices.Sorted(maps.Keys(list)) {
		p.change(list[user], true)
	}
}

func (p *Presence) change(m Member, here bool) {
	p.mu.Lock()
	old, was := p.members[m.User]
	if delete(p.members, m.User); here {
		p.members[m.User] = m
	}
	p.mu.Unlock()
	switch {
	case here && !was && p.opts.OnJoin != nil:
		p.opts.OnJoin(m)
	case was && !here && p.opts.OnLeave != nil:
		p.opts.OnLeave(old)
	}
}

// Members lists who is in the topic, by user id.
func (p *Presence) Members() []Member {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Values(p.members), func(a, b Member) int { return strings.Compare(a.User, b.User) })
}

// Leave ends the Presence.
func (p *Presence) Leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sub := range p.subs {
		sub.Unsubscribe()
	}
	p.subs, p.left = nil, true
}
