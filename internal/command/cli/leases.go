package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/internal/support/quote"
	"github.com/herdless/herdless/store"
)

type leasesCmd struct {
	operatorFlags
	ScanTimeout time.Duration `default:"10s" help:"How long the whole scan may take. A large store needs more."`
}

func (*leasesCmd) Help() string {
	return `The oldest lease comes first. A holder renews its lease while it loads, so a great age means a slow or stuck loader, and a lapsed lease means a holder that died or cannot reach the store.

On Redis this scans every key of every primary. Memcached cannot list its keys.

Example:

    herdless leases --store redis://localhost:6379 --name product`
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
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	lister, ok := conn.backend.(store.LeaseLister)
	if !ok {
		return fmt.Errorf(`%s cannot list its leases; "herdless inspect KEY" shows the lease of one key`, conn.kind)
	}
	// A scan takes as long as the store is large. A read finds a dead store sooner.
	if _, err := conn.read(ctx, keys.Counter); err != nil {
		return err
	}
	found, err := within(ctx, patience{c.ScanTimeout, "--scan-timeout", ctx.Done()}, lister.Leases, c.Name)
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
