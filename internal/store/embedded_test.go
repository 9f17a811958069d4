package store

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/buzz/buzz/proto"
)

var testSettings = Settings{StoreTimeout: time.Minute, StoreCalls: 100, StorePool: 1}

func openDir(t testing.TB, dir string) *DB {
	t.Helper()
	db, err := Open(t.Context(), Config{Settings: testSettings, Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func put(db *DB, r Row) error {
	_, err := db.Write(context.Background(), Inboxes, []Op{Put(r)}, Synced)
	return err
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func TestExpiredRowsLeaveTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := openDir(t, "")
		for i := range 2*sweepPage + 1 {
			_ = put(db, Row{Key: Key{Sort: fmt.Sprint(i)}, Expires: time.Now().Add(time.Duration(1+i%2*100) * time.Hour)})
		}
		time.Sleep(3 * sweepEvery)
		var all bytes.Buffer
		_ = db.Backup(&all)
		if rows, err := CheckBackup(&all); err != nil || rows != sweepPage+1 { // with the format's
			t.Errorf("%d rows are stored: %v", rows, err)
		}
	})
}

func TestABackupIsOneMomentAndRestoresWholeOrNotAtAll(t *testing.T) {
	db := openDir(t, t.TempDir())
	var (
		written atomic.Int64
		writing sync.WaitGroup
		backup  bytes.Buffer
	)
	writing.Go(func() {
		for i := range 400 {
			_ = put(db, Row{Key: Key{Sort: fmt.Sprintf("%04d", 999-i)}, Body: bytes.Repeat([]byte{byte(i)}, 30<<10)})
			if written.Add(1) == 200 {
				writing.Go(func() { _ = db.Backup(&backup) })
			}
		}
	})
	writing.Wait()

	data := t.TempDir()
	dir, whole := filepath.Join(data, "store"), backup.Bytes()
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-5] ^= 1 // in the checksum
	for want, bad := range map[string][]byte{"cut short": whole[:len(whole)-1], "damaged": flipped, "not a buzz backup": nil, "newer buzz": zip(backupHeader + "2\n")} {
		_, err := Restore(dir, bytes.NewReader(bad))
		wantError(t, err, want)
	}
	if left, _ := os.ReadDir(data); len(left) > 0 {
		t.Errorf("failed restores left %v", left)
	}
	if _, err := Restore(dir, &backup); err != nil {
		t.Fatal(err)
	}
	_, err := Restore(dir, bytes.NewReader(whole))
	wantError(t, err, "exists")
	rows, _ := openDir(t, dir).Scan(t.Context(), Inboxes, Range{Parts: []string{""}, Reverse: true, Limit: 1000}, Latest)
	for i, row := range rows {
		if row.Sort != fmt.Sprintf("%04d", 999-i) || !bytes.Equal(row.Body, bytes.Repeat([]byte{byte(i)}, 30<<10)) {
			t.Fatalf("row %d is %s", i, row.Sort)
		}
	}
	if len(rows) < 200 {
		t.Errorf("%d rows were restored", len(rows))
	}
}

func zip(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.Bytes()
}

func FuzzBackup(f *testing.F) {
	f.Add("\x01k\x02\x00\x00\x00\x00")
	f.Fuzz(func(t *testing.T, records string) {
		size := 0
		rows, err := readBackup(bytes.NewReader(zip(backupHeader+"1\n"+records)), func(key, value []byte) error {
			size += 2 + len(key) + len(value)
			_, _ = parseValue(value)
			return nil
		})
		if size > len(records) || err == nil && (rows == 0) != (records == "") {
			t.Errorf("%d rows of %d bytes came from %d", rows, size, len(records))
		}
	})
}

// gated is a back end whose writes wait at a gate, whatever their deadline.
type gated struct {
	*embedded
	gate   chan struct{}
	writes atomic.Int32
}

