package herdless_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

func openBudget(t testing.TB, cfg herdless.BudgetConfig) *herdless.Budget {
	t.Helper()
	cfg.Name = "db"
	b, err := herdless.NewBudget(cfg)
	must(t, err)
	t.Cleanup(func() { _ = b.Close(t.Context()) })
	return b
}

// on returns the config of a cache that loads from o within a budget.
func (o *origin) on(b *herdless.Budget, name string, s store.Store) config {
	cfg := o.config(s)
	cfg.Name, cfg.Budget = name, b
	return cfg
}

// getAll reads each key at once, and fails the test on any error.
func getAll(t testing.TB, c *cache, keys []string) {
	var wg sync.WaitGroup
	for _, key := range keys {
		wg.Go(func() {
			if _, err := c.Get(t.Context(), key); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

// mostInASecond returns how many of the times fall in the busiest second, both ends included.
func mostInASecond(times []time.Time) (most int) {
	times = slices.SortedFunc(slices.Values(times), time.Time.Compare)
	first := 0
	for last, at := range times {
		for at.Sub(times[first]) > time.Second {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

func TestABadBudgetIsRefused(t *testing.T) {
	for want, cfg := range map[string]herdless.BudgetConfig{
		"BudgetConfig.Name is required":  {Store: memstore.New(), Loads: 1},
		`BudgetConfig.Name "a:b" must`:   {Name: "a:b"},
		"BudgetConfig.Store is a nil":    {Name: "db", Store: (*memstore.Store)(nil)},
		"BudgetConfig.Loads must":        {Loads: herdless.Off},
		"BudgetConfig.Rate must":         {Rate: -1},
		"BudgetConfig.Rate must be":      {Rate: math.NaN()},
		"BudgetConfig.Rate must be 0":    {Rate: math.Inf(1)},
		"BudgetConfig.Rate must be 0, w": {Rate: 1e-300},
	} {
		if _, err := herdless.NewBudget(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
	closed := openBudget(t, herdless.BudgetConfig{})
	must(t, closed.Close(t.Context()))
	for want, b := range map[string]*herdless.Budget{"must come from NewBudget": {}, "the budget is closed": closed} {
		if _, err := herdless.New(config{TTL: time.Minute, Budget: b}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}

func TestEveryKindOfLoadOfEveryCacheCounts(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o, b := newOrigin(100*ms), openBudget(t, herdless.BudgetConfig{Store: s, Loads: 3})
		stale, merged := o.on(b, "stale", s), o.on(b, "merged", s)
		stale.TTL, stale.StaleWhileRevalidate = time.Second, time.Hour
		merged.LoadMany, merged.BatchWait, merged.MaxBatch = o.loadMany, ms, 2
		frozen := &wire{Store: memstore.New()}
		frozen.frozen.Store(true)
		plain, refreshed, batched, fallback := open(t, o.on(b, "plain", s)), open(t, stale), open(t, merged), open(t, o.on(b, "down", frozen))
		getAll(t, refreshed, numbered("r", 10))
		time.Sleep(2 * time.Second)

		var wg sync.WaitGroup
		wg.Go(func() { getAll(t, plain, numbered("p", 10)) })
		wg.Go(func() { getAll(t, refreshed, numbered("r", 10)) })
		wg.Go(func() { getAll(t, batched, numbered("b", 20)) })
		wg.Go(func() { getAll(t, fallback, numbered("f", 10)) })
		wg.Go(func() {
			_, err := plain.Warm(t.Context(), slices.Values(numbered("w", 10)), herdless.WarmOptions{})
			must(t, err)
		})
		for _, key := range numbered("u", 10) {
			wg.Go(func() {
				_, err := plain.GetOrLoad(t.Context(), key, func(ctx context.Context) (string, error) { return o.load(ctx, key) }, herdless.Unprotected())
				must(t, err)
			})
		}
		wg.Wait()
		time.Sleep(time.Second)
		equal(t, "calls", o.count(), 70)
		equal(t, "peak", o.peak, 3)
	})
}

func TestARateIsKeptInEverySecond(t *testing.T) {
	for _, rate := range []float64{0.25, 1, 2.5, 10, 50} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			withAndWithoutStore(t, func(t *testing.T, s store.Store) {
				o := newTimedOrigin(10 * ms)
				cfg := o.on(openBudget(t, herdless.BudgetConfig{Store: s, Rate: rate}), "test", s)
				began, n := time.Now(), int(20*rate)
				getAll(t, open(t, cfg), numbered("k", n))
				if most := mostInASecond(o.starts); float64(most) > rate+1 {
					t.Errorf("%d loads began in one second", most)
				}
				if took := time.Since(began); took < 15*time.Second || took > 22*time.Second {
					t.Errorf("%d loads took %v", n, took)
				}
			})
		})
	}
}

func TestAStartIsReturnedIfTheLeaseIsRefused(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		slow := &wire{Store: s, apply: func(ctx context.Context, b store.Batch) ([]store.Result, error) {
			time.Sleep(10 * ms)
			return s.Apply(ctx, b)
		}}
		o := newOrigin(time.Second)
		loser := open(t, o.on(openBudget(t, herdless.BudgetConfig{Loads: 1, Rate: 0.1}), "test", slow))
		lost := start(t.Context(), loser, "a")
		start(t.Context(), open(t, o.config(s)), "a")
		time.Sleep(20 * ms)
		get(t.Context(), loser, "b").is(t, "b#1", time.Second+20*ms)
		(<-lost).is(t, "a#1", time.Second)
	})
}

func TestTheWaitForABudgetIsTheWaitForASlot(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, b := newOrigin(10*time.Second), openBudget(t, herdless.BudgetConfig{Loads: 1})
		cfg := o.on(b, "test", s)
		cfg.MaxWait = 3 * time.Second
		c := open(t, cfg)
		start(t.Context(), c, "first")
		waiting := start(t.Context(), c, "second")
		time.Sleep(time.Second)
		equal(t, "leases", len(leases(t, s)), 1)
		equal(t, "Queued", c.Stats().Queued, 1)
		equal(t, "Stats", *c.Stats().Budget, herdless.BudgetStats{
			Name: "db", Loads: 1, Places: 1, Running: 1, Waiting: 1, LongestWait: time.Second, Instances: 1,
		})
		is(t, get(within(t, ms), c, "third").err, context.DeadlineExceeded)

		r := <-waiting
		is(t, r.err, herdless.ErrWaitTimeout, herdless.ErrOverloaded)
		equal(t, "wait", r.took, cfg.MaxWait)
		equal(t, "calls", o.count(), 1)
		equal(t, "Waiting", b.Stats().Waiting, 0)
	})
}

func TestCallersGoBeforeAnotherCachesBackgroundWork(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Loads: 1})
		warmed := open(t, o.on(b, "warmed", nil))
		go func() { _, _ = warmed.Warm(t.Context(), slices.Values(numbered("w", 10)), herdless.WarmOptions{}) }()
		synctest.Wait()
		get(t.Context(), open(t, o.on(b, "read", nil)), "k").is(t, "k#1", 2*time.Second)
		equal(t, "Waits", b.Stats().Waits, 2)
	})
}

