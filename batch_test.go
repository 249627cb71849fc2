package herdless_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
)

func (o *origin) batchConfig(s store.Store) config {
	cfg := o.config(s)
	cfg.Load, cfg.LoadMany = nil, o.loadMany
	return cfg
}

func loadedOnce(t *testing.T, o *origin, keys []string) {
	t.Helper()
	for _, key := range keys {
		if o.perKey[key] != 1 {
			t.Fatalf("%s was loaded %d times", key, o.perKey[key])
		}
	}
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, keys := newOrigin(100*ms), numbered("k", 300)
		cfg := o.batchConfig(s)
		cfg.MaxBatch, cfg.MaxLoads = 40, 1
		var wg sync.WaitGroup
		for i, c := range fleet(t, 5, cfg) {
			mine := slices.Concat(keys[i*50:], keys[:i*20], keys[:1])
			wg.Go(func() {
				values, err := c.GetMany(t.Context(), mine)
				for _, key := range mine {
					equal(t, key, fmt.Sprint(values[key], " ", err), key+"#1 <nil>")
				}
			})
			wg.Go(func() { equal(t, "Get", get(t.Context(), c, keys[i]).Value, keys[i]+"#1") })
		}
		wg.Wait()
		loadedOnce(t, o, keys)
	})
}

func TestBatchCommitsWhatItWonBeforeItWaits(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(10 * time.Second)
		caches := fleet(t, 3, o.batchConfig(s))
		start(t.Context(), caches[0], "slow")
		o.set(ms, nil)
		go func() { _, _ = caches[1].GetMany(t.Context(), []string{"slow", "quick"}) }()
		synctest.Wait()
		get(t.Context(), caches[2], "quick").is(t, "quick#1", ms)
	})
}

func TestBatchCostsAConstantNumberOfStoreCalls(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, w := newOrigin(0), &wire{Store: s}
		for _, want := range []int64{3, 1} { // read, acquire, commit; then read
			w.calls.Store(0)
			values, err := open(t, o.batchConfig(w)).GetMany(t.Context(), numbered("k", 500))
			must(t, err)
			equal(t, "values, loads, store calls", fmt.Sprint(len(values), o.count(), w.calls.Load()), fmt.Sprint(500, 1, want))
		}
	})
}

func TestKeysLeftOutOfABatchAreAbsentOnlyIfItSucceeded(t *testing.T) {
	for _, batchErr := range []error{nil, errOrigin, herdless.ErrNotFound} {
		withAndWithoutStore(t, func(t *testing.T, s store.Store) {
			calls := 0
			cfg := newOrigin(0).batchConfig(s)
			cfg.LoadMany = func(context.Context, []string) (map[string]string, error) {
				calls++
				if calls == 1 {
					return map[string]string{"a": "A", "unasked": "X"}, batchErr
				}
				return map[string]string{"a": "again", "b": "B"}, nil
			}
			c := open(t, cfg)
			values, err := c.GetMany(t.Context(), []string{"a", "b", "c"})
			equal(t, "values", fmt.Sprint(values), "map[a:A]")
			want := "map[a:A]"
			is(t, err, batchErr)
			if batchErr != nil {
				is(t, err, herdless.ErrLoadFailed)
				want = "map[a:A b:B]"
			}
			time.Sleep(100 * ms)
			values, err = c.GetMany(t.Context(), []string{"a", "b", "c"})
			must(t, err)
			equal(t, "values later", fmt.Sprint(values), want)
		})
	}
}

func TestWarmPacesItselfAndReports(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(100 * ms)
		cfg := o.config(s)
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			switch key {
			case "k3":
				return "", errOrigin
			case "k4":
				return "", herdless.ErrNotFound
			}
			return o.load(ctx, key)
		}
		c := open(t, cfg)
		get(t.Context(), c, "k0")
		reports := 0
		result, err := c.Warm(t.Context(), slices.Values(numbered("k", 100)),
			herdless.WarmOptions{Concurrency: 4, Progress: func(herdless.WarmResult) { reports++ }})
		must(t, err)
		equal(t, "loaded, cached, absent, failed, reports, peak",
			fmt.Sprint(result.Loaded, result.Cached, result.Absent, result.Failed, reports, o.peak), "97 1 1 1 100 4")
		equal(t, "failed key", result.Failures[0].Key, "k3")
		is(t, result.Failures[0].Err, errOrigin)

		begin := time.Now()
		_, err = c.Warm(t.Context(), slices.Values(numbered("paced", 51)), herdless.WarmOptions{Rate: 10})
		must(t, err)
		equal(t, "time for 51 keys at 10 a second", time.Since(begin), 5*time.Second+100*ms)
	})
}

