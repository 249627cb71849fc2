package herdless_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

func aheadConfig(o *origin, s store.Store, ahead herdless.RefreshAhead[string]) config {
	cfg := o.config(s)
	cfg.TTL, cfg.RefreshAhead = 300*time.Second, &ahead
	return cfg
}

func TestPopularKeyIsRefreshedOnceForTheFleetUntilNobodyReadsIt(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		caches := fleet(t, 5, aheadConfig(o, s, herdless.RefreshAhead[string]{Before: time.Minute}))
		herd(t.Context(), 2, "popular", caches...)
		get(t.Context(), caches[0], "once")
		time.Sleep(240*time.Second - ms)
		equal(t, "loads before 240s", o.count(), 2)
		time.Sleep(2 * ms)
		equal(t, "loads after 240s", o.count(), 3)
		time.Sleep(time.Hour)
		equal(t, "loads an hour later", o.count(), 3)
	})
}

func TestPopularKeyNeverMakesACallerWait(t *testing.T) {
	for _, before := range []time.Duration{0, time.Minute} {
		withAndWithoutStore(t, func(t *testing.T, s store.Store) {
			o := newOrigin(5 * time.Second)
			c := open(t, aheadConfig(o, s, herdless.RefreshAhead[string]{Before: before}))
			get(t.Context(), c, "k")
			for range 20 * 3 {
				time.Sleep(100 * time.Second)
				if r := get(t.Context(), c, "k"); r.err != nil || r.took != 0 || r.Stale {
					t.Fatalf("got %+v", r)
				}
			}
			if n := o.count(); n < 21 || n > 26 {
				t.Errorf("%d loads in 20 lifetimes", n)
			}
		})
	}
}

func TestFailedRefreshAheadIsTriedAgain(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		c := open(t, aheadConfig(o, s, herdless.RefreshAhead[string]{Before: time.Minute}))
		herd(t.Context(), 2, "k", c)
		o.set(time.Second, errOrigin)
		time.Sleep(245 * time.Second)
		o.set(time.Second, nil)
		time.Sleep(60 * time.Second)
		get(t.Context(), c, "k").is(t, "k#3", 0)
	})
}

func TestAlwaysKeysStayFreshUnread(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		c := open(t, aheadConfig(o, s, herdless.RefreshAhead[string]{Before: time.Minute, Always: []string{"k"}}))
		time.Sleep(time.Hour)
		get(t.Context(), c, "k").is(t, "k#15", 0)
		must(t, c.Invalidate(t.Context(), "k"))
		time.Sleep(3 * time.Second)
		get(t.Context(), c, "k").is(t, "k#16", 0)
	})
}

func TestRefreshAheadKeepsTheReadersTags(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		c := open(t, aheadConfig(o, s, herdless.RefreshAhead[string]{Before: time.Minute}))
		for range 2 {
			_, err := c.GetOrLoad(t.Context(), "k", func(ctx context.Context) (string, error) { return o.load(ctx, "k") }, herdless.WithTags("t"))
			must(t, err)
		}
		time.Sleep(241 * time.Second)
		synctest.Wait()
		must(t, c.InvalidateTags(t.Context(), "t"))
		get(t.Context(), c, "k").is(t, "k#3", 0)
	})
}
