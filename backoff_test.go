package herdless_test

import (
	"context"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

// untilNextLoad reads "k" until that causes a load, and returns how long it took.
func untilNextLoad(t *testing.T, c *cache, o *origin) time.Duration {
	begin := time.Now()
	for before := o.count(); o.count() == before; {
		time.Sleep(5 * ms)
		get(t.Context(), c, "k")
	}
	return time.Since(begin)
}

// backedOff returns a cache whose "k" has failed until its backoff is at the cap.
func backedOff(t *testing.T, o *origin, cfg config) *cache {
	c := open(t, cfg)
	o.set(0, errOrigin)
	for range 7 {
		untilNextLoad(t, c, o)
	}
	return c
}

func TestSuccessResetsTheBackoffEvenAfterItExpires(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.TTL = 5 * time.Second
		c := backedOff(t, o, cfg)
		o.set(0, nil)
		untilNextLoad(t, c, o)
		o.set(0, errOrigin)
		untilNextLoad(t, c, o)
		equal(t, "backoff is the first again", untilNextLoad(t, c, o) <= 105*ms, true)
	})
}

func TestSuccessElsewhereEndsTheBackoff(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		c := backedOff(t, o, o.config(s))
		_, err := open(t, o.config(s)).GetOrLoad(t.Context(), "k", func(context.Context) (string, error) { return "v", nil }, herdless.Unprotected())
		must(t, err)
		get(t.Context(), c, "k").is(t, "v", 0)
	})
}

func TestSuccessElsewhereEndsTheBackoffThoughItsNoticeIsLost(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, w := newOrigin(0), &wire{Store: s}
		c := backedOff(t, o, o.config(w))
		w.muted.Store(true)
		_, err := open(t, o.config(s)).GetOrLoad(t.Context(), "k", func(context.Context) (string, error) { return "v", nil }, herdless.Unprotected())
		must(t, err)
		time.Sleep(500 * ms)
		get(t.Context(), c, "k").is(t, "v", 0)
	})
}

func TestTagEndsTheBackoff(t *testing.T) {
	withAndWithoutStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(0, errOrigin)
		c := open(t, o.config(s))
		_, err := c.GetOrLoad(t.Context(), "k", nil, herdless.WithTags("t"))
		is(t, err, errOrigin)
		o.set(0, nil)
		must(t, c.InvalidateTags(t.Context(), "t"))
		get(t.Context(), c, "k").is(t, "k#2", 0)
	})
}

func TestCallerAfterATagsInvalidationDoesNotGetTheFailureThatWasBeingRead(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.KeyTags = func(string) []string { return []string{"t"} }
		o.set(0, errOrigin)
		get(t.Context(), open(t, cfg), "k")
		o.set(0, nil)

		slow := &slowReplies{Store: s}
		slow.delay.Store(int64(10 * ms))
		cfg.Store = slow
		c := open(t, cfg)
		early := start(t.Context(), c, "k")
		time.Sleep(15 * ms) // it has the note, and the tag's mark is on its way
		must(t, c.InvalidateTags(t.Context(), "t"))
		equal(t, "value", get(t.Context(), c, "k").Value, "k#2")
		is(t, (<-early).err, herdless.ErrLoadFailed)
	})
}

func TestCallerAfterTheBackoffDoesNotGetTheOldFailure(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o, w := newOrigin(0), &wire{Store: s}
		o.set(10*ms, errOrigin)
		a, b := open(t, o.config(s)), open(t, o.config(w))
		w.muted.Store(true)
		start(t.Context(), a, "k")
		early := start(t.Context(), b, "k")
		time.Sleep(300 * ms)
		o.set(0, nil)
		equal(t, "value", get(t.Context(), b, "k").Value, "k#2")
		is(t, (<-early).err, herdless.ErrLoadFailed)
	})
}

func TestLoadsWithoutALeaseBackOffToo(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		cfg := o.config(s)
		cfg.Codec, cfg.LocalTTL = picky{noEncode: true}, herdless.Off
		get(t.Context(), open(t, cfg), "k")
		equal(t, "backoff is at the cap", untilNextLoad(t, backedOff(t, o, cfg), o) >= 4*time.Second, true)
	})
}

func TestOnlyTheCachesOwnOverloadIsNoFailure(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(time.Second, herdless.ErrOverloaded) // from some other cache
		herd(t.Context(), 2, "foreign", fleet(t, 10, o.config(s))...)
		equal(t, "loads", o.count(), 1)

		// Of the loader's two reads, one takes the only slot and the other times out.
		o.set(5*time.Second, nil)
		cfg := o.config(s)
		cfg.MaxLoads, cfg.MaxWait = 1, time.Second
		c := open(t, cfg)
		_, err := c.GetOrLoad(t.Context(), "k", func(ctx context.Context) (string, error) {
			values, err := c.GetMany(ctx, []string{"one", "two"})
			return values["one"], err
		})
		is(t, err, herdless.ErrOverloaded)
		o.set(0, nil)
		get(t.Context(), open(t, cfg), "k").is(t, "k#1", 0)
	})
}

// sluggish is a store whose reads set out late, and whose acquires come back late.
type sluggish struct{ *wire }

func (s sluggish) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	time.Sleep(200 * ms)
	return s.wire.Read(ctx, q)
}

func (s sluggish) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	if b.Steps[0].Op == store.Acquire {
		defer time.Sleep(200 * ms)
	}
	return s.wire.Apply(ctx, b)
}

func TestSlowStoreDoesNotUseUpTheBackoff(t *testing.T) {
	withStore(t, func(t *testing.T, s store.Store) {
		o := newOrigin(0)
		o.set(time.Second, errOrigin)
		caches := fleet(t, 2, o.config(sluggish{&wire{Store: s}}))
		start(t.Context(), caches[0], "k") // fails at 1.4s
		time.Sleep(ms)
		start(t.Context(), caches[1], "k")
		time.Sleep(1390 * ms)
		is(t, get(t.Context(), caches[1], "k").err, herdless.ErrLoadFailed)
		equal(t, "loads", o.count(), 1)
	})
}