// over returns a config whose loader reads another cache, and then the origin.
func (o *origin) over(inner *cache, cfg config) config {
	cfg.Load = func(ctx context.Context, key string) (string, error) {
		if _, err := inner.Get(ctx, key); err != nil {
			return "", err
		}
		return o.load(ctx, cfg.Name+key)
	}
	return cfg
}

func TestNestedCachesFinishOnABudgetOfOne(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o, b := newOrigin(10*ms), openBudget(t, herdless.BudgetConfig{Store: s, Loads: 1})
		inner := open(t, o.on(b, "inner", s))
		between := open(t, config{TTL: time.Minute, Load: func(ctx context.Context, key string) (string, error) { return inner.Get(ctx, key) }})
		middle := open(t, o.over(between, o.on(b, "middle", s)))
		cfg := o.over(middle, o.on(b, "outer", s))
		cfg.MaxLoads = 2
		began := time.Now()
		getAll(t, open(t, cfg), numbered("k", 20))
		equal(t, "calls", o.count(), 60)
		equal(t, "peak", o.peak, 1)
		if took := time.Since(began); took > 650*ms {
			t.Errorf("it took %v", took)
		}
	})
}

func TestALoaderThatReadsItsOwnCacheLendsItsPlace(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(10 * ms)
		cfg := o.on(openBudget(t, herdless.BudgetConfig{Store: s, Loads: 1}), "test", s)
		var c *cache
		cfg.MaxLoads, cfg.Load = 1, func(ctx context.Context, key string) (string, error) {
			if len(key) < 5 {
				if _, err := c.Get(ctx, key+"+"); err != nil {
					return "", err
				}
			}
			return o.load(ctx, key)
		}
		c = open(t, cfg)
		getAll(t, c, numbered("k", 5))
		equal(t, "calls", o.count(), 20)
		equal(t, "peak", o.peak, 1)
	})
}

func TestALoaderThatIsNotWaitingKeepsItsPlace(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Loads: 1})
		inner := open(t, o.on(b, "inner", nil))
		between := open(t, config{TTL: time.Minute, Load: func(ctx context.Context, key string) (string, error) {
			time.Sleep(100 * ms)
			return inner.Get(ctx, key)
		}})
		cfg := o.on(b, "outer", nil)
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			impatient, cancel := context.WithTimeout(ctx, 50*ms)
			defer cancel()
			_, _ = between.Get(impatient, key)
			return o.load(ctx, "outer")
		}
		get(t.Context(), open(t, cfg), "k").is(t, "outer#1", 1050*ms)
		time.Sleep(2 * time.Second)
		equal(t, "calls", o.count(), 2)
		equal(t, "peak", o.peak, 1)
	})
}

