package fleettest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/store"
)

func evictedTagStaysInvalid(t *testing.T, b backend) {
	cfg := tagged(newConfig(&origin{}))
	c, raw := b.fleet(t, 1, cfg)[0], b.open(t)
	get(t, c, "k")
	must(t, c.InvalidateTags(t.Context(), "tag of k"))
	_, err := raw.Apply(t.Context(), store.Batch{Cache: cfg.Name, Steps: []store.Step{
		{Op: store.Delete, Key: keys.Tag("tag of k")}, {Op: store.Delete, Key: keys.Counter},
	}})
	must(t, err)
	must(t, c.Set(t.Context(), "other", "v", herdless.WithTags("tag of k"))) // the tag has a record again
	equal(t, "value", get(t, b.fleet(t, 1, cfg)[0], "k"), "k#2")
}

func loadedOnce(t *testing.T, o *origin, keys []string) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, key := range keys {
		if o.perKey[key] != 1 {
			t.Fatalf("%s was loaded %d times", key, o.perKey[key])
		}
	}
}

func overlappingBatchesLoadEachKeyOnce(t *testing.T, b backend) {
	o, keys := taking(20*ms), numbered("k", 200)
	cfg := newConfig(o)
	cfg.LoadMany, cfg.MaxBatch, cfg.MaxLoads = o.loadMany, 50, 1
	var wg sync.WaitGroup
	for i, c := range b.fleet(t, 4, cfg) {
		mine := slices.Concat(keys[i*40:], keys[:i*20])
		wg.Go(func() {
			values, err := c.GetMany(t.Context(), mine)
			equal(t, "values", fmt.Sprint(len(values), err), fmt.Sprint(len(mine), nil))
		})
		wg.Go(func() { allGot(t, herd(t.Context(), 1, keys[i*40], c)(), keys[i*40]+"#1") })
	}
	wg.Wait()
	loadedOnce(t, o, keys)
}

func partlyFailedBatchRecordsNoAbsence(t *testing.T, b backend) {
	cfg := newConfig(&origin{})
	cfg.LoadMany = func(context.Context, []string) (map[string]string, error) {
		return map[string]string{"a": "found"}, errors.New("one shard is down")
	}
	caches := b.fleet(t, 2, cfg)
	values, err := caches[0].GetMany(t.Context(), []string{"a", "b"})
	equal(t, "result", fmt.Sprint(values, errors.Is(err, herdless.ErrLoadFailed)), "map[a:found] true")
	equal(t, "a", get(t, caches[1], "a"), "found")
	eventually(t, "the backoff ends", func() bool {
		value, err := caches[1].Get(t.Context(), "b")
		equal(t, "b is absent", errors.Is(err, herdless.ErrNotFound), false)
		return value == "b#1"
	})
}

func nestedLoadsFinishWithOneSlot(t *testing.T, b backend) {
	var c *cache
	cfg := newConfig(&origin{})
	cfg.MaxLoads = 1
	cfg.Load = func(ctx context.Context, key string) (string, error) {
		if len(key) == 1 {
			return key, nil
		}
		return c.Get(ctx, key[1:])
	}
	c = b.fleet(t, 1, cfg)[0]
	values, err := c.GetMany(t.Context(), []string{"abc", "xbc", "xyz"})
	equal(t, "result", fmt.Sprint(values, err), "map[abc:c xbc:c xyz:z] <nil>")
}

func fleetWarmsEachKeyOnce(t *testing.T, b backend) {
	o, keys := taking(5*ms), numbered("k", 300)
	cfg := newConfig(o)
	cfg.LoadMany, cfg.MaxBatch = o.loadMany, 50
	var loaded atomic.Int64
	var wg sync.WaitGroup
	for _, c := range b.fleet(t, instances, cfg) {
		wg.Go(func() {
			result, err := c.Warm(t.Context(), slices.Values(keys), herdless.WarmOptions{})
			equal(t, "warmed", fmt.Sprint(result.Loaded+result.Cached, err), "300 <nil>")
			loaded.Add(int64(result.Loaded))
		})
	}
	wg.Wait()
	loadedOnce(t, o, keys)
	equal(t, "loaded in all", loaded.Load(), 300)
}

func warmedKeysSpreadTheirExpiries(t *testing.T, b backend) {
	o, names := &origin{}, numbered("k", 10_000)
	cfg := newConfig(o)
	cfg.LoadMany, cfg.TTL = o.loadMany, 500*time.Hour
	_, err := b.fleet(t, 1, cfg)[0].Warm(t.Context(), slices.Values(names), herdless.WarmOptions{})
	must(t, err)
	for i, name := range names {
		names[i] = keys.Entry(name)
	}
	records, err := b.open(t).Read(t.Context(), store.Query{Cache: cfg.Name, Keys: names})
	must(t, err)
	var tenths [10]int
	for _, r := range records {
		tenths[(r.Values[0].Expires.Sub(r.Now)-450*time.Hour)/(10*time.Hour)]++
	}
	if slices.Min(tenths[:]) < 800 || slices.Max(tenths[:]) > 1200 {
		t.Errorf("expiries in each tenth of the jitter window: %v, want about 1000", tenths)
	}
}

func emptiedStoreRefillsWithinMaxLoads(t *testing.T, b backend) {
	o, keys := taking(ms), numbered("k", 10_000)
	cfg := newConfig(o)
	cfg.MaxLoads = 16
	caches := b.fleet(t, 2, cfg)
	get(t, caches[0], keys[0])
	must(t, caches[0].Clear(t.Context()))
	for _, c := range caches {
		values, err := c.GetMany(t.Context(), keys)
		must(t, err)
		equal(t, "values, loads", [2]int{len(values), o.count()}, [2]int{10_000, 10_001})
	}
	equal(t, "within MaxLoads", o.peak <= cfg.MaxLoads, true)
}

func filterKeepsAbsentKeysOffTheOrigin(t *testing.T, b backend) {
	var absentLoads atomic.Int64
	cfg := newConfig(&origin{})
	cfg.Load = func(_ context.Context, key string) (string, error) {
		if strings.HasPrefix(key, "absent") {
			absentLoads.Add(1)
			return "", herdless.ErrNotFound
		}
		return "exists", nil
	}
	cfg.Filter = &herdless.Filter[string]{Capacity: 10_000, Keys: func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for _, key := range numbered("k", 10_000) {
				if !yield(key, nil) {
					return
				}
			}
		}
	}}
	caches, probe := b.fleet(t, 2, cfg), 0
	eventually(t, "the filter is built", func() bool {
		probe++
		_, _ = caches[0].Get(t.Context(), fmt.Sprint("probe", probe))
		return caches[0].Stats().Filtered > 0
	})
	for batch := range slices.Chunk(numbered("absent", 100_000), 2000) {
		values, err := caches[0].GetMany(t.Context(), batch)
		equal(t, "result", fmt.Sprint(values, err), "map[] <nil>")
	}
	t.Logf("%d of 100000 absent keys reached the origin", absentLoads.Load())
	equal(t, "at most 2% reached the origin", absentLoads.Load() <= 2000, true)

	for _, key := range numbered("new", 20) {
		must(t, caches[1].Invalidate(t.Context(), key))
		equal(t, "announced key", get(t, caches[0], key), "exists")
	}
}
