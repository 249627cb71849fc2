package herdless_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
)

// lend returns a string whose bytes reuse overwrites, as some frameworks do.
func lend(text string) (s string, reuse func()) {
	b := []byte(text)
	return unsafe.String(&b[0], len(b)), func() { copy(b, strings.Repeat("?", len(b))) }
}

func TestCallerMayReuseTheBytesOfItsKey(t *testing.T) {
	for name, call := range map[string]func(context.Context, *cache, string){
		"Get":     func(ctx context.Context, c *cache, key string) { _, _ = c.Get(ctx, key) },
		"GetMany": func(ctx context.Context, c *cache, key string) { _, _ = c.GetMany(ctx, []string{key}) },
		"Reload":  func(ctx context.Context, c *cache, key string) { _, _ = c.Reload(ctx, key, 0) },
		"Warm": func(ctx context.Context, c *cache, key string) {
			_, _ = c.Warm(ctx, slices.Values([]string{key}), herdless.WarmOptions{})
		},
	} {
		for _, stale := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " stale=", stale), func(t *testing.T) {
				withAndWithoutStore(t, func(t *testing.T, s store.Store) {
					o := newOrigin(time.Second)
					cfg := o.config(s)
					cfg.StaleWhileRevalidate = time.Hour
					c, want := open(t, cfg), "key#1"
					if stale {
						get(t.Context(), c, "key")
						time.Sleep(2 * time.Minute)
						want = "key#2"
					}
					key, reuse := lend("key")
					call(within(t, 100*ms), c, key)
					synctest.Wait()
					reuse()
					time.Sleep(2 * time.Second)
					get(t.Context(), c, "key").is(t, want, 0)
					equal(t, "flights", c.Stats().ActiveFlights, 0)
				})
			})
		}
	}
}

func TestCallerMayReuseTheBytesOfWhatItSets(t *testing.T) {
	type key struct {
		tenant string
		ID     [1]string
	}
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		c := open(t, herdless.Config[key, string]{Name: "test", TTL: time.Minute, Store: s})
		text, reuse := lend("abc")
		must(t, c.Set(t.Context(), key{text, [1]string{text}}, text, herdless.WithTags(text)))
		reuse()
		e, _, _ := c.Peek(t.Context(), key{"abc", [1]string{"abc"}})
		equal(t, "entry", e, herdless.Entry[string]{Value: "abc", Source: herdless.FromLocal})
		must(t, c.InvalidateTags(t.Context(), "abc"))
		_, found, _ := c.Peek(t.Context(), key{"abc", [1]string{"abc"}})
		equal(t, "found after its tag was invalidated", found, false)
	})
}

func TestCallerMayReuseTheBytesOfATagThatItInvalidates(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		cfg := newOrigin(time.Second).config(s)
		cfg.Tags = func(string, string) []string { return []string{"tag"} }
		c := open(t, cfg)
		first := start(t.Context(), c, "k")
		tag, reuse := lend("tag")
		must(t, c.InvalidateTags(t.Context(), tag))
		reuse()
		<-first
		get(t.Context(), c, "k").is(t, "k#2", time.Second)
	})
}

func TestWarmTakesKeysFromAnIteratorThatReusesItsBuffer(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		cfg := o.config(s)
		cfg.LoadMany = o.loadMany
		c := open(t, cfg)
		_, err := c.Warm(t.Context(), func(yield func(string) bool) {
			for _, text := range numbered("k", 3) {
				key, reuse := lend(text)
				yield(key)
				reuse()
			}
		}, herdless.WarmOptions{})
		must(t, err)
		get(t.Context(), c, "k1").is(t, "k1#1", 0)
	})
}

type (
	tenantKey struct{}
	txKey     struct{}
)

// pooled is a context that must not be used once its request has ended.
type pooled struct {
	context.Context
	t     testing.TB
	ended atomic.Bool
}

func request(t testing.TB, tenant string) *pooled {
	ctx := context.WithValue(context.WithValue(within(t, 100*ms), tenantKey{}, tenant), txKey{}, "tx")
	return &pooled{Context: ctx, t: t}
}

func (p *pooled) use() context.Context {
	if p.ended.Load() {
		p.t.Error("a context was used after its request had ended")
	}
	return p.Context
}

func (p *pooled) Value(key any) any           { return p.use().Value(key) }
func (p *pooled) Done() <-chan struct{}       { return p.use().Done() }
func (p *pooled) Err() error                  { return p.use().Err() }
func (p *pooled) Deadline() (time.Time, bool) { return p.use().Deadline() }

// tenantConfig's loader takes a second, and finds nothing without a tenant.
func tenantConfig(s store.Store, loads *atomic.Int64) config {
	cfg := newOrigin(0).config(s)
	cfg.Load = func(ctx context.Context, _ string) (string, error) {
		n := loads.Add(1)
		time.Sleep(time.Second)
		if ctx.Value(tenantKey{}) == nil {
			return "", herdless.ErrNotFound
		}
		return fmt.Sprint(ctx.Value(tenantKey{}), " ", ctx.Value(txKey{}), " ", n), nil
	}
	return cfg
}

