package fleettest

// One budget on every store, counted at the origin.

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless"
)

// onBudget returns the config of one instance, with a store and a budget of its own.
func (b backend) onBudget(t *testing.T, limits herdless.BudgetConfig, cfg config) config {
	t.Helper()
	cfg.Store = b.open(t)
	limits.Name, limits.Store = cfg.Name, cfg.Store
	budget, err := herdless.NewBudget(limits)
	must(t, err)
	t.Cleanup(func() { _ = budget.Close(t.Context()) })
	cfg.Budget = budget
	return cfg
}

// missOnEach has each cache read that many keys of its own, all at once.
func missOnEach(t *testing.T, caches []*cache, keys int) {
	var wg sync.WaitGroup
	for i, c := range caches {
		for _, key := range numbered(fmt.Sprint(i, "/"), keys) {
			wg.Go(func() {
				if _, err := c.Get(t.Context(), key); err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()
}

var budgetTests = []func(*testing.T, backend){
	moreInstancesThanLoads, oneInstanceTakesAllAndGivesWay, rateOfAFleet, nestedOnABudgetOfOne, pauseOfAFleet,
}

func TestBudget(t *testing.T) {
	for name, start := range backends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t)
			var wg sync.WaitGroup
			for _, test := range budgetTests {
				wg.Go(func() { t.Run(nameOf(test), func(t *testing.T) { test(t, b) }) })
			}
			wg.Wait()
		})
	}
}

func TestBudgetOfThirtyInstancesInOneProcess(t *testing.T) {
	if !fullSize {
		t.Skip("set HERDLESS_FULL_SIZE=1 to run it, with no race detector")
	}
	const loads, loadTime, keys = 20, 50 * ms, 20_000
	for _, busy := range []int{30, 1} {
		t.Run(fmt.Sprint(busy, " busy"), func(t *testing.T) {
			b, o := backends["redis"](t), taking(loadTime)
			var caches []*cache
			for range 30 {
				cfg := b.onBudget(t, herdless.BudgetConfig{Loads: loads}, config{Name: "origin", Load: o.load, TTL: time.Hour, MaxWait: 2 * patience})
				for i := range 5 {
					cfg.Name = fmt.Sprint("cache", i)
					caches = append(caches, newCache(t, cfg))
				}
			}
			began := time.Now()
			missOnEach(t, caches[:5*busy], (keys+5*busy-1)/(5*busy))
			share := float64(o.count()) * loadTime.Seconds() / loads / time.Since(began).Seconds()
			t.Logf("%d loads, %.1f%% of the ideal throughput", o.count(), 100*share)
			equal(t, "peak", o.peak, loads)
			atMost(t, "the throughput that was lost", 1-share, 0.15)
		})
	}
}

func moreInstancesThanLoads(t *testing.T, b backend) {
	o := taking(20 * ms)
	cfg := newConfig(o)
	var caches []*cache
	for range 5 {
		caches = append(caches, newCache(t, b.onBudget(t, herdless.BudgetConfig{Loads: 3}, cfg)))
	}
	missOnEach(t, caches, 20)
	equal(t, "loads", o.count(), 100)
	atMost(t, "peak", o.peak, 3)
}

func oneInstanceTakesAllAndGivesWay(t *testing.T, b backend) {
	turns := make(chan struct{})
	o := &origin{gate: func(ctx context.Context, _ int) error {
		select {
		case <-turns:
		case <-ctx.Done():
		}
		return nil
	}}
	cfg := newConfig(o)
	first, second := b.onBudget(t, herdless.BudgetConfig{Loads: 4}, cfg), b.onBudget(t, herdless.BudgetConfig{Loads: 4}, cfg)
	keepBusy := func(cfg config, prefix string) {
		c := newCache(t, cfg)
		for _, key := range numbered(prefix, 10) {
			herd(t.Context(), 1, key, c)
		}
	}
	keepBusy(first, "a")
	eventually(t, "the first has it all", func() bool { return o.count() == 4 })
	keepBusy(second, "b")
	eventually(t, "the first gives way", func() bool { return first.Budget.Stats().Places == 2 })
	equal(t, "the second's loads while the first's run on", second.Budget.Stats().Running, 0)
	eventually(t, "the second has half", func() bool {
		select {
		case turns <- struct{}{}:
		default:
		}
		return second.Budget.Stats().Waits >= 2
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	equal(t, "peak", o.peak, 4)
}

// A busy machine can delay a load on its way to the origin, so this bounds only the whole.
func rateOfAFleet(t *testing.T, b backend) {
	o := &origin{}
	cfg := newConfig(o)
	var caches []*cache
	for range 3 {
		caches = append(caches, newCache(t, b.onBudget(t, herdless.BudgetConfig{Rate: 10}, cfg)))
	}
	began := time.Now()
	missOnEach(t, caches, 7)
	if took := time.Since(began); o.count() != 21 || took < 2*time.Second {
		t.Errorf("%d loads took %v", o.count(), took)
	}
}

func nestedOnABudgetOfOne(t *testing.T, b backend) {
	o := taking(ms)
	base := newConfig(o)
	var caches []*cache
	for range 3 {
		cfg := b.onBudget(t, herdless.BudgetConfig{Loads: 1}, base)
		inner := newCache(t, cfg)
		cfg.Name, cfg.Load = cfg.Name+"outer", func(ctx context.Context, key string) (string, error) {
			if _, err := inner.Get(ctx, key[len(key)-1:]); err != nil {
				return "", err
			}
			return o.load(ctx, key)
		}
		caches = append(caches, newCache(t, cfg))
	}
	missOnEach(t, caches, 5)
	equal(t, "loads", o.count(), 4*5)
	equal(t, "peak", o.peak, 1)
}

func pauseOfAFleet(t *testing.T, b backend) {
	o := &origin{}
	base := newConfig(o)
	told, other := b.onBudget(t, herdless.BudgetConfig{Loads: 2}, base), b.onBudget(t, herdless.BudgetConfig{Loads: 2}, base)
	newCache(t, told)
	c := newCache(t, other)
	get(t, c, "before")
	must(t, told.Budget.Pause(t.Context(), time.Hour))
	eventually(t, "the other has paused", func() bool { return other.Budget.Stats().Paused > 0 })
	herd(t.Context(), 1, "during", c)
	eventually(t, "its load waits", func() bool { return other.Budget.Stats().LongestWait > 100*ms })
	equal(t, "loads", o.count(), 1)
}
