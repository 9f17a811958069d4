//go:build sharded

package store_test

import (
	"context"
	"fmt"
	"path"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/buzz/buzz/internal/store"
	"github.com/buzz/buzz/internal/store/storetest"
)

// TestSharded runs the conformance suite through a mongos, with the table split
// over two shards by the key that docs/storage.md gives.
func TestSharded(t *testing.T) {
	config, _ := replicaSet(t, "config", "--configsvr")
	router := must(storetest.StartMongos("--configdb", config))
	t.Cleanup(router.Stop)
	admin := connect(t, router).Database("admin")
	var shards []*mongo.Client
	for _, name := range []string{"one", "two"} {
		url, client := replicaSet(t, name, "--shardsvr")
		shards = append(shards, client)
		run(t, admin, "addShard", url, "name", name)
	}
	c := router.Config()
	database := path.Base(c.Store)
	run(t, admin, "enableSharding", database, "primaryShard", "one")
	db := storetest.Open(t, c)
	for _, table := range store.Tables {
		run(t, admin, "shardCollection", database+"."+string(table), "key", doc("p", 1, "s", 1), "unique", true)
	}
	middle := doc("p", "8", "s", "")
	run(t, admin, "split", database+"."+string(table), "middle", middle)
	run(t, admin, "moveChunk", database+"."+string(table), "find", middle, "to", "two")

	const users = 200
	for i := range users {
		write(t, db, store.Put(store.Row{Key: store.Key{Part: fmt.Sprint("user", i)}}))
	}
	for i, shard := range shards {
		if n := must(shard.Database(database).Collection(string(table)).CountDocuments(t.Context(), bson.D{})); n < users/3 {
			t.Errorf("shard %d has %d of %d users", i, n, users)
		}
	}
	conform(t, c)
}

func replicaSet(t *testing.T, name, role string) (url string, client *mongo.Client) {
	server := must(storetest.StartMongod(role, "--replSet", name))
	t.Cleanup(server.Stop)
	client = connect(t, server)
	admin := client.Database("admin")
	run(t, admin, "replSetInitiate", doc("_id", name, "members", []bson.D{doc("_id", 0, "host", server.Addr)}))
	for deadline := time.Now().Add(time.Minute); !run(t, admin, "hello", 1).Lookup("isWritablePrimary").Boolean(); {
		if time.Now().After(deadline) {
			t.Fatalf("%s elected no primary", name)
		}
		time.Sleep(100 * time.Millisecond)
	}
	return name + "/" + server.Addr, client
}

func connect(t *testing.T, s *storetest.Server) *mongo.Client {
	client := must(mongo.Connect(options.Client().SetHosts([]string{s.Addr}).SetDirect(true)))
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client
}

func doc(pairs ...any) (d bson.D) {
	for i := 0; i < len(pairs); i += 2 {
		d = append(d, bson.E{Key: pairs[i].(string), Value: pairs[i+1]})
	}
	return d
}

func run(t *testing.T, db *mongo.Database, command ...any) bson.Raw {
	t.Helper()
	answer, err := db.RunCommand(t.Context(), doc(command...)).Raw()
	if err != nil {
		t.Fatalf("%v: %v", command, err)
	}
	return answer
}
