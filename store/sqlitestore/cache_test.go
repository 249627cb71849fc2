package sqlitestore_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store/sqlitestore"
)

// origin answers every key with one value, or fails while it has none.
type origin struct {
	value           atomic.Pointer[string]
	loads, failures atomic.Int32
}

func originOf(value string) *origin {
	o := new(origin)
	o.value.Store(&value)
	return o
}

func (o *origin) load(context.Context, string) (string, error) {
	value := o.value.Load()
	if value == nil {
		o.failures.Add(1)
		return "", errors.New("offline")
	}
	o.loads.Add(1)
	return *value, nil
}

// app is one run of a program with a cache on disk.
type app struct {
	*herdless.Cache[string, string]
	t    *testing.T
	disk *sqlitestore.Store
}

func launch(t *testing.T, path string, o *origin, ttl time.Duration, opts ...sqlitestore.Option) app {
	t.Helper()
	disk := open(t, path, opts...)
	c, err := herdless.New(herdless.Config[string, string]{
		Name: cache, Load: o.load, Store: disk, TTL: ttl, StaleWhileRevalidate: time.Hour,
		LocalTTL: time.Hour, StoreTimeout: patience, Beta: herdless.Off, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	a := app{c, t, disk}
	t.Cleanup(func() { _ = c.Close(context.Background()) }) // a test that cares has called quit
	return a
}

func (a app) quit() {
	a.t.Helper()
	must(a.t, errors.Join(a.Close(a.t.Context()), a.disk.Close()))
}

func (a app) get(key string) herdless.Entry[string] {
	a.t.Helper()
	e, err := a.GetEntry(a.t.Context(), key)
	must(a.t, err)
	return e
}

func TestRestartServesFromDiskWithTheTrueAge(t *testing.T) {
	t.Parallel()
	path, o := tempPath(t), originOf("value")
	first := launch(t, path, o, time.Hour)
	began := time.Now()
	first.get("k")
	loaded := time.Now()
	first.quit()
	time.Sleep(200 * time.Millisecond)

	second := launch(t, path, o, time.Hour)
	least := time.Since(loaded)
	e := second.get("k")
	// Ages err towards old, by as long as a store call takes.
	if most := 2 * time.Since(began); e.Value != "value" || e.Source != herdless.FromStore || e.Stale || e.Age < least || e.Age > most {
		t.Errorf("got %+v, want the value from the store, aged %v to %v", e, least, most)
	}
	if n := o.loads.Load(); n != 1 {
		t.Errorf("%d loads, want 1", n)
	}
}

func TestOfflineStartServesTheLastValueAndRefreshesOnce(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	first := launch(t, path, originOf("old"), time.Millisecond)
	first.get("k")
	first.quit()
	time.Sleep(2 * time.Millisecond)

	o := new(origin)
	apps := []app{launch(t, path, o, time.Hour), launch(t, path, o, time.Hour)}
	for _, a := range apps {
		if e := a.get("k"); e.Value != "old" || !e.Stale {
			t.Errorf("offline: %+v, want the old value as stale", e)
		}
	}
	eventually(t, "a refresh has failed", func() bool { return o.failures.Load() > 0 })

	o.value.Store(new("new"))
	eventually(t, "both have the new value", func() bool {
		a, b := apps[0].get("k"), apps[1].get("k")
		return a.Value == "new" && b.Value == "new"
	})
	if n := o.loads.Load(); n != 1 {
		t.Errorf("%d loads once the origin is back, want 1", n)
	}
}

func TestInvalidationByAnotherProcessReachesTheLocalTier(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		must(t, launch(t, path, new(origin), time.Hour).Invalidate(t.Context(), "k"))
		return
	}
	t.Parallel()
	path, o := tempPath(t), originOf("old")
	a := launch(t, path, o, time.Hour)
	a.get("k")
	o.value.Store(new("new"))
	if e := a.get("k"); e.Value != "old" {
		t.Fatalf("got %+v, want the old value", e)
	}
	startChild(t, path).finish(t)
	eventually(t, "the invalidation arrives, long before LocalTTL", func() bool { return a.get("k").Value == "new" })
}

func TestOversizeValueIsReturnedButNotShared(t *testing.T) {
	t.Parallel()
	path, o := tempPath(t), originOf(strings.Repeat("v", 2000))
	for range 2 {
		a := launch(t, path, o, time.Hour, sqlitestore.WithMaxValueSize(1000))
		if e := a.get("k"); len(e.Value) != 2000 || e.Source != herdless.FromOrigin {
			t.Errorf("got %d bytes from %v, want 2000 from the origin", len(e.Value), e.Source)
		}
		if n := a.Stats().StoreErrors; n != 0 {
			t.Errorf("%d store errors, want none", n)
		}
	}
}

func TestCrowdOfLoadsIsKeptOnDisk(t *testing.T) {
	t.Parallel()
	path, o := tempPath(t), originOf("value")
	for range 2 {
		a := launch(t, path, o, time.Hour)
		var wg sync.WaitGroup
		for key := range 200 {
			wg.Go(func() {
				if _, err := a.Get(t.Context(), strings.Repeat("k", key)); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		a.quit()
	}
	if n := o.loads.Load(); n != 200 {
		t.Errorf("%d loads of 200 keys in two runs, want 200", n)
	}
}