func TestAPauseHoldsNewLoadsOnly(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Store: s})
		c := open(t, o.on(b, "test", s))
		running := start(t.Context(), c, "a")
		must(t, b.Pause(t.Context(), 5*time.Second))
		must(t, b.Pause(t.Context(), time.Second))
		must(t, b.Pause(t.Context(), -time.Second))
		equal(t, "Paused", b.Stats().Paused, 5*time.Second)
		equal(t, "wait", get(t.Context(), c, "b").took.Truncate(ms), 6*time.Second)
		(<-running).is(t, "a#1", time.Second)
		if err := b.Pause(t.Context(), 25*time.Hour); err == nil || b.Stats().Paused > 0 {
			t.Errorf("a pause of 25 hours: %v", err)
		}
	})
}

func TestAClosedBudgetLetsItsLoadsFinishAndRefusesOthers(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Store: s, Loads: 1})
		inner := open(t, o.on(b, "inner", s))
		cfg := o.on(b, "outer", s)
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			time.Sleep(time.Second)
			return inner.Get(ctx, key)
		}
		outer := open(t, cfg)
		running := start(t.Context(), outer, "a")
		time.Sleep(100 * ms)
		queued := start(t.Context(), outer, "b")

		is(t, b.Close(within(t, 0)), context.DeadlineExceeded)
		is(t, (<-queued).err, herdless.ErrClosed)
		is(t, get(t.Context(), inner, "c").err, herdless.ErrClosed)
		is(t, b.Pause(t.Context(), time.Second), herdless.ErrClosed)
		must(t, b.Close(t.Context()))
		if r := <-running; r.err != nil {
			t.Error(r.err)
		}
		get(t.Context(), outer, "a").is(t, "a#1", 0)
	})
}

func TestBackgroundWorkThatWaitsForTheBudgetKeepsNoSlotFromACaller(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Loads: 1})
		cfg := o.on(b, "stale", nil)
		cfg.MaxLoads, cfg.TTL, cfg.StaleWhileRevalidate = 2, time.Second, time.Hour
		stale, busy := open(t, cfg), open(t, o.on(b, "busy", nil))
		getAll(t, stale, numbered("r", 3))
		time.Sleep(2 * time.Second)
		for _, prefix := range []string{"a", "b", "c"} {
			go func() {
				for _, key := range numbered(prefix, 5) {
					get(t.Context(), busy, key)
				}
			}()
		}
		synctest.Wait()
		getAll(t, stale, numbered("r", 3))
		synctest.Wait()
		get(t.Context(), stale, "k").is(t, "k#1", 4*time.Second)
		time.Sleep(time.Minute)
		equal(t, "calls", o.count(), 3+15+3+1)
	})
}

func TestALoaderGoesOnInAPauseThoughNewLoadsWantItsSlot(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Loads: 5})
		cfg := o.on(b, "test", nil)
		var c *cache
		cfg.MaxLoads, cfg.Load = 1, func(ctx context.Context, key string) (string, error) {
			if key == "outer" {
				return c.Get(ctx, "inner")
			}
			return o.load(ctx, key)
		}
		c = open(t, cfg)
		outer := start(t.Context(), c, "outer")
		time.Sleep(ms)
		must(t, b.Pause(t.Context(), 10*time.Second))
		start(t.Context(), c, "new")
		(<-outer).is(t, "inner#1", time.Second)
	})
}

func TestALoaderLendsItsPlaceToALoadThatItOnlyJoined(t *testing.T) {
	for _, first := range []string{"outer", "between"} {
		bubble.Test(t, func(t *testing.T) {
			o, b := newOrigin(time.Second), openBudget(t, herdless.BudgetConfig{Loads: 1})
			inner := open(t, o.on(b, "inner", nil))
			between := open(t, config{TTL: time.Minute, Load: func(ctx context.Context, key string) (string, error) {
				for _, part := range []string{"1", "2"} {
					time.Sleep(time.Second)
					if _, err := inner.Get(ctx, key+part); err != nil {
						return "", err
					}
				}
				return key, nil
			}})
			cfg := o.on(b, "outer", nil)
			cfg.Load = func(ctx context.Context, _ string) (string, error) { return between.Get(ctx, "shared") }
			outer := open(t, cfg)
			start(t.Context(), map[string]*cache{"outer": outer, "between": between}[first], "shared")
			get(t.Context(), outer, "k").is(t, "shared", 4*time.Second)
		})
	}
}
