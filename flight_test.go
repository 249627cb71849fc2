package herdless_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

func TestHerdCostsOneLoad(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(100 * ms)
		c := open(t, o.config(s))
		for _, r := range herd(t.Context(), 200, "k", c) {
			r.is(t, "k#1", 100*ms)
			equal(t, "source", r.Source, herdless.FromOrigin)
		}
		time.Sleep(time.Second)
		r := get(t.Context(), c, "k")
		equal(t, "entry", r.Entry, herdless.Entry[string]{Value: "k#1", Source: herdless.FromLocal, Age: time.Second})
		stats := c.Stats()
		equal(t, "loads, misses, prevented, hits",
			[4]uint64{stats.Loads, stats.Misses, stats.Prevented, stats.LocalHits}, [4]uint64{1, 200, 199, 1})
	})
}

func TestFirstCallerCancelsAlone(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(100 * ms)
		c := open(t, o.config(s))
		ctx, cancel := context.WithCancel(t.Context())
		first, second := start(ctx, c, "k"), start(t.Context(), c, "k")
		cancel()
		r := <-first
		is(t, r.err, context.Canceled)
		equal(t, "wait", r.took, 0)
		(<-second).is(t, "k#1", 100*ms)
	})
}

func TestImpatientCallersStillFillTheKey(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(120 * ms)
		c := open(t, o.config(s))
		for i := range 10 {
			r := get(within(t, 50*ms), c, "k")
			equal(t, fmt.Sprint("call ", i, " failed"), r.err != nil, i < 2)
		}
		equal(t, "loads", o.count(), 1)
	})
}

func TestCancelledCallerStartsNoLoad(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		is(t, get(within(t, 0), open(t, o.config(s)), "k").err, context.DeadlineExceeded)
		synctest.Wait()
		equal(t, "loads", o.count(), 0)
	})
}

func TestLoaderKeepsContextValues(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		type tenant struct{}
		cfg := newOrigin(0).config(s)
		cfg.Load = func(ctx context.Context, _ string) (string, error) {
			deadline, _ := ctx.Deadline()
			return fmt.Sprint(ctx.Value(tenant{}), " ", time.Until(deadline)), nil
		}
		get(context.WithValue(within(t, time.Second), tenant{}, "a"), open(t, cfg), "k").is(t, "a 30s", 0)
	})
}

func TestPanicAndGoexitBecomeErrors(t *testing.T) {
	for name, die := range map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutStore(t, func(t *testing.T, s store.Store) {
				var calls atomic.Int32
				cfg := newOrigin(0).config(s)
				cfg.Load = func(context.Context, string) (string, error) {
					time.Sleep(ms)
					if calls.Add(1) == 1 {
						die()
					}
					return "ok", nil
				}
				c := open(t, cfg)
				for _, r := range herd(t.Context(), 10, "k", c) {
					is(t, r.err, herdless.ErrLoadFailed)
					if !strings.Contains(fmt.Sprint(r.err), "flight_test.go") {
						t.Errorf("no stack in %v", r.err)
					}
				}
				time.Sleep(100 * ms)
				get(t.Context(), c, "k").is(t, "ok", ms)
			})
		})
	}
}

func TestPanicInOtherUserCodeFailsTheLoad(t *testing.T) {
	for name, spoil := range map[string]func(*config){
		"Tags":  func(c *config) { c.Tags = func(string, string) []string { panic("boom") } },
		"Weigh": func(c *config) { c.MaxWeight, c.Weigh = 9, func(string, string) int64 { panic("boom") } },
		"Lifetime": func(c *config) {
			c.Lifetime = func(string, string, herdless.Lifetime) herdless.Lifetime { panic("boom") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutStore(t, func(t *testing.T, s store.Store) {
				cfg := newOrigin(0).config(s)
				spoil(&cfg)
				is(t, get(t.Context(), open(t, cfg), "k").err, herdless.ErrLoadFailed)
			})
		})
	}
}

// pausing stops a caller between its miss and joining a flight, where it is first asked for a value.
type pausing struct {
	context.Context
	resume chan struct{}
}

func (p pausing) Value(key any) any {
	<-p.resume
	return p.Context.Value(key)
}

func TestCallerPausedAfterItsMissDoesNotLoadAgain(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		c := open(t, o.config(s))
		ctx := pausing{t.Context(), make(chan struct{})}
		paused := start(ctx, c, "k")
		equal(t, "loads while paused", o.count(), 0)
		get(t.Context(), c, "k").is(t, "k#1", 0)
		close(ctx.resume)
		r := <-paused
		r.is(t, "k#1", 0)
		equal(t, "source", r.Source, herdless.FromLocal)
	})
}

func TestLoadTimeoutFreesEverythingEvenIfIgnored(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.LoadTimeout, cfg.MaxLoads = time.Second, 1
		c := open(t, cfg)
		stuck := make(chan struct{})
		begin := time.Now()
		_, err := c.GetOrLoad(t.Context(), "k", func(context.Context) (string, error) { <-stuck; return "late", nil })
		is(t, err, herdless.ErrLoadFailed, context.DeadlineExceeded)
		equal(t, "wait", time.Since(begin), time.Second)

		time.Sleep(100 * ms)
		get(t.Context(), c, "k").is(t, "k#1", 0)
		close(stuck)
		synctest.Wait()
		get(t.Context(), c, "k").is(t, "k#1", 0)
	})
}

