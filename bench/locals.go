package main

// The caches of one process. Each expires its entries, and is read through its
// loading Get.

import (
	"context"
	"testing"
	"time"

	"github.com/Yiling-J/theine-go"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	"github.com/viccon/sturdyc"

	"github.com/herdless/herdless"
)

const ttl = time.Hour

type loader func(context.Context, string) (string, error)

// reader reads keys in order. The loop is the contender's own, so that no
// indirect call is timed with each read.
type reader func(ctx context.Context, keys []string) error

type localPeer struct {
	name string
	open func(tb testing.TB, capacity int, load loader) reader
}

var (
	plainHerdless = localPeer{"Herdless", func(tb testing.TB, capacity int, load loader) reader {
		return readHerdless(newHerdless(tb, herdless.Config[string, string]{Load: load, MaxEntries: capacity}))
	}}
	plainOtter   = localPeer{"otter", otterWith(func(*otter.Options[string, string]) {})}
	countedOtter = localPeer{"otter, stats on", otterWith(func(o *otter.Options[string, string]) {
		o.StatsRecorder = stats.NewCounter()
	})}
	// With its upkeep in the background, otter's hit ratio would depend on the scheduler.
	promptOtter = localPeer{"otter", otterWith(func(o *otter.Options[string, string]) {
		o.Executor = func(upkeep func()) { upkeep() }
	})}
	plainTheine  = localPeer{"theine", openTheine}
	plainSturdyc = localPeer{"sturdyc", openSturdyc}
)

func newHerdless[K comparable, V any](tb testing.TB, cfg herdless.Config[K, V]) *herdless.Cache[K, V] {
	cfg.Name, cfg.TTL = "bench", ttl
	cache, err := herdless.New(cfg)
	check(tb, err)
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = cache.Close(ctx) // its store may have been broken on purpose
	})
	return cache
}

func readHerdless(cache *herdless.Cache[string, string]) reader {
	return func(ctx context.Context, keys []string) error {
		for _, key := range keys {
			if _, err := cache.Get(ctx, key); err != nil {
				return err
			}
		}
		return nil
	}
}

func newOtter[K comparable, V any](tb testing.TB, options *otter.Options[K, V]) *otter.Cache[K, V] {
	options.ExpiryCalculator = otter.ExpiryWriting[K, V](ttl)
	cache, err := otter.New(options)
	check(tb, err)
	tb.Cleanup(func() { cache.StopAllGoroutines() })
	return cache
}

func otterWith(set func(*otter.Options[string, string])) func(testing.TB, int, loader) reader {
	return func(tb testing.TB, capacity int, load loader) reader {
		options := &otter.Options[string, string]{MaximumSize: capacity}
		set(options)
		cache := newOtter(tb, options)
		var source otter.Loader[string, string] = otter.LoaderFunc[string, string](load)
		return func(ctx context.Context, keys []string) error {
			for _, key := range keys {
				if _, err := cache.Get(ctx, key, source); err != nil {
					return err
				}
			}
			return nil
		}
	}
}

func openTheine(tb testing.TB, capacity int, load loader) reader {
	cache, err := theine.NewBuilder[string, string](int64(capacity)).BuildWithLoader(
		func(ctx context.Context, key string) (theine.Loaded[string], error) {
			value, err := load(ctx, key)
			return theine.Loaded[string]{Value: value, Cost: 1, TTL: ttl}, err
		})
	check(tb, err)
	tb.Cleanup(cache.Close)
	return func(ctx context.Context, keys []string) error {
		for _, key := range keys {
			if _, err := cache.Get(ctx, key); err != nil {
				return err
			}
		}
		return nil
	}
}

// newSturdyc uses the shards and the eviction share of sturdyc's own examples.
// Its sweeper could never be stopped, and would run during later rows.
func newSturdyc(capacity int, options ...sturdyc.Option) *sturdyc.Client[string] {
	return sturdyc.New[string](capacity, 10, ttl, 10, append(options, sturdyc.WithNoContinuousEvictions())...)
}

func openSturdyc(_ testing.TB, capacity int, load loader) reader {
	cache := newSturdyc(capacity)
	return func(ctx context.Context, keys []string) error {
		var key string
		fetch := func(ctx context.Context) (string, error) { return load(ctx, key) } // allocated once
		for _, key = range keys {
			if _, err := cache.GetOrFetch(ctx, key, fetch); err != nil {
				return err
			}
		}
		return nil
	}
}
