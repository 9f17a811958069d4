package edge

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/buzz/buzz/proto"
)

// user is what a user's sessions on this node share.
type user struct {
	name     string
	budget   budget
	sessions []*session // guarded by users.mu
}

// budgets has no limiters for a logged-out session.
func (u *user) budgets() budget {
	if u == nil {
		return budget{}
	}
	return u.budget
}

type users struct {
	mu     sync.Mutex
	byName map[string]*user
}

// join lists s under its user, who is not online by that alone.
func (us *users) join(s *session, name string) {
	if name == "" {
		return
	}
	us.mu.Lock()
	defer us.mu.Unlock()
	if s.user = us.byName[name]; s.user == nil {
		if us.byName == nil {
			us.byName = map[string]*user{}
		}
		s.user = &user{name: name, budget: newBudget(&s.srv.config.Settings, s.srv.config.UserRateFactor)}
		us.byName[name] = s.user
	}
	s.user.sessions = append(s.user.sessions, s)
}

// arrive brings s online, in place of an older session of the same client, and
// calls done when the homes know.
func (us *users) arrive(s *session, done func()) *proto.Error {
	if s.user == nil {
		done()
		return nil
	}
	us.mu.Lock()
	defer us.mu.Unlock()
	if !slices.Contains(s.user.sessions, s) {
		return errShutdown() // it has been closed already, and will not be told again
	}
	others := 0
	for _, old := range s.user.sessions {
		if old.online && old.client == s.client {
			old.shard.post(func() { old.close(proto.Errorf(proto.CodeReplaced, "this client has a newer session")) })
		} else if old.online {
			others++
		}
	}
	if limit := s.srv.config.MaxUserSessions; others >= limit {
		return proto.Errorf(proto.CodeLimit, "the user has %d sessions already; max-user-sessions is %d", others, limit).After(5 * time.Second)
	}
	s.online = true
	s.srv.config.Homes.Arrive(s.user.name, done) // under the lock, to stay in order with Depart
	return nil
}

func (us *users) leave(s *session) {
	if s.user == nil {
		return
	}
	us.mu.Lock()
	defer us.mu.Unlock()
	if s.user.sessions = slices.DeleteFunc(s.user.sessions, func(o *session) bool { return o == s }); len(s.user.sessions) == 0 {
		delete(us.byName, s.user.name)
	}
	if s.online {
		s.srv.config.Homes.Depart(s.user.name)
	}
}

func (us *users) sessionsOf(name string) []*session {
	us.mu.Lock()
	defer us.mu.Unlock()
	if u := us.byName[name]; u != nil {
		return slices.Clone(u.sessions)
	}
	return nil
}

func (us *users) sessionsWith(tokenIDs map[string]bool) (found []*session) {
	us.mu.Lock()
	defer us.mu.Unlock()
	for _, u := range us.byName {
		for _, s := range u.sessions {
			if tokenIDs[s.grants.Load().TokenID] {
				found = append(found, s)
			}
		}
	}
	return found
}

// budget limits the rates of a session, or of all of a user's.
type budget struct {
	publish, subscribe *rate.Limiter
}

func newBudget(s *Settings, factor int) budget {
	return budget{
		publish:   rate.NewLimiter(rate.Limit(factor*s.PublishRate), factor*2*s.PublishRate),
		subscribe: rate.NewLimiter(rate.Limit(factor*s.SubscribeRate), factor*(s.SubscribeRate+s.MaxSubscriptions)),
	}
}

// spend takes a token from the session's limiter and, if there is one, the user's.
func spend(setting string, own, shared *rate.Limiter) error {
	refuse := func(l *rate.Limiter, whose string) error {
		return proto.Errorf(proto.CodeRateLimited, "the %s is over its %s of %.0f a second", whose, setting, l.Limit()).
			After(time.Duration(float64(time.Second) / float64(l.Limit())))
	}
	if !own.Allow() {
		return refuse(own, "session")
	}
	if shared != nil && !shared.Allow() {
		return refuse(shared, "user")
	}
	return nil
}
