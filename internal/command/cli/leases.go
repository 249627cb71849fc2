package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/alecthomas/kong"

	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/internal/support/quote"
	"github.com/herdless/herdless/store"
)

type leasesCmd struct {
	operatorFlags
	ScanTimeout time.Duration `default:"10s" help:"How long a whole scan may take. A large store needs more."`
	Budgets     bool          `help:"List only the store's budgets. This needs no --name, and is how to get them as JSON."`
}

// BeforeReset is the parser's hook. Budgets belong to no cache, so --budgets needs no --name.
func (*leasesCmd) BeforeReset(ctx *kong.Context) error {
	flags := ctx.Flags()
	named := func(name string) *kong.Flag {
		return flags[slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == name })]
	}
	if ctx.FlagValue(named("budgets")) == true {
		named("name").Required = false
	}
	return nil
}

func (*leasesCmd) Help() string {
	return `The oldest lease comes first. A holder renews its lease while it loads, so a great age means a slow or stuck loader, and a lapsed lease means a holder that died or cannot reach the store.

The budgets that are in use in the store follow: who holds how much of each, who waits, and for how long.

On Redis this scans every key of every primary. Memcached cannot list its keys.

Examples:

    herdless leases --store redis://localhost:6379 --name product
    herdless leases --store redis://localhost:6379 --budgets --json`
}

// lease is a lease as the commands print it.
type lease struct {
	Key    string  `json:"key"`
	Holder string  `json:"holder"`
	Age    seconds `json:"age_seconds"`
	Left   seconds `json:"left_seconds"` // negative once it has lapsed
	Lapsed bool    `json:"lapsed"`
}

func leaseOf(key string, l store.Lease, now time.Time) lease {
	return lease{quote.IfNeeded(key), quote.IfNeeded(l.Holder), seconds(now.Sub(l.Since)), seconds(l.Deadline.Sub(now)), !l.Deadline.After(now)}
}

func (l lease) left() string {
	if l.Lapsed {
		return "lapsed " + l.Left.fromNow()
	}
	return l.Left.String()
}

func (c *leasesCmd) Run(ctx context.Context, out *streams) error {
	if c.ScanTimeout <= 0 {
		return usageErrorf("--scan-timeout must be above zero")
	}
	if c.Budgets {
		c.Name = budget.Cache
	}
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	if c.Budgets {
		return c.listBudgets(ctx, conn, out)
	}
	if err := c.listKeys(ctx, conn, out); err != nil || c.JSON { // scripts take each element for a key
		return err
	}
	uses, err := c.budgets(ctx, conn)
	if err != nil && ctx.Err() == nil { // a user may have the right to one cache's records only
		fmt.Fprintln(out.stderr, "herdless: the budgets are not listed:", oneLine(hideSecrets(err.Error(), []string{c.Store})))
		return nil
	}
	for _, use := range uses {
		fmt.Fprintln(out.stdout)
		err = errors.Join(err, use.write(out.stdout))
	}
	return err
}

// scan returns the leases that are stored under a cache's name.
func (c *leasesCmd) scan(ctx context.Context, conn *connection, cache string) ([]store.KeyLease, error) {
	lister, ok := conn.backend.(store.LeaseLister)
	switch {
	case !ok && c.Budgets:
		return nil, fmt.Errorf("%s cannot list its leases; each instance's dashboard and metrics show its part of a budget", conn.kind)
	case !ok:
		return nil, fmt.Errorf(`%s cannot list its leases; "herdless inspect KEY" shows the lease of one key`, conn.kind)
	}
	// A scan takes as long as the store is large. A read finds a dead store sooner.
	if _, err := conn.read(ctx, keys.Counter); err != nil {
		return nil, err
	}
	return within(ctx, patience{c.ScanTimeout, "--scan-timeout", ctx.Done()}, lister.Leases, cache)
}

func (c *leasesCmd) listBudgets(ctx context.Context, conn *connection, out *streams) error {
	uses, err := c.budgets(ctx, conn)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(out, uses)
	case len(uses) == 0:
		_, err = fmt.Fprintln(out.stdout, "No budget is in use.")
	}
	for i, use := range uses {
		if i > 0 {
			fmt.Fprintln(out.stdout)
		}
		err = errors.Join(err, use.write(out.stdout))
	}
	return err
}

func (c *leasesCmd) listKeys(ctx context.Context, conn *connection, out *streams) error {
	found, err := c.scan(ctx, conn, c.Name)
	if err != nil {
		return err
	}

	leases := make([]lease, 0, len(found))
	for _, l := range found {
		if key, ok := keys.AsEntry(l.Key); ok {
			leases = append(leases, leaseOf(key, l.Lease, l.Now))
		}
	}
	slices.SortFunc(leases, func(a, b lease) int { return cmp.Or(cmp.Compare(b.Age, a.Age), cmp.Compare(a.Key, b.Key)) })
	if c.JSON {
		return printJSON(out, leases)
	}
	if len(leases) == 0 {
		_, err := fmt.Fprintf(out.stdout, "No key of cache %s has a lease.\n", c.Name)
		return err
	}
	// The key comes last, as it may be of any length.
	table := tabwriter.NewWriter(out.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "AGE\tLEFT\tHOLDER\tKEY")
	for _, l := range leases {
		fmt.Fprintf(table, "%v\t%s\t%s\t%s\n", l.Age, l.left(), l.Holder, l.Key)
	}
	return table.Flush()
}
