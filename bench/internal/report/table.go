package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Column shows one value of each system.
type Column struct {
	Key, Title string
	// Against, if set, is the system to which each value's ratio is shown.
	Against string
}

// Table lays out a scenario's results.
type Table struct {
	Title   string
	Columns []Column
	Targets []Target
}

// Markdown shows the results of systems, and counts the musts that they missed.
func (t Table) Markdown(systems []string, rs Results) (text string, missed int) {
	titles := []string{"System"}
	for _, c := range t.Columns {
		if c.Against != "" && rs[c.Against] != nil {
			c.Title += " (× " + c.Against + ")"
		}
		titles = append(titles, c.Title)
	}
	text = "### " + t.Title + "\n\n" + header(append(titles, "Notes")...)
	for _, system := range systems {
		text += t.systemRow(rs, system)
	}
	verdicts, missed := t.verdicts(rs)
	if verdicts != "" {
		text += "\n" + header("Target", "System", "Measured", "Limit", "Ratio", "Verdict") + verdicts
	}
	return text, missed
}

func (t Table) systemRow(rs Results, system string) string {
	cells := []string{system}
	for _, c := range t.Columns {
		value := rs.Get(system, c.Key)
		cell := Number(value)
		if r := value / rs.Get(c.Against, c.Key); finite(r) {
			cell += " (" + ratio(r) + ")"
		}
		cells = append(cells, cell)
	}
	var notes []string
	if rs[system].Failure != "" {
		notes = append(notes, "**failed**: "+rs[system].Failure)
	}
	if rs[system].LowerBound {
		notes = append(notes, "lower bound: the load's core saturated")
	}
	return row(append(cells, strings.Join(append(notes, rs[system].Notes...), "; "))...)
}

func (t Table) verdicts(rs Results) (rows string, missed int) {
	for _, target := range t.Targets {
		level := "Must: "
		if target.Aim {
			level = "Aim: "
		}
		for _, system := range target.For {
			if rs[system] == nil {
				continue
			}
			verdict := target.Judge(rs, system)
			if verdict == Missed && !target.Aim {
				missed++
			}
			value, limit := rs.Get(system, target.Key), target.Limit(rs, system, target.Key)
			rows += row(level+target.Text, system, Number(value), string(target.Is)+" "+Number(limit), ratio(value/limit), string(verdict))
		}
	}
	return rows, missed
}

func header(titles ...string) string {
	return row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

var escapeCell = strings.NewReplacer("|", `\|`, "\n", " ")

func row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = escapeCell.Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func ratio(r float64) string {
	if !finite(r) {
		return ""
	}
	return fmt.Sprintf("%.2f×", r)
}

// Number shows a count whole, and anything else to about three figures.
func Number(v float64) string {
	switch size := math.Abs(v); {
	case math.IsNaN(v):
		return "–"
	case math.IsInf(v, 0):
		return "∞"
	case v >= 999.5:
		whole := int64(math.Round(v))
		return fmt.Sprintf("%s,%03d", Number(float64(whole/1000)), whole%1000)
	case size >= 100 || v == math.Trunc(v):
		return strconv.FormatFloat(v, 'f', 0, 64)
	case size >= 10:
		return strconv.FormatFloat(v, 'f', 1, 64)
	default:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
}
