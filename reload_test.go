package herdless_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store/memstore"
)

func TestReloadsOfOneEntryCauseOneLoad(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		shared := memstore.New()
		caches := make([]*herdless.Cache[string, int64], 3)
		for i := range caches {
			c, err := herdless.New(herdless.Config[string, int64]{
				Name: "n", TTL: time.Hour, Store: shared, Logger: slog.New(slog.DiscardHandler),
				Load: func(context.Context, string) (int64, error) {
					time.Sleep(time.Second)
					if n := loads.Add(1); n < 3 {
						return n, nil
					}
					return 0, errors.New("down")
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			defer c.Close(t.Context())
			caches[i] = c
		}
		reload := func(c *herdless.Cache[string, int64], maxAge time.Duration, want int64) {
			if e, err := c.Reload(t.Context(), "k", maxAge); e.Value != want || err != nil {
				t.Errorf("Reload(%v) gave %d, %v; want %d", maxAge, e.Value, err, want)
			}
		}
		reload(caches[0], 0, 1)
		time.Sleep(10 * time.Second)
		reload(caches[1], time.Minute, 1) // the third instance has no copy

		var wg sync.WaitGroup
		for i := range 30 {
			wg.Go(func() { reload(caches[i%3], 10*time.Second, 2) })
		}
		synctest.Wait()
		if v, _ := caches[0].Get(t.Context(), "k"); v != 1 {
			t.Errorf("Get gave %d during the reload, want the old value at once", v)
		}
		wg.Wait()
		reload(caches[2], 10*time.Second, 2)
		if n := loads.Load(); n != 2 {
			t.Errorf("%d loads, want 2", n)
		}
		reload(caches[2], 0, 2) // the load fails
	})
}

func TestOfferTakesAValueThatImplementsTheValueType(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c := open(t, herdless.Config[string, fmt.Stringer]{TTL: time.Hour, Load: func(ctx context.Context, _ string) (fmt.Stringer, error) {
			herdless.Offer(ctx, "of another type")
			herdless.Offer(ctx, time.May)
			time.Sleep(time.Second)
			return time.June, nil
		}})
		got, err := c.Get(t.Context(), "k")
		equal(t, "value", fmt.Sprint(got, " ", err), "May <nil>")
		time.Sleep(time.Second)
	})
}

func TestOfferAnswersCallersBeforeTheLoaderReturns(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		c, err := herdless.New(herdless.Config[string, int64]{
			TTL:  time.Hour,
			Tags: func(string, int64) []string { return []string{"t"} },
			Load: func(ctx context.Context, _ string) (int64, error) {
				n := loads.Add(1)
				herdless.Offer(ctx, -n)
				herdless.Offer(ctx, int64(0))
				time.Sleep(time.Second)
				return n, nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close(t.Context())
		want := func(when string, want int64) {
			t.Helper()
			if got, err := c.Get(t.Context(), "k"); got != want || err != nil {
				t.Errorf("%s: got %d, %v; want %d", when, got, err, want)
			}
		}
		want("first", -1)
		want("during the load", -1)
		_ = c.Invalidate(t.Context(), "k")
		want("after Invalidate", -2)
		_ = c.InvalidateTags(t.Context(), "t")
		want("after InvalidateTags", -3)
		if got, err := c.GetMany(t.Context(), []string{"k"}); got["k"] != 3 || err != nil {
			t.Errorf("GetMany gave %v, %v; want what the loader returned", got, err)
		}
		want("after the load", 3)
	})
}
