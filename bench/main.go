// Command bench runs the same workloads against buzz and its peers, and prints
// Markdown tables with each target marked met or missed. It needs Linux and two
// cores. Run it from its own directory: go run . -h
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/scenario"
	"github.com/buzz/buzz/bench/internal/system"
)

func main() {
	run := runAll
	switch {
	case system.IsLeanProcess():
		run = system.ServeLean
	case cell.Assigned():
		run = func() error { return cell.Serve(runCell) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runCell(ctx context.Context, c *cell.Cell) error {
	i := slices.IndexFunc(scenario.All, func(s scenario.Scenario) bool { return s.Name == c.Scenario })
	return scenario.All[i].Run(ctx, c)
}

func runAll() error {
	r, err := parseFlags()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return r.run(ctx)
}

func parseFlags() (*runner, error) {
	r := new(runner)
	o := &r.job.Options
	systems := flag.String("systems", "", "comma-separated systems to run (default all)")
	flag.DurationVar(&o.Duration, "duration", 0, "length of each measurement (default the scenario's own)")
	flag.Float64Var(&o.Rate, "rate", 0, "deliveries a second, in place of the scenario's own rate or its search")
	flag.IntVar(&o.Sessions, "sessions", 0, "number of clients (default the scenario's own)")
	flag.IntVar(&r.rounds, "rounds", 1, "measure each system this often, in turn, and give the medians")
	flag.StringVar(&o.Profile, "profile", "", "take CPU and heap profiles of the `server or load`")
	flag.StringVar(&o.Out, "out", "out", "`directory` for profiles and plots")
	flag.Func("buzz-env", "`NAME=value` for buzz's environment, such as GOGC=200; may be repeated", func(pair string) error {
		o.BuzzEnv = append(o.BuzzEnv, pair)
		return nil
	})
	flag.IntVar(&o.ServerCore, "server-core", 0, "core for the server")
	flag.IntVar(&o.LoadCore, "load-core", 1, "core for the load")
	flag.BoolVar(&o.Verbose, "v", false, "show each step")
	flag.Usage = usage
	flag.Parse()

	switch {
	case !slices.Contains([]string{"", "server", "load"}, o.Profile):
		return nil, fmt.Errorf("-profile is server or load, not %q", o.Profile)
	case o.Duration < 0 || o.Rate < 0 || o.Sessions < 0:
		return nil, errors.New("-duration, -rate and -sessions can't be negative")
	case r.rounds < 1:
		return nil, errors.New("-rounds must be at least 1")
	case o.ServerCore == o.LoadCore:
		return nil, errors.New("the server and the load need a core each")
	}
	var err error
	r.scenarios, err = choose(flag.Args(), strings.FieldsFunc(*systems, func(c rune) bool { return c == ',' }))
	return r, err
}

func usage() {
	fmt.Fprint(os.Stderr, "Usage: go run . [flags] [scenario or group...]\n\nScenarios (default all), their groups and their systems:\n")
	for _, s := range scenario.All {
		fmt.Fprintf(os.Stderr, "  %-10s %-9s %s\n", s.Name, s.Group, strings.Join(s.Systems, ","))
	}
	fmt.Fprint(os.Stderr, "\nFlags:\n")
	flag.PrintDefaults()
}

// choose returns the named scenarios, each with those of systems that can take
// part. An empty list means all.
func choose(names, systems []string) ([]scenario.Scenario, error) {
	for _, name := range systems {
		if system.All[name] == nil {
			return nil, fmt.Errorf("there is no system %q, only %s", name, strings.Join(slices.Sorted(maps.Keys(system.All)), ", "))
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(scenario.All, func(s scenario.Scenario) bool { return s.Name == name || s.Group == name }) {
			return nil, fmt.Errorf("there is no scenario %q; -h lists them, and flags go first", name)
		}
	}
	var chosen []scenario.Scenario
	for _, s := range scenario.All {
		s.Systems = slices.DeleteFunc(slices.Clone(s.Systems), func(name string) bool {
			return len(systems) > 0 && !slices.Contains(systems, name)
		})
		if len(s.Systems) > 0 && (len(names) == 0 || slices.Contains(names, s.Name) || slices.Contains(names, s.Group)) {
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("none of those systems takes part in those scenarios")
	}
	return chosen, nil
}
