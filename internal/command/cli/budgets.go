package cli

// What "herdless leases" says of budgets.

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/support/quote"
	"github.com/herdless/herdless/store"
)

// budgetUse is how a fleet has divided one budget.
type budgetUse struct {
	Name string `json:"name"`
	amounts
	Paused    seconds `json:"paused_seconds"`
	Instances []part  `json:"instances"` // that hold some of it, or wait
}

// part is one instance's.
type part struct {
	Holder string `json:"holder"`
	amounts
	Held        seconds `json:"held_seconds"` // its oldest lot
	LongestWait seconds `json:"longest_wait_seconds"`
}

type amounts struct {
	Places  int `json:"places"`
	Starts  int `json:"starts"`
	Waiting int `json:"waiting"`
}

// count adds a lease that has not lapsed.
func (p *part) count(kind budget.Kind, l store.KeyLease) {
	age := seconds(l.Now.Sub(l.Lease.Since))
	switch kind {
	case budget.Places:
		p.Places, p.Held = p.Places+budget.SizeOf(l.Lease.Token), max(p.Held, age)
	case budget.Starts:
		p.Starts, p.Held = p.Starts+budget.SizeOf(l.Lease.Token), max(p.Held, age)
	case budget.Waits:
		wait := budget.WaitOf(l.Lease.Token)
		p.Waiting, p.LongestWait = wait.Loads, seconds(wait.Longest)+age
	}
}

// partsOf returns the parts of each budget that has a lease, by holder. A lease
// that was given back stays in its record as lapsed, and counts for nothing.
func partsOf(leases []store.KeyLease) map[budget.Name]map[string]part {
	all := map[budget.Name]map[string]part{}
	for _, l := range leases {
		name, kind, ok := budget.Parse(l.Key)
		if !ok {
			continue
		}
		if all[name] == nil {
			all[name] = map[string]part{}
		}
		p := all[name][l.Lease.Holder]
		if l.Lease.Deadline.After(l.Now) {
			p.count(kind, l)
		}
		if p.amounts != (amounts{}) {
			p.Holder = quote.IfNeeded(l.Lease.Holder)
			all[name][l.Lease.Holder] = p
		}
	}
	return all
}

// budgets returns those that are held, awaited or paused, by name.
func (c *leasesCmd) budgets(ctx context.Context, conn *connection) ([]budgetUse, error) {
	leases, err := c.scan(ctx, conn, budget.Cache)
	if err != nil {
		return nil, err
	}
	parts, uses := partsOf(leases), []budgetUse{}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		read, err := conn.Store.Read(ctx, store.Query{Cache: budget.Cache, Keys: []string{name.Pause()}})
		if err != nil {
			return nil, err
		}
		use := budgetUse{
			Name: quote.IfNeeded(string(name)), Paused: seconds(max(read[0].Mark.Until.Sub(read[0].Now), 0)),
			Instances: slices.AppendSeq([]part{}, maps.Values(parts[name])),
		}
		slices.SortFunc(use.Instances, func(a, b part) int {
			return cmp.Or(cmp.Compare(b.Places, a.Places), cmp.Compare(b.Starts, a.Starts),
				cmp.Compare(b.LongestWait, a.LongestWait), cmp.Compare(a.Holder, b.Holder))
		})
		for _, p := range use.Instances {
			use.amounts = amounts{use.Places + p.Places, use.Starts + p.Starts, use.Waiting + p.Waiting}
		}
		if len(use.Instances) > 0 || use.Paused > 0 {
			uses = append(uses, use)
		}
	}
	return uses, nil
}

func (b budgetUse) write(w io.Writer) error {
	fmt.Fprintf(w, "Budget %s: places held %d, starts held %d, loads waiting %d", b.Name, b.Places, b.Starts, b.Waiting)
	if b.Paused > 0 {
		fmt.Fprintf(w, "; paused for %v more", b.Paused)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table)
	if len(b.Instances) > 0 {
		fmt.Fprintln(table, "PLACES\tSTARTS\tHELD\tWAITING\tWAITED\tHOLDER")
	}
	for _, p := range b.Instances {
		held, waited := "-", "-"
		if p.Places+p.Starts > 0 {
			held = p.Held.String()
		}
		if p.Waiting > 0 {
			waited = p.LongestWait.String()
		}
		fmt.Fprintf(table, "%d\t%d\t%s\t%d\t%s\t%s\n", p.Places, p.Starts, held, p.Waiting, waited, p.Holder)
	}
	return table.Flush()
}