func (g *gated) write(ctx context.Context, t Table, ops []Op, d Durability) ([]int, error) {
	g.writes.Add(1)
	<-g.gate
	return g.embedded.write(ctx, t, ops, d)
}

func openGated(t *testing.T) (*DB, *gated) {
	c := Config{Settings: testSettings, Log: slog.New(slog.DiscardHandler)}
	e, err := openPebble(c)
	if err != nil {
		t.Fatal(err)
	}
	g := &gated{embedded: e, gate: make(chan struct{})}
	db := newDB(g, c)
	t.Cleanup(func() { _ = db.Close() })
	return db, g
}

func TestWritesShareASyncAndTheirNumberIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, g := openGated(t)
		var writing sync.WaitGroup
		for i := range testSettings.StoreCalls {
			writing.Go(func() {
				if err := put(db, Row{Key: Key{Sort: fmt.Sprint(i)}}); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		wantError(t, put(db, Row{}), "--store-calls")
		close(g.gate)
		if writing.Wait(); g.writes.Load() > 2 {
			t.Errorf("it took %d commits", g.writes.Load())
		}
	})
}

func TestWritesShareASyncOnOneCore(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	db, g := openGated(t)
	close(g.gate)
	const senders, each = 64, 20
	var writing sync.WaitGroup
	for i := range senders {
		writing.Go(func() {
			for range each {
				_ = put(db, Row{Key: Key{Sort: fmt.Sprint(i)}})
			}
		})
	}
	if writing.Wait(); g.writes.Load() > senders*each/8 {
		t.Errorf("%d writes took %d commits", senders*each, g.writes.Load())
	}
}

func TestNothingIsSettledWhileAWriteIsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, g := openGated(t)
		if err := put(db, Row{}); proto.AsError(err).RetryAfter == 0 {
			t.Errorf("got %v", err)
		}
		_, err := db.Get(t.Context(), Inboxes, []Key{{}}, Settled)
		wantError(t, err, "not answering")
		close(g.gate)
		synctest.Wait()
		if rows, err := db.Get(t.Context(), Inboxes, []Key{{}}, Settled); err != nil || rows[0] == nil {
			t.Errorf("got %v, %v", rows, err)
		}
	})
}

// nearlyFull is a file system that has less than the reserve left.
type nearlyFull struct{ vfs.FS }

func (nearlyFull) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: reserve / 2, TotalBytes: 100 * reserve}, nil
}

func TestANearlyFullDiskRefusesOnlyNewDataAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, g := openGated(t)
		g.disk = &disk{FS: nearlyFull{}, dir: "data", log: g.log}
		acknowledge := func() {
			if _, err := db.Write(t.Context(), Inboxes, []Op{Raise(Row{})}, Synced); err != nil {
				t.Error(err)
			}
		}
		var writing sync.WaitGroup
		writing.Go(acknowledge)
		synctest.Wait() // so that the next two share a commit
		writing.Go(acknowledge)
		writing.Go(func() { wantError(t, put(db, Row{}), "disk is full") })
		synctest.Wait()
		close(g.gate)
		writing.Wait()

		metrics := prometheus.NewRegistry()
		metrics.MustRegister(db)
		families, _ := metrics.Gather()
		if up := families[len(families)-1]; up.GetName() != "buzz_store_up" || up.Metric[0].Gauge.GetValue() != 0 {
			t.Errorf("got %v", up)
		}
	})
}

func TestADamagedRowIsNoOutage(t *testing.T) {
	db := openDir(t, "")
	if err := db.backend.(*embedded).db.Set(appendKey(nil, Inboxes, Key{}), []byte{0, 9}, nil); err != nil {
		t.Fatal(err)
	}
	_, err := db.Get(t.Context(), Inboxes, []Key{{}}, Latest)
	if wantError(t, err, "damaged"); proto.AsError(err).RetryAfter != 0 {
		t.Error("it advises trying again")
	}
}
