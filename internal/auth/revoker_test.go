package auth

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/buzz/buzz/internal/store/storetest"
	"github.com/buzz/buzz/proto"
)

type noSessions struct{}

func (noSessions) Recheck(string)                {}
func (noSessions) RecheckTokens(map[string]bool) {}

func TestANewLinkMakesUpForAMissedRevocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := storetest.Pebble(t)
		c.Dir = ""
		db := storetest.Open(t, c)
		start := func() (*Authority, *Revoker) {
			a, lost := newAuthority(t, JWKS{}), func(context.Context, string, []byte) error { return nil }
			r := must(NewRevoker(RevokerConfig{Authority: a, Store: db, Shared: true, Sessions: noSessions{}, Broadcast: lost}))
			t.Cleanup(r.Close)
			return a, r
		}
		issuer, told := start()
		cutOff, itsRevoker := start()
		token := mint(issuer, "ann")
		if err := told.RevokeUser(t.Context(), "ann"); err != nil {
			t.Fatal(err)
		}
		wantVerdict(t, cutOff, "while cut off", token, "")
		itsRevoker.Linked()
		synctest.Wait()
		wantVerdict(t, cutOff, "once linked", token, proto.CodeUnauthorized)
	})
}