func TestLoadHasOnlyTheValuesThatWereKept(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		cfg := tenantConfig(s, new(atomic.Int64))
		cfg.Context, cfg.StaleWhileRevalidate = herdless.KeepValues(tenantKey{}, "missing"), time.Hour
		c := open(t, cfg)
		for _, want := range []string{"acme <nil> 1", "acme <nil> 2"} { // a miss, then a stale hit
			tenant, reuse := lend("acme")
			ctx := request(t, tenant)
			get(ctx, c, "k")
			ctx.ended.Store(true)
			reuse()
			time.Sleep(2 * time.Second)
			get(t.Context(), c, "k").is(t, want, 0)
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestStoreCallThatOutlastsAChangeLeavesItsContextAlone(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		var kept []context.Context
		c := open(t, newOrigin(0).config(&wire{Store: s, apply: func(ctx context.Context, b store.Batch) ([]store.Result, error) {
			kept = append(kept, ctx)
			return s.Apply(ctx, b)
		}}))
		ctx := request(t, "acme")
		must(t, errors.Join(c.Set(ctx, "k", "v"), c.Invalidate(ctx, "k"), c.Expire(ctx, "k"), c.InvalidateTags(ctx, "t")))
		ctx.ended.Store(true)
		for _, ctx := range kept {
			ctx.Deadline()
			equal(t, "the tenant", ctx.Value(tenantKey{}), nil)
		}
	})
}

func TestContextIsNotMadeForAPlainHit(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		made := 0
		cfg := aheadConfig(newOrigin(0), s, herdless.RefreshAhead[string]{MinReads: 3})
		cfg.Context = func(context.Context) context.Context { made++; return nil }
		c := open(t, cfg)
		for range 10 {
			get(t.Context(), c, "k").is(t, "k#1", 0)
		}
		equal(t, "contexts made", made, 1)
	})
}

func TestLoaderThatReadsThroughAnotherCacheLendsItsSlotWhateverValuesAreKept(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var outer, inner *cache
		cfg := config{TTL: time.Minute, MaxLoads: 1, Context: herdless.KeepValues()}
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			if key == "leaf" {
				return key, nil
			}
			return inner.Get(ctx, key)
		}
		outer = open(t, cfg)
		cfg.Load = func(ctx context.Context, _ string) (string, error) { return outer.Get(ctx, "leaf") }
		inner = open(t, cfg)
		get(t.Context(), outer, "root").is(t, "leaf", 0)
	})
}

func TestRefreshAheadHasTheValuesOfTheKeysCaller(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		cfg := tenantConfig(s, new(atomic.Int64))
		cfg.Context, cfg.RefreshAhead = herdless.KeepValues(tenantKey{}), &herdless.RefreshAhead[string]{Before: 10 * time.Second}
		c := open(t, cfg)
		for _, tenant := range []string{"a", "b"} {
			get(context.WithValue(t.Context(), tenantKey{}, tenant), c, tenant)
		}
		for range 100 { // several lifetimes, with readers that have no tenant
			for _, tenant := range []string{"a", "b"} {
				if r := get(t.Context(), c, tenant); !strings.HasPrefix(r.Value, tenant) || r.took != 0 {
					t.Fatalf("tenant %s got %+v", tenant, r)
				}
			}
			time.Sleep(3 * time.Second)
		}
	})
}

func TestRefreshAheadThatFindsNothingLeavesItToTheNextCaller(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		var loads atomic.Int64
		cfg := tenantConfig(s, &loads)
		cfg.StaleWhileRevalidate, cfg.StaleIfError = time.Hour, time.Hour
		cfg.RefreshAhead = &herdless.RefreshAhead[string]{Before: 30 * time.Second}
		caches, ctx := fleet(t, 1, cfg), context.WithValue(t.Context(), tenantKey{}, "acme")
		if s != nil {
			caches = append(caches, fleet(t, 3, cfg)...)
		}
		herd(ctx, 2, "k", caches...)
		time.Sleep(59 * time.Second)
		for _, r := range herd(ctx, 1, "k", caches...) {
			r.is(t, "acme <nil> 1", 0)
		}
		equal(t, "loads", loads.Load(), 2)
		time.Sleep(2 * time.Second)
		for _, r := range herd(ctx, 1, "k", caches...) {
			r.is(t, "acme <nil> 3", time.Second)
		}
	})
}

func TestCallerDoesNotTakeWhatARefreshAheadFailedToFind(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		var loads atomic.Int64
		cfg := tenantConfig(s, &loads)
		cfg.RefreshAhead = &herdless.RefreshAhead[string]{Always: []string{"joined", "unread"}}
		c := open(t, cfg)
		synctest.Wait()
		get(context.WithValue(t.Context(), tenantKey{}, "acme"), c, "joined").is(t, "acme <nil> 3", 2*time.Second)
		time.Sleep(25 * time.Second)
		equal(t, "loads within NotFoundTTL", loads.Load(), 3)
	})
}
