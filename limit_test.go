package herdless_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
)

func TestMaxLoadsCapsTheOriginAndQueuesTheRest(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o := newOrigin(ms)
		cfg := o.batchConfig(nil)
		cfg.MaxLoads, cfg.MaxBatch = 2, 128
		c := open(t, cfg)
		var values, overloads atomic.Int64
		var wg sync.WaitGroup
		for i := range 133 {
			wg.Go(func() {
				found, err := c.GetMany(t.Context(), numbered(fmt.Sprint(i, "k"), 128))
				values.Add(int64(len(found)))
				if errors.Is(err, herdless.ErrOverloaded) {
					overloads.Add(1)
				}
			})
		}
		wg.Wait()
		equal(t, "values, overloads, peak", fmt.Sprint(values.Load(), overloads.Load(), o.peak), fmt.Sprint(2*128+16_384, 3, 2))
	})
}

func TestLongGetManyPacesItselfAndUsesEverySlot(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o, began := newOrigin(time.Second), time.Now()
		values, err := open(t, o.config(s)).GetMany(t.Context(), numbered("k", 20_000))
		must(t, err)
		equal(t, "values, peak, time", fmt.Sprint(len(values), o.peak, time.Since(began)), "20000 256 1m19s")
	})
}

func TestConstantInvalidationRunsAtMostTwoLoadsOfAKeyOnAnInstance(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		origins, caches := []*origin{}, []*cache{}
		for i := 0; i == 0 || s != nil && i < 3; i++ {
			origins = append(origins, newOrigin(200*ms))
			caches = append(caches, open(t, origins[i].config(s)))
		}
		var wg sync.WaitGroup
		for n := range 1500 { // a new caller every other millisecond, however many wait
			must(t, caches[0].Invalidate(t.Context(), "k"))
			if n%2 == 0 {
				wg.Go(func() {
					if r := get(t.Context(), caches[n/2%len(caches)], "k"); r.err != nil || r.took > time.Second {
						t.Errorf("got %+v", r)
					}
				})
			}
			time.Sleep(ms)
		}
		wg.Wait()
		for _, o := range origins {
			equal(t, "loads at once", o.peak, 2)
		}
	})
}

func TestVoidLoadThatNobodyWaitsForIsCancelledAndIsNoFailure(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		cfg := o.batchConfig(s)
		c := open(t, cfg)
		running := func() int {
			synctest.Wait()
			o.mu.Lock()
			defer o.mu.Unlock()
			return o.running
		}
		_, _ = c.GetMany(within(t, ms), []string{"a", "b"})
		must(t, c.Invalidate(t.Context(), "a"))
		equal(t, "loads while one key is valid", running(), 1)
		must(t, c.Invalidate(t.Context(), "b"))
		equal(t, "loads when none is", running(), 0)
		get(t.Context(), c, "a").is(t, "a#2", time.Second)
		equal(t, "load errors", c.Stats().LoadErrors, 0)
		must(t, c.Close(t.Context()))
	})
}

func TestCancelledLoaderCountsUntilItReturns(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		cfg := o.config(s)
		cfg.Load = func(ctx context.Context, key string) (string, error) { return o.load(context.WithoutCancel(ctx), key) }
		c := open(t, cfg)
		for range 10 {
			get(within(t, ms), c, "k")
			must(t, c.Invalidate(t.Context(), "k"))
		}
		get(t.Context(), c, "k").is(t, "k#3", 2*time.Second-10*ms)
		equal(t, "loads at once", o.peak, 2)
	})
}

func TestCallersGoBeforeRefreshesAndAbandonedLoadsAreDropped(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.MaxLoads, cfg.StaleWhileRevalidate = 1, time.Hour
		c := open(t, cfg)
		get(t.Context(), c, "stale")
		time.Sleep(time.Minute)
		o.set(time.Second, nil)

		start(t.Context(), c, "running")
		(<-start(t.Context(), c, "stale")).is(t, "stale#1", 0)
		start(within(t, ms), c, "abandoned")
		if s != nil {
			equal(t, "leases while queued", len(leases(t, s)), 1)
		}
		get(t.Context(), c, "caller").is(t, "caller#1", 2*time.Second)
		time.Sleep(5 * time.Second)
		synctest.Wait()
		equal(t, "loads", fmt.Sprint(o.perKey), "map[caller:1 running:1 stale:2]")
	})
}

