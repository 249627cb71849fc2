package herdless_test

import (
	"context"
	"iter"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
)

// filtered has a filter of keys, built again each minute unless broken is set.
func filtered(cfg config, keys []string, broken *atomic.Bool) config {
	cfg.Filter = &herdless.Filter[string]{Capacity: 1000, FalsePositiveRate: 1e-9, Rebuild: time.Minute}
	cfg.Filter.Keys = func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			time.Sleep(time.Second)
			if broken != nil && broken.Load() {
				yield("", errOrigin)
				return
			}
			for _, key := range keys {
				if !yield(key, nil) {
					return
				}
			}
		}
	}
	return cfg
}

func openFiltered(t *testing.T, cfg config) *cache {
	c := open(t, cfg)
	t.Cleanup(func() { must(t, c.Close(context.Background())) }) // lets a build end
	return c
}

func TestFilterPassesEverythingUnlessItsBuildIsRecent(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		var broken atomic.Bool
		o := newOrigin(0)
		c := openFiltered(t, filtered(o.config(s), []string{"known"}, &broken))
		get(t.Context(), c, "early").is(t, "early#1", 0)
		time.Sleep(2 * time.Second)
		broken.Store(true)
		get(t.Context(), c, "early").is(t, "early#1", 0) // a tier has it
		get(t.Context(), c, "known").is(t, "known#1", 0)
		time.Sleep(117 * time.Second)
		is(t, get(t.Context(), c, "unknown").err, herdless.ErrNotFound)
		equal(t, "filtered", c.Stats().Filtered, 1)
		time.Sleep(time.Second)
		get(t.Context(), c, "unknown").is(t, "unknown#1", 0)
	})
}

func TestFilterNeverDeniesAnAnnouncedKey(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := filtered(o.config(s), nil, nil)
		a := openFiltered(t, cfg)
		b := a
		if s != nil {
			w := &wire{Store: s}
			cfg.Store = w
			b = openFiltered(t, cfg)
			w.muted.Store(true)
		}
		time.Sleep(500 * ms) // in the middle of a build
		must(t, a.Invalidate(t.Context(), "invalidated"))
		must(t, a.Set(t.Context(), "set", "v", herdless.WithTTL(time.Second)))
		must(t, a.Clear(t.Context()))
		time.Sleep(119 * time.Second)
		get(t.Context(), b, "invalidated").is(t, "invalidated#1", 0)
		get(t.Context(), b, "set").is(t, "set#1", 0)
		is(t, get(t.Context(), b, "other").err, herdless.ErrNotFound)
	})
}

func TestFloodOfAbsentKeysEvictsNoValue(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o := newOrigin(0)
		cfg := o.config(nil)
		cfg.MaxEntries = 200
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			if strings.HasPrefix(key, "absent") {
				return "", herdless.ErrNotFound
			}
			return o.load(ctx, key)
		}
		c := open(t, cfg)
		for _, keys := range [][]string{numbered("k", 200), numbered("absent", 5000), numbered("k", 200)} {
			for _, key := range keys {
				get(t.Context(), c, key)
			}
		}
		equal(t, "loads of values, entries", [2]int{o.count(), c.Stats().Entries}, [2]int{200, 220})
	})
}

func TestHungBuildIsGivenUpAndReloadObeysTheFilter(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		var builds atomic.Int32
		cfg := newOrigin(0).config(s)
		cfg.Filter = &herdless.Filter[string]{Capacity: 10, Keys: func(ctx context.Context) iter.Seq2[string, error] {
			if builds.Add(1) == 1 {
				<-ctx.Done()
			}
			return func(func(string, error) bool) {}
		}}
		c := open(t, cfg)
		time.Sleep(21 * time.Minute)
		_, err := c.Reload(t.Context(), "k", ms)
		is(t, err, herdless.ErrNotFound)
	})
}
