package herdless_test

// A store that loses its data causes no burst, and loses no invalidation.

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

// flushable is a wire to a store that reports its losses.
type flushable struct {
	*wire
	memory *memstore.Store
}

func wireTo(s *memstore.Store) flushable { return flushable{&wire{Store: s}, s} }

func (f flushable) Losses(ctx context.Context, q store.Query) ([]store.Loss, error) {
	return f.memory.Losses(ctx, q)
}

func withFlushableStore(t *testing.T, test func(*testing.T, *memstore.Store)) {
	bubble.Test(t, func(t *testing.T) { test(t, memstore.New()) })
}

func lasting(cfg config) config {
	cfg.TTL, cfg.StaleWhileRevalidate, cfg.StaleIfError = time.Hour, time.Hour, time.Hour
	return cfg
}

func TestCopiesOutliveAFlushAndAreReloadedEvenlyOnceForTheFleet(t *testing.T) {
	for _, withTags := range []bool{false, true} {
		withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
			o, keys := newOrigin(10*ms), numbered("k", 240)
			cfg := lasting(o.config(s))
			if withTags {
				cfg = tagged(cfg)
			}
			caches := fleet(t, 3, cfg)
			readAll := func() time.Duration {
				began := time.Now()
				for _, c := range caches {
					_, err := c.GetMany(t.Context(), keys)
					must(t, err)
				}
				return time.Since(began)
			}
			readAll()
			time.Sleep(time.Second)
			s.Flush()
			for quarter := range 4 {
				before := o.count()
				for range 15 {
					equal(t, "time taken to read", readAll(), 0)
					time.Sleep(time.Second - ms)
				}
				if n := o.count() - before; n < 40 || n > 80 {
					t.Errorf("%d loads in quarter %d of LocalTTL, want about 60", n, quarter+1)
				}
			}
			time.Sleep(time.Second)
			readAll()
			for _, key := range keys {
				get(t.Context(), caches[2], key).is(t, key+"#2", 0)
			}
		})
	}
}

func TestTheLogTellsOfAFlushOnce(t *testing.T) {
	withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
		var log strings.Builder
		cfg := lasting(newOrigin(0).config(s))
		cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		c := open(t, cfg)
		readAll := func() {
			time.Sleep(time.Second)
			_, err := c.GetMany(t.Context(), numbered("k", 10))
			must(t, err)
			synctest.Wait()
		}
		readAll()
		equal(t, "the log of a healthy store", log.String(), "")
		s.Flush()
		readAll()
		for _, text := range []string{"the store has lost its data", "notices are arriving again"} {
			equal(t, "lines that say "+text, strings.Count(log.String(), text), 1)
		}
	})
}

func TestRescuedCopyCountsAsExpiredAfterLocalTTL(t *testing.T) {
	withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
		o := newOrigin(0)
		c := open(t, lasting(o.config(s)))
		get(t.Context(), c, "failing")
		get(t.Context(), c, "working")
		s.Flush()
		time.Sleep(time.Minute)
		o.set(100*ms, nil)
		get(t.Context(), c, "working").is(t, "working#2", 100*ms)
		o.set(0, errOrigin)
		for range 59 {
			if r := get(t.Context(), c, "failing"); r.Value != "failing#1" || !r.Stale {
				t.Fatalf("got %+v", r)
			}
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Minute)
		is(t, get(t.Context(), c, "failing").err, errOrigin)
	})
}

func TestRescuedCopyIsNotWrittenBack(t *testing.T) {
	withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
		cfg := lasting(newOrigin(0).config(s))
		c := open(t, cfg)
		get(t.Context(), c, "k")
		s.Flush()
		get(t.Context(), c, "k").is(t, "k#1", 0)
		get(t.Context(), open(t, cfg), "k").is(t, "k#2", 0)
	})
}

func TestInvalidationAfterAFlushIsHonouredThoughItsNoticeIsLost(t *testing.T) {
	for name, wait := range map[string]time.Duration{"at the first check": 0, "at a later one": time.Minute, "after the trace is gone": 10 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			forEachChange(t, func(t *testing.T, change func(context.Context, *cache) error) {
				withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
					o, w := newOrigin(0), wireTo(s)
					reader, writer := open(t, tagged(lasting(o.config(w)))), open(t, tagged(lasting(o.config(s))))
					get(t.Context(), reader, "k")
					time.Sleep(5 * time.Second)
					s.Flush()
					if wait > 0 {
						get(t.Context(), reader, "k").is(t, "k#1", 0)
					}
					w.muted.Store(true)
					must(t, change(t.Context(), writer))
					time.Sleep(wait)
					o.set(0, errOrigin) // so that any stale value would be served
					equal(t, "the old value is served", get(t.Context(), reader, "k").Value == "k#1", false)
				})
			})
		})
	}
}

