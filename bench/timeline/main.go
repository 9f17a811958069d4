// Command timeline measures timelines. Its data takes minutes to make, so one
// step loads it and the others use it. docs/timelines.md has the commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/buzz/buzz/bench/internal/report"
)

const usage = `Usage: go run ./timeline [flags] STEP

  load        fill -data, or -store; run it again to go on
  mongo       first pages a second on -store, against the naive query
  http        pages 1 and 10 through a node's API, on -data
  celebrity   posting with 10 and with -fans followers, on -data
  modes       rows read and written, and bytes stored, in each mode
  graph FILE  check every user's first page on a CSV file of follows

`

type options struct {
	users, fans      int
	data, store      string
	buzz             string
	duration, budget time.Duration
	missed           bool
}

func main() {
	o := new(options)
	flag.IntVar(&o.users, "users", 100_000, "users, each with 130 followings and 10 posts")
	flag.IntVar(&o.fans, "fans", 1_000_000, "the celebrity's followers")
	flag.StringVar(&o.data, "data", "out/timeline", "a node's data `directory`, which also notes how far loading has got")
	flag.StringVar(&o.store, "store", "", "the mongodb:// `URL` of an empty database, in place of the embedded store")
	flag.StringVar(&o.buzz, "buzz", "buzz", "the buzz `binary`")
	flag.DurationVar(&o.duration, "duration", 5*time.Second, "length of each measurement")
	flag.DurationVar(&o.budget, "for", time.Hour, "how long load may run")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	step := map[string]func(context.Context) error{
		"load": o.load, "mongo": o.mongo, "http": o.http, "celebrity": o.celebrity, "modes": o.modes, "graph": checkGraph,
	}[flag.Arg(0)]
	if step == nil || o.users < 1000 || o.fans < online {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := step(ctx)
	if stop(); err == nil && o.missed {
		err = errors.New("a target was missed")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "timeline:", err)
		os.Exit(1)
	}
}

func (o *options) judge(met bool, format string, args ...any) {
	verdict := report.Met
	if !met {
		verdict, o.missed = report.Missed, true
	}
	fmt.Printf("- %s: %s\n", fmt.Sprintf(format, args...), verdict)
}
