package herdless_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

// pauseAfter fails one load with err, and returns how long the key then backs off:
// to the next 10ms, or to the next second if it is long.
func pauseAfter(t *testing.T, s store.Store, err error) time.Duration {
	o, key := newOrigin(0), fmt.Sprint(time.Now())
	o.set(0, err)
	c, began := open(t, o.config(s)), time.Now()
	is(t, get(t.Context(), c, key).err, herdless.ErrLoadFailed)
	o.set(0, nil)
	for get(t.Context(), c, key).err != nil && time.Since(began) < time.Hour {
		time.Sleep(max(10*ms, min(time.Since(began).Truncate(10*time.Second), time.Second)))
	}
	return time.Since(began)
}

func TestRetryAfterSetsTheBackoff(t *testing.T) {
	const pause = 8 * time.Second
	asked := herdless.RetryAfter(errOrigin, pause)
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		for name, err := range map[string]error{
			"as it is":            asked,
			"wrapped":             fmt.Errorf("query: %w", asked),
			"joined with another": errors.Join(herdless.RetryAfter(errOrigin, time.Second), asked),
			"within LocalFailure": herdless.LocalFailure(asked),
			"around LocalFailure": herdless.RetryAfter(herdless.LocalFailure(errOrigin), pause),
			"within Permanent":    herdless.Permanent(asked),
			"around ErrNotFound":  herdless.RetryAfter(herdless.ErrNotFound, pause),
		} {
			equal(t, "the pause, "+name, pauseAfter(t, s, err), pause)
		}
		equal(t, "the longest pause", pauseAfter(t, s, herdless.RetryAfter(errOrigin, math.MaxInt64)), 5*time.Minute)
		for _, d := range []time.Duration{math.MinInt64, 0, ms} {
			if got := pauseAfter(t, s, herdless.RetryAfter(errOrigin, d)); got < 80*ms || got > 100*ms {
				t.Errorf("RetryAfter %v paused for %v, want the ordinary backoff", d, got)
			}
		}
	})
}

func TestRetryAfterLeavesTheErrorAsItIs(t *testing.T) {
	equal(t, "of nil", herdless.RetryAfter(nil, time.Second), nil)
	cause := &fs.PathError{Op: "open", Path: "k", Err: errOrigin}
	err := herdless.RetryAfter(cause, time.Second)
	found, _ := errors.AsType[*fs.PathError](err)
	equal(t, "by errors.As", found, cause)
	equal(t, "text", err.Error(), cause.Error())
}

func TestRetryAfterPausesOneKeyAcrossTheFleet(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.SharedErrors = []error{errOrigin}
		o.set(0, herdless.RetryAfter(errOrigin, 2*time.Minute))
		caches := fleet(t, 3, cfg)
		is(t, get(t.Context(), caches[0], "k").err, errOrigin)
		o.set(0, nil)
		get(t.Context(), caches[0], "other").is(t, "other#1", 0)

		time.Sleep(2*time.Minute - ms)
		for _, r := range herd(t.Context(), 5, "k", append(caches, open(t, cfg))...) {
			is(t, r.err, herdless.ErrLoadFailed, errOrigin)
		}
		time.Sleep(ms)
		for _, r := range herd(t.Context(), 5, "k", caches...) {
			r.is(t, "k#2", 0)
		}
	})
}

func TestStaleValuesAreServedDuringAnAskedPause(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.StaleWhileRevalidate, cfg.StaleIfError = 30*time.Second, time.Hour
		c := open(t, cfg)
		get(t.Context(), c, "k")
		o.set(0, herdless.RetryAfter(errOrigin, time.Minute))
		time.Sleep(cfg.TTL)
		for range 60 {
			get(t.Context(), c, "k").is(t, "k#1", 0)
			time.Sleep(time.Second)
		}
		equal(t, "loads", o.count(), 2)
		o.set(0, nil)
		get(t.Context(), c, "k").is(t, "k#3", 0)
	})
}

func TestInvalidationEndsAnAskedPause(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(0, herdless.RetryAfter(errOrigin, time.Minute))
		c := open(t, o.config(s))
		is(t, get(t.Context(), c, "k").err, errOrigin)
		o.set(0, nil)
		must(t, c.Invalidate(t.Context(), "k"))
		get(t.Context(), c, "k").is(t, "k#2", 0)
	})
}

func TestAskedPauseOfALocalFailureSparesTheOtherInstances(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(0, herdless.LocalFailure(herdless.RetryAfter(errOrigin, 5*time.Minute)))
		limited := open(t, o.config(s))
		is(t, get(t.Context(), limited, "k").err, errOrigin)
		o.set(0, nil)
		time.Sleep(4 * time.Minute)
		is(t, get(t.Context(), limited, "k").err, errOrigin)
		get(t.Context(), open(t, o.config(s)), "k").is(t, "k#2", 0)
	})
}

func TestAskedPauseIsNotPassedOnByANestedRead(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(0, herdless.RetryAfter(errOrigin, time.Minute))
		inner := open(t, o.config(s))
		page := func(ctx context.Context) (string, error) { return inner.Get(ctx, "part") }
		is(t, get(t.Context(), inner, "part").err, errOrigin)
		o.set(0, nil)

		time.Sleep(59 * time.Second)
		_, err := inner.GetOrLoad(t.Context(), "page", page)
		is(t, err, errOrigin)
		time.Sleep(time.Second)
		value, err := inner.GetOrLoad(t.Context(), "page", page)
		equal(t, "the page once its part's pause is over", fmt.Sprint(value, err), "part#2<nil>")
	})
}

func TestSuccessElsewhereEndsAPauseThatTheStoreNeverHeardOf(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, w := newOrigin(0), &wire{Store: s}
		cfg := o.config(w)
		cfg.Codec = picky{noEncode: true}
		paused := open(t, cfg)
		w.frozen.Store(true)
		o.set(0, herdless.RetryAfter(errOrigin, time.Minute))
		is(t, get(t.Context(), paused, "k").err, errOrigin)
		w.frozen.Store(false)
		o.set(0, nil)
		time.Sleep(5 * time.Second)

		cfg.Store = s
		must(t, get(t.Context(), open(t, cfg), "k").err)
		must(t, get(t.Context(), paused, "k").err)
	})
}
