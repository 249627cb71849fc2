package coord_test

// What a frozen or a slow store costs its callers.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

const storeTimeout = 250 * ms

func TestEachChangeWaitsOutOneTimeout(t *testing.T) {
	type cache = herdless.Cache[string, string]
	for name, change := range map[string]func(context.Context, *cache) error{
		"Invalidate":     func(ctx context.Context, c *cache) error { return c.Invalidate(ctx, "k") },
		"Expire":         func(ctx context.Context, c *cache) error { return c.Expire(ctx, "k") },
		"Set":            func(ctx context.Context, c *cache) error { return c.Set(ctx, "k", "v", herdless.WithTags("t")) },
		"InvalidateTags": func(ctx context.Context, c *cache) error { return c.InvalidateTags(ctx, "t") },
	} {
		inFleet(t, func(t *testing.T, f *fleet) {
			c := f.join(route{before: func(ctx context.Context, _ store.Step) error { return silence(ctx) }}, 0)
			began := time.Now()
			err := change(t.Context(), c)
			if took := time.Since(began); !errors.Is(err, herdless.ErrStoreUnavailable) || took != storeTimeout {
				t.Errorf("%s: %v after %v", name, err, took)
			}
		})
	}
}

func TestWideCallsBehindHungOnesWaitOutNoSecondTimeout(t *testing.T) {
	for name, op := range map[string]store.Op{"reads": 0, "claims": store.Acquire, "commits": store.Commit} {
		inFleet(t, func(t *testing.T, f *fleet) {
			c := f.join(route{before: func(ctx context.Context, step store.Step) error {
				if step.Op == op {
					return silence(ctx)
				}
				return nil
			}}, 0)
			var callers sync.WaitGroup
			for batch := range 12 {
				keys := make([]string, 100)
				for i := range keys {
					keys[i] = fmt.Sprint(batch, "/", i)
				}
				callers.Go(func() {
					began := time.Now()
					values, err := c.GetMany(t.Context(), keys)
					if took := time.Since(began); err != nil || len(values) != len(keys) || took > storeTimeout {
						t.Errorf("hung %s: batch %d got %d values and %v after %v", name, batch, len(values), err, took)
					}
				})
				time.Sleep(10 * ms)
			}
			callers.Wait()
		})
	}
}

func TestCloseStopsWaitingForASlowStoreWhenItsContextEnds(t *testing.T) {
	for name, op := range map[string]store.Op{"reads": 0, "claims": store.Acquire, "commits": store.Commit} {
		inFleet(t, func(t *testing.T, f *fleet) {
			c := f.join(route{before: func(ctx context.Context, step store.Step) error {
				if step.Op == op {
					return stuck(ctx)
				}
				return nil
			}}, 0)
			for i := range 100 {
				go func() { _, _ = c.Get(context.Background(), fmt.Sprint(i)) }()
			}
			time.Sleep(ms)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began := time.Now()
			_ = c.Close(ctx)
			if took := time.Since(began); took < time.Second || took > time.Second+storeTimeout {
				t.Errorf("slow %s: it took %v", name, took)
			}
		})
	}
}
