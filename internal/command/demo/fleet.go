package demo

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

const (
	// storeTimeout is far above the default, as a whole fleet and its callers
	// compete for one machine's processors.
	storeTimeout = 2 * time.Second

	sweepTimeout = 10 * time.Second
)

var errStoreFailed = errors.New("the store failed")

// fleet is the instances of one mode.
type fleet struct {
	options  Options
	scenario scenario
	mode     mode
	origin   *origin
	config   config
	witness  witness

	aside   *cacheAside // in place of the caches, if the mode does not use Herdless
	caches  []*herdless.Cache[int64, product]
	budgets []*herdless.Budget // one for each cache, if the mode has them
	warming sync.WaitGroup
}

// cacheName returns a name that no other run, and no real cache, has.
func cacheName() string { return "demo-" + strings.ToLower(rand.Text()[:12]) }

func newFleet(o Options, s scenario, m mode, origin *origin) *fleet {
	f := &fleet{options: o, scenario: s, mode: m, origin: origin}
	if m.tune == nil {
		f.aside = &cacheAside{origin: origin, ttl: s.ttl, entries: map[int64]asideEntry{}}
		return f
	}
	f.config = config{
		Name: cacheName(), Store: f.witness.watch(o.Store), Load: origin.product, NotFound: sql.ErrNoRows,
		TTL: s.ttl, Jitter: herdless.Off, Beta: herdless.Off, MaxLoads: herdless.Off,
		LoadTimeout:  o.beat(), // as in cache-aside, where a query ends with its caller
		StoreTimeout: storeTimeout,
		MaxEntries:   10 * products,
		Logger:       slog.New(slog.DiscardHandler),
	}
	m.tune(&f.config, origin)
	return f
}

// start makes the instances and starts the origin's clock.
func (f *fleet) start(ctx context.Context) error {
	ids := make([]int64, f.scenario.keys)
	for i := range ids {
		ids[i] = int64(i)
	}
	if f.scenario.filled {
		if err := f.fill(ctx, ids); err != nil {
			return err
		}
	}
	for f.aside == nil && len(f.caches) < f.options.Instances {
		cache, err := f.newInstance()
		if err != nil {
			return err
		}
		f.caches = append(f.caches, cache)
		if f.scenario.emptied > 0 {
			if _, err := cache.GetMany(ctx, ids); err != nil {
				return err
			}
		}
	}
	f.origin.begin()
	if f.mode.warm {
		for _, cache := range f.caches {
			// What it fails to load shows in the callers' figures.
			f.warming.Go(func() { _, _ = cache.Warm(ctx, slices.Values(ids), herdless.WarmOptions{}) })
		}
	}
	return nil
}

func (f *fleet) newInstance() (*herdless.Cache[int64, product], error) {
	cfg := f.config
	if f.mode.budget > 0 {
		budget, err := herdless.NewBudget(herdless.BudgetConfig{Name: cfg.Name, Store: cfg.Store, Loads: f.mode.budget})
		if err != nil {
			return nil, err
		}
		cfg.Budget, f.budgets = budget, append(f.budgets, budget)
	}
	return herdless.New(cfg)
}

// fill caches the keys as an earlier fleet would have, with a query that is not counted.
func (f *fleet) fill(ctx context.Context, ids []int64) error {
	earlier := newOrigin(f.origin.db, 0, span{})
	if f.aside != nil {
		found, err := earlier.products(ctx, ids)
		for _, p := range found {
			f.aside.keep(p)
		}
		return err
	}
	cfg := f.config
	cfg.LoadMany, cfg.Filter = earlier.products, nil
	cache, err := herdless.New(cfg)
	if err != nil {
		return err
	}
	_, err = cache.GetMany(ctx, ids)
	err = errors.Join(err, cache.Close(ctx))
	if cache.Stats().StoreErrors > 0 {
		return errStoreFailed
	}
	return err
}

// loseData empties the store when the scenario says so.
func (f *fleet) loseData(ctx context.Context) {
	if f.scenario.emptied == 0 || !sleepUntil(ctx, f.origin.began().Add(f.scenario.emptied)) {
		return
	}
	if f.aside != nil {
		f.aside.flush()
	} else {
		f.options.flush()
	}
}

// get fails unless the answer is the right one.
func (f *fleet) get(ctx context.Context, r read) (stale bool, err error) {
	var e herdless.Entry[product]
	if f.aside != nil {
		e.Value, err = f.aside.get(ctx, r.key)
	} else {
		e, err = f.caches[r.instance].GetEntry(ctx, r.key)
	}
	switch {
	case r.key >= products && errors.Is(err, sql.ErrNoRows):
		return false, nil
	case err == nil && (e.Value.ID != r.key || e.Value.Name == ""):
		return false, fmt.Errorf("herdless: key %d has the value %v", r.key, e.Value)
	}
	return e.Stale, err
}

// waited returns how many reads have waited for a query, their own or another's.
func (f *fleet) waited() (reads int) {
	if f.aside != nil {
		return f.aside.missed()
	}
	for _, cache := range f.caches {
		reads += int(cache.Stats().WaitTime.Count)
	}
	return reads
}

// rest returns how long a loaded key is sure to be left alone, less a margin
// for the clocks. Early refresh leaves it alone for half of a jittered TTL.
func (f *fleet) rest() time.Duration {
	if f.config.Beta > 0 {
		return f.scenario.ttl * 4 / 10
	}
	return f.scenario.ttl * 9 / 10
}

func (f *fleet) anyInstance(is func(herdless.Stats) bool) bool {
	return slices.ContainsFunc(f.caches, func(c *herdless.Cache[int64, product]) bool { return is(c.Stats()) })
}

func (f *fleet) storeFailed() bool {
	return f.anyInstance(func(s herdless.Stats) bool { return s.StoreErrors > 0 || s.Budget != nil && s.Budget.CutOff })
}

// deaf reports whether the waiters have to poll.
func (f *fleet) deaf() bool {
	return f.anyInstance(func(s herdless.Stats) bool { return s.HasStore && !s.Listening })
}

// close cancels the loads that are still running, as nobody is left to want them.
func (f *fleet) close() {
	f.origin.end()
	now, cancel := context.WithCancel(context.Background())
	cancel()
	var closing sync.WaitGroup
	for _, cache := range f.caches {
		closing.Go(func() { _ = cache.Close(now) }) // it reports only that
	}
	closing.Wait()
	soon, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	for _, budget := range f.budgets {
		closing.Go(func() { _ = budget.Close(soon) }) // its leases lapse otherwise
	}
	closing.Wait()
	f.warming.Wait()
}

// sweep removes the fleet's records from the store.
func (f *fleet) sweep(ctx context.Context) (err error) {
	if f.config.Store == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	for sweep := (store.Sweep{Cache: f.config.Name}); ; {
		sweep.Cursor, err = f.config.Store.Clear(ctx, sweep)
		if err != nil {
			return fmt.Errorf("herdless: the records of cache %s are left to expire: %w", f.config.Name, err)
		}
		if sweep.Cursor == "" {
			return nil
		}
	}
}