func TestFailureEndsEveryWaitAtOnce(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(time.Second, errOrigin)
		c := open(t, o.config(s))
		for _, r := range herd(t.Context(), 10, "k", c) {
			is(t, r.err, herdless.ErrLoadFailed, errOrigin)
			equal(t, "wait", r.took, time.Second)
		}
		r := get(t.Context(), c, "k")
		is(t, r.err, herdless.ErrLoadFailed, errOrigin)
		equal(t, "wait during backoff", r.took, 0)
		equal(t, "loads", o.count(), 1)
	})
}

func TestBackoffDoublesToItsCapAndResets(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(0, errOrigin)
		caches := fleet(t, 1, o.config(s))
		if s != nil {
			caches = append(caches, fleet(t, 2, o.config(s))...)
		}
		pause := func(want time.Duration) {
			t.Helper()
			begin, before := time.Now(), o.count()
			for i := 0; o.count() == before; i++ {
				time.Sleep(5 * ms)
				get(t.Context(), caches[i%len(caches)], "k")
			}
			if got := time.Since(begin); got < want*8/10 || got > want+5*ms {
				t.Errorf("backoff = %v, want up to a fifth below %v", got, want)
			}
		}
		get(t.Context(), caches[0], "k")
		for _, want := range []int{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
			pause(time.Duration(want) * ms)
		}
		must(t, caches[0].Invalidate(t.Context(), "k"))
		pause(0)
		pause(100 * ms)
	})
}

func TestAbsenceIsCachedAndIsTheLoadersOwnError(t *testing.T) {
	for _, returned := range []error{fmt.Errorf("query: %w", sql.ErrNoRows), herdless.ErrNotFound} {
		withStore(t, func(t *testing.T, s store.Store) {
			o := newOrigin(0)
			o.set(0, returned)
			cfg := o.config(s)
			cfg.NotFound = sql.ErrNoRows
			a, b := open(t, cfg), open(t, cfg)
			for _, c := range []*cache{a, a, b} {
				equal(t, "error", get(t.Context(), c, "k").err, sql.ErrNoRows)
			}
			time.Sleep(30*time.Second - ms)
			get(t.Context(), b, "k")
			equal(t, "loads", o.count(), 1)
			o.set(0, nil)
			time.Sleep(ms)
			get(t.Context(), b, "k").is(t, "k#2", 0)
			equal(t, "load errors", a.Stats().LoadErrors, 0)
		})
	}
}

func TestAbsenceThatIsNotKeptIsStillShared(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(10*ms, herdless.ErrNotFound)
		cfg := o.config(s)
		cfg.NotFoundTTL = herdless.Off
		caches := fleet(t, 5, cfg)
		for round := 1; round <= 2; round++ {
			for _, r := range herd(t.Context(), 5, "k", caches...) {
				is(t, r.err, herdless.ErrNotFound)
			}
			equal(t, "loads", o.count(), round)
		}
	})
}

func TestFallbackWithinALoaderIsNoAbsence(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(0, errors.Join(herdless.ErrNotFound, herdless.ErrStoreUnavailable))
		is(t, get(t.Context(), open(t, o.config(s)), "k").err, herdless.ErrLoadFailed)
	})
}

func TestGetOrLoadJoinerTakesTheFlightsLoaderAndOptions(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		c := open(t, o.config(s))
		go func() {
			_, _ = c.GetOrLoad(t.Context(), "k", func(context.Context) (string, error) {
				time.Sleep(ms)
				return "first", nil
			}, herdless.WithTTL(time.Second))
		}()
		synctest.Wait()
		get(t.Context(), c, "k").is(t, "first", ms)
		time.Sleep(time.Second)
		get(t.Context(), c, "k").is(t, "k#1", 0)
	})
}

func TestCacheWithoutLoaderServesWhatItHas(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		c := open(t, config{Name: "test", TTL: time.Minute, Store: s})
		if err := get(t.Context(), c, "k").err; !strings.Contains(fmt.Sprint(err), "Config.Load") {
			t.Errorf("error = %v, want one that names Config.Load", err)
		}
		must(t, c.Set(t.Context(), "k", "v"))
		get(t.Context(), c, "k").is(t, "v", 0)
	})
}

func TestUnprotectedWaitsForNobodyAndKeepsOnlyTheHoldersResult(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(100 * ms)
		cfg := o.config(s)
		cfg.Unprotected = true
		a := open(t, cfg)
		b := a
		if s != nil {
			b = open(t, cfg)
		}
		first := start(t.Context(), a, "k")
		time.Sleep(10 * ms)
		for _, r := range herd(t.Context(), 5, "k", a, b) {
			equal(t, "wait", r.took, 100*ms)
		}
		(<-first).is(t, "k#1", 100*ms)
		equal(t, "loads", o.count(), 11)
		get(t.Context(), a, "k").is(t, "k#1", 0)
		get(t.Context(), b, "k").is(t, "k#1", 0)
	})
}

