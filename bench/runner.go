package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/buzz/buzz/bench/internal/cell"
	"github.com/buzz/buzz/bench/internal/report"
	"github.com/buzz/buzz/bench/internal/scenario"
	"github.com/buzz/buzz/bench/internal/system"
)

// cellTimeout, plus a multiple of any duration asked for, ends a cell that hangs.
const cellTimeout = 5 * time.Minute

type runner struct {
	scenarios []scenario.Scenario
	// job is what all the cells have in common.
	job                    cell.Job
	rounds, missed, failed int
}

func (r *runner) run(ctx context.Context) (err error) {
	if err := r.build(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(r.job.Out, 0o750); err != nil {
		return err
	}
	if r.job.Dir, err = os.MkdirTemp("", "buzz-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(r.job.Dir)) }()

	fmt.Printf("`%s` with %s on %d cores.\n", strings.Join(append([]string{"go run ."}, os.Args[1:]...), " "), runtime.Version(), runtime.NumCPU())
	if r.job.Duration != 0 || r.job.Rate != 0 || r.job.Sessions != 0 || len(r.job.BuzzEnv) > 0 {
		fmt.Println("These flags change the workloads from what the titles and targets describe.")
	}
	for _, s := range r.scenarios {
		results := r.measureRounds(ctx, s)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := r.show(s, results); err != nil {
			return err
		}
	}
	if r.missed+r.failed > 0 {
		return fmt.Errorf("musts missed: %d; measurements failed: %d", r.missed, r.failed)
	}
	return nil
}

func (r *runner) build(ctx context.Context) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	r.job.Bin = filepath.Join(cache, "buzz-bench")
	built := map[system.Program]bool{}
	for _, s := range r.scenarios {
		for _, name := range s.Systems {
			if program := system.All[name].Program(); !built[program] {
				built[program] = true
				if err := program.Build(ctx, r.job.Bin); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// measureRounds has the systems take turns, so that a slow minute of the machine's is no one system's.
func (r *runner) measureRounds(ctx context.Context, s scenario.Scenario) report.Results {
	rounds := map[string][]*report.Result{}
	for range r.rounds {
		for name, result := range r.measure(ctx, s) {
			if rounds[name] = append(rounds[name], result); r.job.Verbose {
				fmt.Fprintln(os.Stderr, s.Name, name, "measured", result.Values, result.Failure)
			}
		}
	}
	results := report.Results{}
	for name, all := range rounds {
		results[name] = report.Middle(all)
	}
	return results
}

func (r *runner) measure(ctx context.Context, s scenario.Scenario) report.Results {
	results := report.Results{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(1 + s.Together)
	for _, name := range s.Systems {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.Timeout, cellTimeout)+20*r.job.Duration)
			defer cancel()
			job := r.job
			job.Scenario, job.System = s.Name, name
			result := job.Run(ctx, s.Shaped)
			mu.Lock()
			defer mu.Unlock()
			results[name] = result
			return nil
		})
	}
	_ = group.Wait() // Failures are in the results.
	return results
}

func (r *runner) show(s scenario.Scenario, results report.Results) error {
	text, missed := s.Markdown(s.Systems, results)
	fmt.Print("\n", text)
	r.missed += missed
	for _, result := range results {
		if result.Failure != "" {
			r.failed++
		}
	}
	if s.Plot == nil {
		return nil
	}
	path := filepath.Join(r.job.Out, s.Name+".svg")
	fmt.Fprintln(os.Stderr, "wrote", path)
	return os.WriteFile(path, s.Plot(s.Systems, results), 0o600)
}