func TestExpireAfterAFlushLeavesATraceThoughItsMarkFails(t *testing.T) {
	withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
		o, deaf, flaky := newOrigin(0), wireTo(s), wireTo(s)
		flaky.apply = func(ctx context.Context, b store.Batch) ([]store.Result, error) {
			if b.Steps[0].Op == store.Pin {
				return nil, errors.New("connection reset")
			}
			return s.Apply(ctx, b)
		}
		reader, writer := open(t, lasting(o.config(deaf))), open(t, lasting(o.config(flaky)))
		get(t.Context(), reader, "k")
		time.Sleep(5 * time.Second)
		s.Flush()
		deaf.muted.Store(true)
		must(t, writer.Expire(t.Context(), "k"))
		get(t.Context(), reader, "k").is(t, "k#2", 0)
	})
}

func TestCopiesAreDroppedWithoutProofOfALoss(t *testing.T) {
	for name, prepare := range map[string]func(*config, *memstore.Store) (lose func()){
		"an eviction": func(_ *config, s *memstore.Store) func() {
			return func() {
				_, _ = s.Apply(context.Background(), store.Batch{Cache: "test", Steps: []store.Step{{Op: store.Delete, Key: "k:k"}}})
			}
		},
		"a store that cannot tell": func(c *config, s *memstore.Store) func() { c.Store = &wire{Store: s}; return s.Flush },
		"Strict":                   func(c *config, s *memstore.Store) func() { c.Strict = true; return s.Flush },
		"no notices": func(c *config, s *memstore.Store) func() {
			w := wireTo(s)
			w.muted.Store(true)
			c.Store = w
			return s.Flush
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFlushableStore(t, func(t *testing.T, s *memstore.Store) {
				o, w := newOrigin(0), wireTo(s)
				cfg := lasting(o.config(w))
				lose := prepare(&cfg, s)
				c := open(t, cfg)
				get(t.Context(), c, "k")
				w.muted.Store(true)
				lose()
				time.Sleep(time.Minute)
				o.set(0, errOrigin)
				is(t, get(t.Context(), c, "k").err, herdless.ErrLoadFailed)
			})
		})
	}
}

// restartable is a clockedStore that reports a loss. It says that it sends notices, but all are lost.
type restartable struct {
	*clockedStore
	loss store.Loss // guarded by records
}

func (s *restartable) restart() {
	s.records.Lock()
	defer s.records.Unlock()
	clear(s.records.byKey)
	s.loss = store.Loss{After: time.Now(), Noticed: time.Now()}
}

func (s *restartable) Losses(_ context.Context, q store.Query) ([]store.Loss, error) {
	s.records.Lock()
	defer s.records.Unlock()
	return slices.Repeat([]store.Loss{s.loss}, len(q.Keys)), nil
}

func (*restartable) Subscribe(_ string, receive func(store.Notice)) (stop func()) {
	receive(store.Notice{Event: store.Listening})
	return func() {}
}

func TestStepForwardOfTheStoresClockHidesNoInvalidationFromARescue(t *testing.T) {
	for _, by := range []time.Duration{2 * time.Minute, 10 * time.Minute} {
		forEachChange(t, func(t *testing.T, change func(context.Context, *cache) error) {
			withClocks(t, func(t *testing.T, f *clockedFleet) {
				s := &restartable{clockedStore: f.view()}
				cfg := tagged(lasting(f.config(s)))
				cfg.LocalTTL = 10 * time.Second
				reader, writer := open(t, cfg), open(t, cfg)
				get(t.Context(), reader, "k")
				time.Sleep(9 * time.Second)
				s.restart()
				must(t, change(t.Context(), writer))
				f.server.step(by)
				time.Sleep(2 * time.Second)
				f.set(0, errOrigin) // so that any stale value would be served
				equal(t, "the old value is served", get(t.Context(), reader, "k").Value == "k#1", false)
			})
		})
	}
}

func TestCopyIsRescuedByAServerThatComesBackWithItsClockAhead(t *testing.T) {
	withClocks(t, func(t *testing.T, f *clockedFleet) {
		s := &restartable{clockedStore: f.view()}
		cfg := lasting(f.config(s))
		cfg.LocalTTL = 10 * time.Second
		c := open(t, cfg)
		get(t.Context(), c, "k")
		time.Sleep(11 * time.Second)
		s.restart()
		f.server.step(time.Minute)
		get(t.Context(), c, "k").is(t, "k#1", 0)
	})
}