func TestWaitForASlotNeverEndsInALoad(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		c, o := expired(t, s, func(c *config) { c.MaxLoads, c.MaxWait, c.StaleWait = 1, time.Second, herdless.Off })
		o.set(10*time.Second, nil)
		start(t.Context(), c, "running")
		is(t, get(t.Context(), c, "queued").err, herdless.ErrWaitTimeout, herdless.ErrOverloaded)
		get(t.Context(), c, "k").is(t, "k#1", time.Second)
		equal(t, "loads", o.count(), 2)
	})
}

func TestWaiterHoldsNoSlot(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		cfg := o.config(s)
		cfg.MaxLoads = 1
		a, b := open(t, cfg), open(t, cfg)
		start(t.Context(), a, "k")
		start(t.Context(), b, "k")
		get(t.Context(), b, "other").is(t, "other#1", time.Second)
	})
}

func TestLoadersThatReadOtherKeysFinishWithOneSlot(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		var c *cache
		o := newOrigin(ms)
		cfg := o.config(s)
		cfg.MaxLoads = 1
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			if len(key) < 4 {
				var wg sync.WaitGroup
				var left, right reply
				wg.Go(func() { left = get(ctx, c, key+"l") })
				wg.Go(func() { right = get(ctx, c, key+"r") })
				wg.Wait()
				if left.err != nil || right.err != nil {
					return "", errors.Join(left.err, right.err)
				}
			}
			return o.load(ctx, key)
		}
		c = open(t, cfg)
		values, err := c.GetMany(t.Context(), []string{"a", "b", "al"})
		must(t, err)
		equal(t, "values, loads, peak", [3]int{len(values), o.count(), o.peak}, [3]int{3, 30, 1})
	})
}

func TestLoaderThatReachesItsOwnKeyGetsAnError(t *testing.T) {
	needs := map[string]string{"self": "self", "a": "b", "b": "a"}
	for _, keys := range [][]string{{"self"}, {"a"}, {"a", "b"}} {
		withAndWithoutStore(t, func(t *testing.T, s store.Store) {
			var c *cache
			cfg := newOrigin(0).config(s)
			cfg.Load = func(ctx context.Context, key string) (string, error) {
				time.Sleep(ms)
				return c.Get(ctx, needs[key])
			}
			c = open(t, cfg)
			begin := time.Now()
			_, err := c.GetMany(t.Context(), keys)
			if !strings.Contains(fmt.Sprint(err), "same key") || time.Since(begin) > 2*ms {
				t.Errorf("%v: got %v after %v, want a prompt error", keys, err, time.Since(begin))
			}
		})
	}
}

func TestRunningLoaderMayStillReadDuringClose(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		c := open(t, newOrigin(ms).config(s))
		done := make(chan string)
		go func() {
			v, err := c.GetOrLoad(t.Context(), "outer", func(ctx context.Context) (string, error) {
				time.Sleep(time.Second)
				return c.Get(ctx, "inner")
			})
			done <- fmt.Sprint(v, " ", err)
		}()
		synctest.Wait()
		must(t, c.Close(t.Context()))
		equal(t, "result", <-done, "inner#1 <nil>")
	})
}

func TestLocalTierIsBounded(t *testing.T) {
	for name, bound := range map[string]func(*config){
		"entries":    func(c *config) { c.MaxEntries = 100 },
		"weight":     func(c *config) { c.MaxWeight, c.Weigh = 1000, func(string, string) int64 { return 10 } },
		"weightless": func(c *config) { c.MaxWeight, c.Weigh = 100, func(string, string) int64 { return 0 } },
	} {
		bubble.Test(t, func(t *testing.T) {
			cfg := newOrigin(0).config(nil)
			bound(&cfg)
			c := open(t, cfg)
			for _, key := range numbered("k", 2000) {
				get(t.Context(), c, key).is(t, key+"#1", 0)
			}
			equal(t, name, c.Stats().Entries, 100)
		})
	}
}

