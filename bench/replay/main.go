// Command replay feeds the history of a real front page to a trending board, and
// says how well the two orders agree and how many stories the board held.
//
//	go run ./replay FILE.csv
//
// The file has a header, then unix_time,rank,item,points,comments in order of time and rank.
package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/buzz/buzz/internal/heat"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: replay FILE.csv")
	}
	pages, err := read(args[0])
	if err != nil {
		return err
	}
	fmt.Printf("%d front pages\n\n", len(pages))
	fmt.Println("| Counting | Momentum | Mean Spearman ρ | Stories | Held | Held among those whose start is unknown |\n|---|---|---|---|---|---|")
	for _, counting := range []string{votes, votesAndComments} {
		for _, momentum := range []float64{0, heat.DefaultSettings().HeatMomentum} {
			r, err := replay(pages, counting, momentum)
			if err != nil {
				return err
			}
			fmt.Printf("| %s | %g | %.3f | %d | %d | %d of %d |\n", counting, momentum, r.correlation, r.stories, r.held, r.heldUnknown, r.unknown)
		}
	}
	return nil
}

// page is the front page at one time, best first.
type page struct {
	at      time.Time
	stories []story
}

type story struct {
	id               string
	points, comments int
}

func read(path string) ([]page, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader := csv.NewReader(file)
	reader.FieldsPerRecord = 5
	rows, err := reader.ReadAll()
	if err != nil || len(rows) < 2 {
		return nil, errors.Join(errors.New("the file needs a header and rows of five fields"), err)
	}
	var pages []page
	for i, row := range rows[1:] {
		unix, timeErr := strconv.ParseInt(row[0], 10, 64)
		points, pointsErr := strconv.Atoi(row[3])
		comments, commentsErr := strconv.Atoi(row[4])
		if err := errors.Join(timeErr, pointsErr, commentsErr); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+2, err)
		}
		switch at := time.Unix(unix, 0); {
		case len(pages) == 0 || at.After(pages[len(pages)-1].at):
			pages = append(pages, page{at: at})
		case at.Before(pages[len(pages)-1].at):
			return nil, fmt.Errorf("line %d goes back in time", i+2)
		}
		last := &pages[len(pages)-1]
		last.stories = append(last.stories, story{row[2], points, comments})
	}
	return pages, nil
}
