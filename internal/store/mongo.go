package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

const (
	defaultDatabase = "buzz"
	reachTimeout    = 10 * time.Second
)

// shared is the MongoDB back end. It uses no transactions, so a lone mongod
// serves as well as a replica set or a sharded cluster.
type shared struct {
	client *mongo.Client
	tables map[Table]*collection
	pool   int
}

// collection is one table, under each of the options that calls can ask for.
type collection struct {
	reads  [3]*mongo.Collection // by Freshness
	writes [2]*mongo.Collection // by Durability
}

func openMongo(ctx context.Context, c Config) (*shared, error) {
	url, err := connstring.ParseAndValidate(c.Store)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	pool := uint64(c.StorePool)
	client, err := mongo.Connect(options.Client().SetAppName("buzz").SetServerSelectionTimeout(reachTimeout).
		ApplyURI(c.Store).SetMinPoolSize(pool).SetMaxPoolSize(pool).SetMaxConnIdleTime(0))
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	m := &shared{client: client, tables: map[Table]*collection{}, pool: c.StorePool}
	if err := client.Ping(ctx, readpref.Primary()); err != nil {
		return nil, errors.Join(fmt.Errorf("--store: MongoDB at %v does not answer: %w", url.Hosts, err), m.close())
	}
	db, journal := client.Database(cmp.Or(url.Database, defaultDatabase)), true
	for _, t := range Tables {
		reads := func(p *readpref.ReadPref, c *readconcern.ReadConcern) *mongo.Collection {
			return db.Collection(string(t), options.Collection().SetReadPreference(p).SetReadConcern(c))
		}
		writes := func(c *writeconcern.WriteConcern) *mongo.Collection {
			return db.Collection(string(t), options.Collection().SetWriteConcern(c))
		}
		m.tables[t] = &collection{
			reads: [...]*mongo.Collection{
				Latest:  reads(readpref.Primary(), readconcern.Local()),
				Settled: reads(readpref.Primary(), readconcern.Majority()),
				Stale:   reads(readpref.SecondaryPreferred(), readconcern.Local()),
			},
			writes: [...]*mongo.Collection{
				Synced:   writes(&writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: &journal}),
				Unsynced: writes(writeconcern.W1()),
			},
		}
	}
	return m, nil
}

func byKey(direction int) bson.D { return bson.D{field("p", direction), field("s", direction)} }

func (m *shared) index(ctx context.Context) error {
	for _, t := range Tables {
		_, err := m.tables[t].writes[Synced].Indexes().CreateMany(ctx, []mongo.IndexModel{
			{Keys: byKey(1), Options: options.Index().SetUnique(true)},
			{Keys: bson.D{field("x", 1)}, Options: options.Index().SetSparse(true).SetExpireAfterSeconds(0)},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *shared) writers() int { return max(m.pool/4, 1) }

func (m *shared) stalled() error { return nil }

func (m *shared) room() error { return nil }

func (m *shared) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return m.client.Disconnect(ctx)
}

func (m *shared) get(ctx context.Context, t Table, keys []Key, from Freshness) ([]*Row, error) {
	found, err := m.find(ctx, t, from, query{filter: anyOf(keys), limit: len(keys)})
	if err != nil {
		return nil, err
	}
	byKey := make(map[Key]*Row, len(found))
	for i := range found {
		byKey[found[i].Key] = &found[i]
	}
	rows := make([]*Row, len(keys))
	for i, k := range keys {
		rows[i] = byKey[k]
	}
	return rows, nil
}

// anyOf matches keys with as few clauses as it can, since each is planned on its own.
func anyOf(keys []Key) bson.D {
	sortsOf, partsOf := map[string][]string{}, map[string][]string{}
	for _, k := range keys {
		p, s := partField(k.Part), toText(k.Sort)
		sortsOf[p], partsOf[s] = append(sortsOf[p], s), append(partsOf[s], p)
	}
	if len(sortsOf)*len(partsOf) <= len(keys) { // the same rows of each partition
		return bson.D{is("p", "$in", slices.Collect(maps.Keys(sortsOf))), is("s", "$in", slices.Collect(maps.Keys(partsOf)))}
	}
	groups, one, many := sortsOf, "p", "s"
	if len(partsOf) < len(sortsOf) {
		groups, one, many = partsOf, "s", "p"
	}
	var clauses []bson.D
	for value, values := range groups {
		clauses = append(clauses, bson.D{field(one, value), is(many, "$in", values)})
	}
	return bson.D{field("$or", clauses)}
}

func (m *shared) scan(ctx context.Context, t Table, r Range, from Freshness) ([]Row, error) {
	parts, direction := make([]string, len(r.Parts)), 1
	for i, part := range r.Parts {
		parts[i] = partField(part)
	}
	if r.Reverse {
		direction = -1
	}
	return m.find(ctx, t, from, query{
		filter: bson.D{is("p", "$in", parts), sortBetween(r.From, r.To)},
		order:  bson.D{field("s", direction)}, limit: r.Limit, noBody: r.NoBody,
	})
}

func (m *shared) walk(ctx context.Context, t Table, p Page, from Freshness) ([]Row, error) {
	q := query{order: byKey(1), limit: p.Limit, noBody: p.NoBody}
	if p.After != nil {
		part := partField(p.After.Part)
		q.filter = bson.D{field("$or", []bson.D{
			{field("p", part), is("s", "$gt", toText(p.After.Sort))},
			{is("p", "$gt", part)},
		})}
	}
	return m.find(ctx, t, from, q)
}

type query struct {
	filter, order bson.D
	limit         int
	noBody        bool
}

func (m *shared) find(ctx context.Context, t Table, from Freshness, q query) ([]Row, error) {
	// MongoDB removes expired documents only once a minute.
	q.filter = append(q.filter, is("x", "$not", bson.D{field("$lte", time.Now())}))
	opts := options.Find().SetLimit(int64(q.limit)).SetBatchSize(int32(min(q.limit, math.MaxInt32-1) + 1))
	if q.order != nil {
		opts.SetSort(q.order)
	}
	if q.noBody {
		opts.SetProjection(bson.D{field("b", 0)})
	}
	cursor, err := m.tables[t].reads[from].Find(ctx, q.filter, opts)
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	var rows []Row
	for cursor.Next(ctx) {
		row, err := parseDocument(cursor.Current)
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, cursor.Err()
}
