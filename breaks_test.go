package herdless_test

// Rows of the manual's table of what breaks that no test of a promise covers.

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

func TestHungLoaderCostsTheFleetOneLoadForEachTimeoutAndBackoff(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Hour)
		cfg := o.config(s)
		cfg.LoadTimeout = 10 * time.Second
		caches := fleet(t, 5, cfg)
		for round := range 3 {
			for _, wait := range []time.Duration{cfg.LoadTimeout, 0} { // the second herd meets the backoff
				for _, r := range herd(t.Context(), 5, "k", caches...) {
					is(t, r.err, herdless.ErrLoadFailed)
					equal(t, "wait", r.took, wait)
				}
			}
			equal(t, "loads", o.count(), round+1)
			time.Sleep(time.Second)
		}
	})
}

func TestEvictionCostsOneLoadAndOneMoreForALease(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		cfg := o.config(s)
		cfg.LocalTTL = 5 * time.Second
		var caches []*cache
		for range 5 {
			w := &wire{Store: s}
			cfg.Store = w
			caches = append(caches, open(t, cfg))
			w.muted.Store(true) // an eviction sends no notice
		}
		evict := func() {
			_, err := s.Apply(t.Context(), store.Batch{Cache: "test", Steps: []store.Step{{Op: store.Delete, Key: "k:k"}}})
			must(t, err)
		}
		allGet := func(value string) {
			t.Helper()
			for _, r := range herd(t.Context(), 5, "k", caches...) {
				equal(t, "value", r.Value, value)
			}
		}
		allGet("k#1")
		evict()
		allGet("k#1")
		time.Sleep(cfg.LocalTTL)
		allGet("k#2")

		evict()
		time.Sleep(cfg.LocalTTL)
		holder := start(t.Context(), caches[0], "k")
		evict()
		caches = caches[1:]
		allGet("k#4")
		must(t, (<-holder).err)
		equal(t, "loads", o.count(), 4)
	})
}

func TestFullStoreCostsOneLoadForEachInstanceAndLocalTTL(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, full := newOrigin(0), &wire{Store: s}
		full.apply = func(context.Context, store.Batch) ([]store.Result, error) { return nil, errors.New("out of memory") }
		get(t.Context(), open(t, o.config(s)), "stored")
		cfg := o.config(full)
		cfg.LocalTTL = 5 * time.Second
		caches := fleet(t, 5, cfg)
		for round := range 3 {
			for range 5 {
				for _, r := range herd(t.Context(), 5, "stored", caches...) {
					r.is(t, "stored#1", 0)
				}
				for _, r := range herd(t.Context(), 5, "k", caches...) {
					must(t, r.err)
				}
				time.Sleep(cfg.LocalTTL / 5)
			}
			equal(t, "loads of the missing key", o.count()-1, (round+1)*len(caches))
		}
	})
}

func TestValueThatIsTooLargeComesWithinTwoLoadTimes(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, padding := newOrigin(time.Second), strings.Repeat(" ", 2000)
		cfg := o.config(small(s, 1000))
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			value, err := o.load(ctx, key)
			return value + padding, err
		}
		caches := fleet(t, 5, cfg)
		for _, longest := range []time.Duration{2 * time.Second, 0} {
			for _, r := range herd(t.Context(), 5, "k", caches...) {
				if r.err != nil || r.took > longest {
					t.Errorf("got %v after %v, want a value within %v", r.err, r.took, longest)
				}
			}
		}
		equal(t, "loads", o.count(), len(caches))
	})
}