func TestWarmStreamsAndStopsWithItsContext(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		c := open(t, o.batchConfig(s))
		endless := func(yield func(string) bool) {
			for i := 0; yield(fmt.Sprint("k", i)); i++ {
				time.Sleep(time.Second)
				equal(t, "loads while the input stalls", o.count(), i+1)
			}
		}
		result, err := c.Warm(within(t, 4500*ms), endless, herdless.WarmOptions{})
		is(t, err, context.DeadlineExceeded)
		equal(t, "loaded", result.Loaded, 5)
	})
}

func TestKeysWarmedTogetherSpreadTheirExpiriesAndRefreshes(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		const n = 10_000
		keys := numbered("k", n)
		// buckets counts events in each tenth of the minute that follows.
		buckets := func(what string, total func() int) {
			equal(t, what+" before the window", total(), 0)
			for i, before := 0, 0; i < 10; i++ {
				time.Sleep(6 * time.Second)
				synctest.Wait()
				now := total()
				if got := now - before; got < 800 || got > 1200 {
					t.Errorf("%d %s in tenth %d, want about 1000", got, what, i)
				}
				before = now
			}
		}
		warm := func(cfg config) *cache {
			cfg.TTL, cfg.Jitter, cfg.LocalTTL = 300*time.Second, 0, time.Hour
			c := open(t, cfg)
			_, err := c.Warm(t.Context(), slices.Values(keys), herdless.WarmOptions{})
			must(t, err)
			return c
		}

		c := warm(newOrigin(0).batchConfig(s))
		time.Sleep(270*time.Second - ms)
		left := slices.Clone(keys)
		buckets("expiries", func() int {
			left = slices.DeleteFunc(left, func(key string) bool {
				_, ok, _ := c.Peek(t.Context(), key)
				return !ok
			})
			return n - len(left)
		})

		o := newOrigin(0)
		cfg := o.batchConfig(s)
		cfg.Name, cfg.RefreshAhead = "ahead", &herdless.RefreshAhead[string]{Before: time.Minute, MinReads: 1}
		_, err := warm(cfg).GetMany(t.Context(), keys)
		must(t, err)
		time.Sleep(210*time.Second - ms)
		buckets("refreshes", func() (loads int) {
			o.mu.Lock()
			defer o.mu.Unlock()
			for _, count := range o.perKey {
				loads += count - 1
			}
			return loads
		})
	})
}

func TestHotKeysSurviveAScanAndARefresh(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cfg := newOrigin(0).config(nil)
		cfg.MaxEntries = 1000
		c := open(t, cfg)
		for key, reads := range map[string]int{"first": 5000, "second": 50, "third": 20} {
			for range reads {
				get(t.Context(), c, key)
			}
		}
		time.Sleep(time.Minute)
		get(t.Context(), c, "first")
		for _, key := range numbered("scan", 5000) {
			get(t.Context(), c, key)
		}
		equal(t, "hot keys", fmt.Sprint(c.HotKeys(3)), "[first second third]")
		equal(t, "no hot keys", len(c.HotKeys(0)), 0)
	})
}

func TestKeyThatIsReadOnceInEachLifetimeBecomesHot(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cfg := newOrigin(0).config(nil)
		cfg.TTL = time.Second
		c := open(t, cfg)
		for range 10 {
			get(t.Context(), c, "steady")
			time.Sleep(5 * time.Second)
		}
		herd(t.Context(), 3, "brief", c)
		equal(t, "hot keys", fmt.Sprint(c.HotKeys(2)), "[steady brief]")
	})
}

func TestWarmDoesNotOverloadItsOwnCache(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cfg := newOrigin(50 * ms).batchConfig(nil)
		cfg.MaxLoads = 1
		result, err := open(t, cfg).Warm(t.Context(), slices.Values(numbered("k", 9500)), herdless.WarmOptions{Concurrency: 32})
		equal(t, "loaded", fmt.Sprint(result.Loaded, err), "9500 <nil>")
	})
}

func TestOneFailedKeyIsCountedInTheSingular(t *testing.T) {
	c := open(t, herdless.Config[string, string]{
		TTL:  time.Minute,
		Load: func(context.Context, string) (string, error) { return "", context.Canceled },
	})
	_, err := c.GetMany(t.Context(), []string{"a", "b"})
	mentions(t, err, "and 1 more key failed")
	mentions(t, herdless.KeyErrors[string]{"a": err}, "1 key failed")
}
