package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/internal/format/payload"
	"github.com/herdless/herdless/internal/support/quote"
	"github.com/herdless/herdless/store"
)

type invalidateCmd struct {
	Keys []verbatim `arg:"" optional:"" name:"key" help:"The keys, as text."`
	operatorFlags
	Tag      []verbatim    `sep:"none" placeholder:"TAG" help:"Invalidate every entry that has this tag. May be repeated."`
	All      bool          `help:"Invalidate every entry of the cache."`
	Announce time.Duration `default:"20m" help:"How long the keys pass the cache's filter: at least twice its Filter.Rebuild."`
	keyFlags
}

func (*invalidateCmd) Help() string {
	return `The old values are never served again, not even as stale, and loads that are running are not kept. Instances drop their local copies when the notice arrives; on memcached, within their LocalTTL.

Examples:

    export HERDLESS_STORE=redis://localhost:6379 HERDLESS_NAME=product
    herdless invalidate 42 43
    herdless invalidate --tag category:shoes
    herdless invalidate --all`
}

type invalidation struct {
	Keys []invalidated `json:"keys"`
	Tags []invalidated `json:"tags"`
	All  bool          `json:"all"`
}

// invalidated is a key or a tag. That the store did not know it is the only
// sign of a mistyped one.
type invalidated struct {
	Name  string `json:"name"`
	Found bool   `json:"found"`
}

func (c *invalidateCmd) Run(ctx context.Context, out *streams) error {
	switch named := len(c.Keys)+len(c.Tag) > 0; {
	case !named && !c.All:
		return usageErrorf("name what to invalidate: keys, --tag or --all")
	case named && c.All:
		return usageErrorf("--all takes neither keys nor --tag")
	case c.Announce < 0 || c.Announce > payload.MaxDuration:
		return usageErrorf("--announce must be from 0s to 20 years")
	}
	keyTexts, err := c.texts(c.Keys...)
	if err != nil {
		return err
	}
	tagNames, err := c.texts(c.Tag...)
	if err != nil {
		return err
	}
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	conn.Announce = c.Announce.Truncate(time.Microsecond)

	done := invalidation{Keys: []invalidated{}, Tags: []invalidated{}, All: c.All}
	if c.All {
		err = conn.Clear(ctx)
	} else {
		done.Keys, err = invalidate(ctx, conn, keyTexts, keys.Entry)
		if err == nil {
			done.Tags, err = invalidate(ctx, conn, tagNames, keys.Tag)
		}
	}
	if err != nil {
		return fmt.Errorf("the invalidation may be incomplete: %w", err)
	}
	if c.JSON {
		return printJSON(out, done)
	}
	_, err = fmt.Fprint(out.stdout, done.text(c.Name))
	return err
}

func invalidate(ctx context.Context, conn *connection, names []string, storeKey func(string) string) ([]invalidated, error) {
	storeKeys := make([]string, len(names))
	for i, name := range names {
		storeKeys[i] = storeKey(name)
	}
	before, err := conn.Read(storeKeys)
	if err != nil {
		return nil, err
	}
	done := make([]invalidated, len(names))
	for i, r := range before {
		r = conn.WithoutTraces(storeKeys[i], r)
		done[i] = invalidated{quote.IfNeeded(names[i]), len(r.Values) > 0 || r.Lease.Token != 0 || r.Mark.ID != 0}
	}
	return done, conn.Invalidate(ctx, store.Delete, storeKeys)
}

func (done invalidation) text(cache string) string {
	if done.All {
		return "Invalidated every entry of cache " + cache + ".\n"
	}
	var b strings.Builder
	list := func(kind string, all []invalidated) {
		for _, one := range all {
			fmt.Fprintf(&b, "Invalidated %s %s", kind, one.Name)
			if !one.Found {
				b.WriteString(" (it was not in the store)")
			}
			b.WriteByte('\n')
		}
	}
	list("key", done.Keys)
	list("tag", done.Tags)
	return b.String()
}
