package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const duplicateKey = 11000

func (m *shared) write(ctx context.Context, t Table, ops []Op, d Durability) ([]int, error) {
	c := m.tables[t].writes[d]
	clashed, err := bulkWrite(ctx, c, ops)
	if err != nil {
		return nil, err
	}
	// A Put or a Raise can also clash by losing a race to make the row. Now
	// that the row is there, a second try gives the true answer.
	var (
		refused, places []int
		again           []Op
	)
	for _, i := range clashed {
		if kind := ops[i].kind; kind == opPut || kind == opRaise {
			places, again = append(places, i), append(again, ops[i])
		} else {
			refused = append(refused, i)
		}
	}
	if len(again) > 0 {
		if clashed, err = bulkWrite(ctx, c, again); err != nil {
			return nil, err
		}
		for _, i := range clashed {
			refused = append(refused, places[i])
		}
	}
	slices.Sort(refused)
	return refused, nil
}

// bulkWrite lists the ops that clashed with an existing row.
func bulkWrite(ctx context.Context, c *mongo.Collection, ops []Op) (clashed []int, err error) {
	models, now := make([]mongo.WriteModel, len(ops)), time.Now()
	for i := range ops {
		models[i] = model(&ops[i], now)
	}
	_, err = c.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
	failure, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || failure.WriteConcernError != nil {
		return nil, err
	}
	for _, e := range failure.WriteErrors {
		if e.Code != duplicateKey {
			return nil, e
		}
		clashed = append(clashed, e.Index)
	}
	return clashed, nil
}

// model makes a conditional op an upsert. If the condition fails, the upsert
// clashes with the row that is there, which is how a bulk write tells us.
func model(o *Op, now time.Time) mongo.WriteModel {
	filter, expired := keyFields(o.row.Key), is("x", "$lte", now)
	switch o.kind {
	case opDelete:
		return mongo.NewDeleteOneModel().SetFilter(filter)
	case opDeleteRange:
		return mongo.NewDeleteManyModel().SetFilter(bson.D{filter[0], sortBetween(o.row.Sort, o.to)})
	case opInsert:
		filter = append(filter, expired)
	case opSwap:
		filter = append(filter, field("$or", []bson.D{{expired}, {field("v", binaryField(o.old))}}))
	case opRaise:
		filter = append(filter, field("$or", []bson.D{{expired}, {is("v", "$lt", binaryField(o.row.Value))}}))
	}
	// Without the hint the planner may try the index of expiry times.
	return mongo.NewReplaceOneModel().SetFilter(filter).SetReplacement(document(&o.row)).SetUpsert(true).SetHint(byKey(1))
}
