// Command paths times each feature through each interface, at three sizes of
// payload and at two scales, to find the path that is slow or grows too fast.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/stats"
)

// maxGrowth is how much more each item may cost at ten times the scale. Caches
// and noise explain less than that, and a quadratic cost gives ten.
const maxGrowth = 3

var (
	only     = flag.String("only", "", "time only the rows whose \"feature | interface\" matches this `regexp`")
	duration = flag.Duration("duration", 200*time.Millisecond, "least time for each figure")
	profile  = flag.String("profile", "", "write a CPU profile of the node in the last figure to this `file`")
)

// row is one feature through one interface. Its size is bytes or items, as its table says.
type row struct {
	feature, through string
	// usual is the smaller scale, in the table of scales.
	usual   int
	prepare func(ctx context.Context, n *node, size int) (trial, error)
}

// trial is a round of work that can be repeated.
type trial struct {
	items int
	// before, if set, readies each round and is not timed.
	before, round func() error
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "paths:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	filter, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	var failures error
	for _, store := range []string{embedded, mongoDB} {
		sizes, scales := storedSizes(), storedScales()
		if store == embedded {
			sizes, scales = append(liveSizes(), sizes...), append(scales, liveScales()...)
		}
		sizes, scales = matching(sizes, filter), matching(scales, filter)
		if len(sizes)+len(scales) == 0 {
			continue
		}
		failures = errors.Join(failures, withNode(ctx, store, func(n *node) error {
			fmt.Printf("\n%s store: µs an item\n\n| Feature | Through | 16 B | 1 KiB | 64 KiB |\n|---|---|---|---|---|\n", store)
			sizesErr := each(sizes, func(r row) (string, error) { return r.bySize(ctx, n) })
			fmt.Print("\n| Feature | Through | Usual | µs an item | At 10× | Growth |\n|---|---|---|---|---|---|\n")
			return errors.Join(sizesErr, each(scales, func(r row) (string, error) { return r.byScale(ctx, n) }))
		}))
	}
	return failures
}

func (r row) String() string { return r.feature + " | " + r.through }

func matching(rows []row, filter *regexp.Regexp) []row {
	return slices.DeleteFunc(rows, func(r row) bool { return !filter.MatchString(r.String()) })
}

func each(rows []row, cells func(row) (string, error)) (failures error) {
	for _, r := range rows {
		text, err := cells(r)
		if fmt.Printf("| %s |%s\n", r, text); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", r, err))
		}
	}
	return failures
}

func (r row) bySize(ctx context.Context, n *node) (cells string, _ error) {
	for _, size := range []int{16, 1 << 10, 64 << 10} {
		micros, err := r.measure(ctx, n, size)
		if err != nil {
			return cells, fmt.Errorf("%d bytes: %w", size, err)
		}
		cells += " " + report.Number(micros) + " |"
	}
	return cells, nil
}

func (r row) byScale(ctx context.Context, n *node) (string, error) {
	usual, usualErr := r.measure(ctx, n, r.usual)
	tenfold, tenfoldErr := r.measure(ctx, n, 10*r.usual)
	err := errors.Join(usualErr, tenfoldErr)
	if err != nil {
		return "", err
	}
	if tenfold > maxGrowth*usual {
		err = errors.New("it grows faster than its job")
	}
	return fmt.Sprintf(" %s | %s | %s | %.1f× |", report.Number(float64(r.usual)), report.Number(usual), report.Number(tenfold), tenfold/usual), err
}

// measure gives the microseconds for an item in the median round, after one that warms up.
func (r row) measure(ctx context.Context, n *node, size int) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second+10**duration)
	defer n.hangUp()
	defer cancel()
	t, err := r.prepare(ctx, n, size)
	if err != nil {
		return 0, err
	}
	if _, err := t.time(); err != nil {
		return 0, err
	}
	defer n.profile(ctx)()
	var rounds []float64
	for began := time.Now(); len(rounds) < 3 || time.Since(began) < *duration; {
		took, err := t.time()
		if err != nil {
			return 0, err
		}
		rounds = append(rounds, took.Seconds()*1e6/float64(t.items))
	}
	return stats.Median(rounds), nil
}

func (t trial) time() (time.Duration, error) {
	if t.before != nil {
		if err := t.before(); err != nil {
			return 0, err
		}
	}
	began := time.Now()
	err := t.round()
	return time.Since(began), err
}
