package demo

import (
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// term is a line of a list that explains words.
type term struct{ Name, Meaning string }

// setting describes the run.
func (r *Report) setting() []term {
	o := r.options
	return []term{
		{"fleet", fmt.Sprintf("%s that share this one process; their store is %s", count(o.Instances, "instance"), o.StoreName)},
		{"traffic", fmt.Sprintf("%s on each, reading once a second and giving up after %v", count(o.Callers, "caller"), o.beat())},
		{"origin", fmt.Sprintf("SQLite behind %d connections; a query holds one for %v", poolSize, o.LoadTime)},
	}
}

func (r *Report) modes() (terms []term) {
	for _, m := range r.scenario.modes {
		terms = append(terms, term{m.name, m.about})
	}
	return terms
}

func (r *Report) nameWidth() (width int) {
	for _, m := range r.scenario.modes {
		width = max(width, len(m.name))
	}
	return width
}

func (r *Report) writeSetting(w io.Writer) {
	fmt.Fprintf(w, "%s\n\n", r.scenario.story)
	for _, t := range r.setting() {
		fmt.Fprintf(w, "  %-7s  %s\n", t.Name, t.Meaning)
	}
	fmt.Fprintf(w, "\nEach mode runs for %v, and gets the same %s:\n\n", r.scenario.length, count(len(r.schedule), "read"))
	for _, t := range r.modes() {
		fmt.Fprintf(w, "  %-*s  %s\n", r.nameWidth(), t.Name, t.Meaning)
	}
	fmt.Fprintf(w, "\nQueries at the origin over time (%s none, %s 1, %s 4, %s 16, %s 128 or more):\n\n", bar(0), bar(1), bar(4), bar(16), bar(128))
}

// bar grows by a step each time that n doubles.
func bar(n int) string {
	bars := []rune("·▁▂▃▄▅▆▇█")
	return string(bars[min(bits.Len(uint(n)), len(bars)-1)])
}

// table returns the headings, and then a row for each mode.
func (r *Report) table() [][]string {
	rows := [][]string{{"", "queries", "peak", "waited", "p50", "p99", "stale", "errors"}}
	for _, m := range r.results {
		rows = append(rows, []string{
			m.mode.name, number(len(m.queries)), number(m.peak()), number(m.waited),
			milliseconds(m.percentile(50)), milliseconds(m.percentile(99)), number(m.stale()), number(m.failed()),
		})
	}
	if r.scenario.keys == 1 {
		rows[0] = slices.Insert(rows[0], 2, "per expiry")
		for i, m := range r.results {
			rows[i+1] = slices.Insert(rows[i+1], 2, ratio(len(m.queries), m.expiries()))
		}
	}
	if r.scenario.thrashes {
		rows[0] = append(rows[0], "at the end")
		for i, m := range r.results {
			answered, due := m.answeredFrom(r.scenario.length - r.options.beat())
			rows[i+1] = append(rows[i+1], fmt.Sprintf("%d%% ok", 100*answered/due))
		}
	}
	return rows
}

// notes explain the table, and own up to anything that coloured it.
func (r *Report) notes() []string {
	notes := []string{
		"Queries are counted at the origin; peak is the most at once, running or queued.",
		"Waited counts the reads that waited for a query, their own or another's.",
	}
	if r.scenario.keys == 1 {
		notes = append(notes, "The cold start counts as an expiry. Early refresh brings each one forward.")
	}
	if r.scenario.thrashes {
		notes = append(notes, fmt.Sprintf("At the end is the share of the reads in the last %v that succeeded.", r.options.beat()))
	}
	const tolerable = 50 * time.Millisecond
	for _, m := range r.results {
		if late := m.count(func(a answer) bool { return a.late > tolerable }); late > len(m.answers)/100 {
			notes = append(notes, fmt.Sprintf("This machine was busy: in %q, %s were sent over %v late.", m.mode.name, count(late, "read"), tolerable))
		}
	}
	if slices.ContainsFunc(r.results, func(m result) bool { return m.deaf }) {
		notes = append(notes, "Notices were not arriving, so waiters polled the store.")
	}
	return notes
}

func (r *Report) writeTable(w io.Writer) error {
	rows := r.table()
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len(cell))
		}
	}
	var b strings.Builder
	for _, row := range rows {
		fmt.Fprintf(&b, "\n  %-*s", widths[0], row[0])
		for i, cell := range row[1:] {
			fmt.Fprintf(&b, "  %*s", widths[i+1], cell)
		}
	}
	_, err := fmt.Fprintf(w, "%s\n\n%s\n", &b, strings.Join(r.notes(), "\n"))
	return err
}

// number groups the digits in threes.
func number(n int) string { return humanize.Comma(int64(n)) }

func count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "y"):
		noun = strings.TrimSuffix(noun, "y") + "ies"
	default:
		noun += "s"
	}
	return number(n) + " " + noun
}

// ratio keeps a decimal where it could tell one query from a little more.
func ratio(a, b int) string {
	switch {
	case b == 0:
		return "-"
	case a%b == 0 || a/b >= 10:
		return number((a + b/2) / b)
	default:
		return fmt.Sprintf("%.1f", float64(a)/float64(b))
	}
}

// milliseconds does not go below one, which is as well as a timer keeps to the schedule.
func milliseconds(d time.Duration) string {
	if d < time.Millisecond {
		return "<1ms"
	}
	return number(int(d.Round(time.Millisecond).Milliseconds())) + "ms"
}