func TestReloadQueuesAsACaller(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		cfg := newOrigin(time.Second).config(s)
		cfg.MaxLoads = 1
		c := open(t, cfg)
		get(t.Context(), c, "k")
		start(t.Context(), c, "running")
		time.AfterFunc(ms, func() { get(t.Context(), c, "later") })
		begin := time.Now()
		e, err := c.Reload(t.Context(), "k", 0)
		equal(t, "result", fmt.Sprint(e.Value, " ", err, time.Since(begin)), "k#2 <nil> 2s")
	})
}

func TestLoaderGetsACachedKeyDuringCloseWithNoLoad(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		c := open(t, o.config(s))
		get(t.Context(), c, "inner")
		go c.GetOrLoad(t.Context(), "outer", func(ctx context.Context) (string, error) { //nolint:errcheck // the loader checks
			time.Sleep(time.Second)
			get(ctx, c, "inner").is(t, "inner#1", 0)
			return "", nil
		})
		synctest.Wait()
		must(t, c.Close(t.Context()))
		equal(t, "loads", o.count(), 1)
		is(t, get(t.Context(), c, "inner").err, herdless.ErrClosed)
	})
}

func TestCloseLetsALoaderFinishAWaitThatAnotherCallerBegan(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		caches := fleet(t, 2, newOrigin(3*time.Second).config(s))
		c := caches[0]
		start(t.Context(), caches[1], "inner")
		outsider := start(t.Context(), c, "inner")
		go c.GetOrLoad(t.Context(), "outer", func(ctx context.Context) (string, error) { //nolint:errcheck // the loader checks
			get(ctx, c, "inner").is(t, "inner#1", 3*time.Second)
			return "", nil
		})
		synctest.Wait()
		must(t, c.Close(t.Context()))
		is(t, (<-outsider).err, herdless.ErrClosed)
	})
}

func TestQueuedBatchFindsAllItsKeysWithNoNotices(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, link := newOrigin(time.Hour), &wire{Store: s}
		cfg := o.config(struct{ store.Store }{link})
		cfg.MaxLoads, cfg.LoadTimeout, cfg.LoadMany = 1, 2*time.Hour, o.loadMany
		busy, other, keys := open(t, cfg), open(t, newOrigin(0).config(s)), numbered("k", 50)
		start(t.Context(), busy, "running")
		time.AfterFunc(2*time.Second, func() { _, _ = other.GetMany(t.Context(), keys) })

		values, err := busy.GetMany(within(t, 5*time.Second), keys)
		must(t, err)
		equal(t, "values", len(values), len(keys))
		if n := link.calls.Load(); n > 20 {
			t.Errorf("%d calls of the store, want the keys to poll together", n)
		}
	})
}

func TestCallersWhoGiveUpDoNotPutOffAQueuedKeysPoll(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(struct{ store.Store }{s})
		cfg.MaxLoads, cfg.LoadTimeout, cfg.LocalTTL = 1, 2*time.Hour, time.Hour
		cfg.StaleIfError, cfg.StaleWait = time.Hour, 10*ms
		busy, other := open(t, cfg), open(t, cfg)
		get(t.Context(), busy, "k")
		time.Sleep(cfg.TTL)
		o.set(time.Hour, nil)
		start(t.Context(), busy, "running")
		equal(t, "while queued", get(t.Context(), busy, "k").Value, "k#1")

		must(t, other.Set(t.Context(), "k", "new"))
		for range 300 {
			get(t.Context(), busy, "k")
		}
		equal(t, "three seconds later", get(t.Context(), busy, "k").Value, "new")
	})
}

func TestLoaderThatHasStoppedWaitingMakesNoCycle(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		var c *cache
		cfg := newOrigin(0).config(s)
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			if key == "part" {
				time.Sleep(20 * ms)
				return c.Get(ctx, "page")
			}
			brief, cancel := context.WithTimeout(ctx, 10*ms)
			defer cancel()
			_, _ = c.Get(brief, "part") // the page can do without it
			time.Sleep(20 * ms)
			return "text", nil
		}
		c = open(t, cfg)
		get(t.Context(), c, "page").is(t, "text", 30*ms)
		get(t.Context(), c, "part").is(t, "text", 0)
	})
}