func TestPeekNeverLoads(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		cfg := o.config(s)
		cfg.StaleWhileRevalidate, cfg.StaleIfError = time.Minute, time.Hour
		a, b := open(t, cfg), open(t, cfg)
		peek := func(c *cache, want string) {
			t.Helper()
			begin := time.Now()
			e, ok, err := c.Peek(t.Context(), "k")
			equal(t, "peek", fmt.Sprint(e.Value, " ", e.Stale, ok, err, time.Since(begin)), want)
		}
		loading := start(t.Context(), a, "k")
		peek(a, " false false <nil> 0s")
		<-loading
		peek(b, "k#1 false true <nil> 0s")
		for _, d := range []time.Duration{time.Minute, time.Minute} {
			time.Sleep(d)
			peek(b, "k#1 true true <nil> 0s")
		}
		time.Sleep(time.Hour)
		peek(b, " false false <nil> 0s")
		equal(t, "loads", o.count(), 1)
	})
}

func TestCloseLetsLoadsFinish(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		c := open(t, o.config(s))
		must(t, c.Set(t.Context(), "hot", "v"))
		get(t.Context(), c, "hot")
		running := start(t.Context(), c, "k")
		must(t, c.Close(t.Context()))
		(<-running).is(t, "k#1", time.Second)

		_, _, peekErr := c.Peek(t.Context(), "k")
		_, manyErr := c.GetMany(t.Context(), []string{"hot", "k"})
		for _, err := range []error{
			get(t.Context(), c, "hot").err, peekErr, manyErr, c.Set(t.Context(), "k", "v"), c.Invalidate(t.Context(), "k"),
			c.Expire(t.Context(), "k"), c.InvalidateTags(t.Context(), "t"), c.Clear(t.Context()),
		} {
			is(t, err, herdless.ErrClosed)
		}
		must(t, c.Close(t.Context()))
		equal(t, "hot keys", len(c.HotKeys(5)), 2)
	})
}

func TestCloseCancelsLoadsWhenItsContextEnds(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(10 * time.Second)
		a, b := open(t, o.config(s)), open(t, o.config(s))
		holder, waiter := start(t.Context(), a, "k"), start(t.Context(), b, "k")
		o.set(0, nil)
		is(t, a.Close(within(t, 100*ms)), context.DeadlineExceeded)
		is(t, (<-holder).err, herdless.ErrClosed)
		(<-waiter).is(t, "k#2", 100*ms) // no failure was recorded
	})
}

func TestStatsShowRunningFlights(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(time.Second)
		a, b := open(t, o.config(s)), open(t, o.config(s))
		start(t.Context(), a, "k")
		for range 3 {
			start(t.Context(), b, "k")
		}
		time.Sleep(300 * ms)
		start(t.Context(), b, "other")
		stats := b.Stats()
		equal(t, "flights, waiters, oldest", fmt.Sprint(stats.ActiveFlights, stats.Waiters, stats.OldestFlight), "2 4 300ms")
		want := herdless.Flight{Key: "k", Cause: herdless.CauseMiss, Phase: "waiting", Waiters: 3, Age: 300 * ms}
		for _, l := range leases(t, s) {
			if l.Key == "k:k" {
				want.Holder = l.Lease.Holder
			}
		}
		equal(t, "oldest flight", b.Flights(1)[0], want)

		time.Sleep(2 * time.Second)
		stats = b.Stats()
		equal(t, "flights, store hits, prevented, waits", fmt.Sprint(stats.ActiveFlights, stats.StoreHits, stats.Prevented, stats.WaitTime.Count), "0 3 3 4")
	})
}

func TestHooksTraceALoadAndItsWaiters(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		type span struct{}
		events := make(chan string, 10)
		cfg := newOrigin(ms).config(s)
		cfg.Hooks.Load = func(ctx context.Context, info herdless.LoadInfo) (context.Context, func(herdless.Outcome, error)) {
			events <- fmt.Sprint(info)
			return context.WithValue(ctx, span{}, "span"), func(o herdless.Outcome, _ error) { events <- string(o) }
		}
		cfg.Hooks.Wait = func(_ context.Context, info herdless.WaitInfo) {
			events <- fmt.Sprint(info.Key, " ", info.Duration, " ", info.Load.Value(span{}))
		}
		c := open(t, cfg)
		start(within(t, ms/2), c, "k")
		herd(t.Context(), 2, "k", c)
		get(t.Context(), c, "k")
		equal(t, "events", len(events), 5)
		for _, want := range []string{"{test [k] miss}", "k 500µs span", "loaded", "k 1ms span", "k 1ms span"} {
			equal(t, "event", <-events, want)
		}
	})
}

func TestSecondCloseWaitsForTheFirst(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		c := open(t, newOrigin(time.Second).config(s))
		start(t.Context(), c, "k")
		go func() { _ = c.Close(t.Context()) }()
		synctest.Wait()
		must(t, c.Close(t.Context()))
		equal(t, "leases", len(leases(t, s)), 0)
	})
}
