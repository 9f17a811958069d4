// Package storetest gives tests a real store of either kind.
//
// A package whose tests use MongoDB must stop it at the end:
//
//	func TestMain(m *testing.M) { os.Exit(storetest.Run(m)) }
package storetest

import (
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"github.com/buzz/buzz/internal/store"
)

// settings allow for a busy machine and the race detector.
var settings = store.Settings{StoreTimeout: 30 * time.Second, StoreCalls: 4096, StorePool: 4}

// Each runs test once on each back end, with the Config of an empty store.
// The test may open it more than once: in turn on Pebble, or at once on MongoDB.
func Each(t *testing.T, test func(t *testing.T, c store.Config)) {
	t.Run("pebble", func(t *testing.T) { test(t, Pebble(t)) })
	t.Run("mongodb", func(t *testing.T) { test(t, Mongo(t)) })
}

// Open opens a store, and closes it at the end of the test.
func Open(t testing.TB, c store.Config) *store.DB {
	t.Helper()
	db, err := store.Open(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Error(err)
		}
	})
	return db
}

// Pebble is an empty embedded store in a temporary directory.
func Pebble(t testing.TB) store.Config { return store.Config{Settings: settings, Dir: t.TempDir()} }

var common struct {
	sync.Mutex
	server *Server
}

// Mongo is an empty database on a mongod that the package's tests share.
func Mongo(t testing.TB) store.Config {
	t.Helper()
	common.Lock()
	defer common.Unlock()
	if common.server == nil {
		server, err := StartMongod()
		if err != nil {
			t.Fatal(err)
		}
		common.server = server
	}
	return common.server.Config()
}

// Config is a new, empty database on s.
func (s *Server) Config() store.Config {
	c := store.Config{Settings: settings}
	c.Store = "mongodb://" + s.Addr + "/test_" + rand.Text()[:12]
	return c
}

// Run runs the tests, and then stops the shared mongod.
func Run(m *testing.M) int {
	defer Stop()
	return m.Run()
}

// Stop stops the shared mongod, if there is one.
func Stop() {
	common.Lock()
	defer common.Unlock()
	if common.server != nil {
		common.server.Stop()
		common.server = nil
	}
}
