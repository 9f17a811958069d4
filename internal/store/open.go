package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

// Format is the version of the stored format that this program writes and reads.
const Format = 1

// openTimeout bounds reaching the store and making its indexes.
const openTimeout = 30 * time.Second

// Settings are what an operator can set. The tags give each flag's default and help.
type Settings struct {
	Store        string        `help:"A mongodb:// URL for durable data, which a cluster needs. Unset, one node keeps it in --data." placeholder:"URL"`
	StoreTimeout time.Duration `default:"2s"   help:"Deadline of one call to the store."`
	StoreCalls   int           `default:"4096" help:"Most calls to the store in progress. More are refused at once."`
	StorePool    int           `default:"16"   help:"Connections to each MongoDB server."`
}

// Check says what is wrong with s, naming each setting as its flag.
func (s Settings) Check() error {
	switch {
	case s.StoreTimeout <= 0 || s.StoreCalls <= 0 || s.StorePool <= 0:
		return errors.New("--store-timeout, --store-calls and --store-pool must be positive")
	case s.Store == "", strings.HasPrefix(s.Store, "mongodb+srv://"): // parsing that one asks DNS
		return nil
	case !strings.HasPrefix(s.Store, "mongodb://"):
		return errors.New("--store must start with mongodb:// or mongodb+srv://; leave it unset for the embedded store")
	}
	if _, err := connstring.ParseAndValidate(s.Store); err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	return nil
}

// Config is all that Open needs.
type Config struct {
	Settings
	// Dir holds the embedded store. If it is empty too, rows are kept in memory.
	Dir string
	// Cache is the size of the embedded store's block cache, in bytes. 0 means 8 MiB.
	Cache int64
	Log   *slog.Logger
}

// Open connects to MongoDB if c.Store is set, and otherwise opens the embedded store.
func Open(ctx context.Context, c Config) (*DB, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	var (
		b   backend
		err error
	)
	if c.Store == "" {
		b, err = openPebble(c)
	} else {
		b, err = openMongo(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	if err := prepare(ctx, b); err != nil {
		return nil, errors.Join(err, b.close())
	}
	return newDB(b, c), nil
}

var formatKey = Key{Part: "format"}

// prepare checks the format before it changes anything.
func prepare(ctx context.Context, b backend) error {
	rows, err := b.get(ctx, Meta, []Key{formatKey}, Latest)
	if err != nil {
		return fmt.Errorf("reading the store's format: %w", err)
	}
	if rows[0] != nil {
		if err := checkFormat(string(rows[0].Value)); err != nil {
			return err
		}
	}
	if err := b.index(ctx); err != nil {
		return fmt.Errorf("making the store's indexes: %w", err)
	}
	if rows[0] == nil {
		mark := Insert(Row{Key: formatKey, Value: []byte(strconv.Itoa(Format))})
		if _, err := b.write(ctx, Meta, []Op{mark}, Synced); err != nil {
			return fmt.Errorf("writing the store's format: %w", err)
		}
	}
	return nil
}

func checkFormat(found string) error {
	if version, err := strconv.Atoi(found); err != nil || version > Format {
		return fmt.Errorf("the data has format %.20q, and this buzz reads up to format %d: run a newer buzz", found, Format)
	}
	return nil
}
