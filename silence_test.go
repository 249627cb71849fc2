package herdless_test

// What must hold when notices are lost and replies are slow.

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

// silentFleet is a store that loses every notice, and an origin whose nth load
// returns n.
type silentFleet struct {
	store.Store
	t *testing.T

	readReply, applyReply, loadTime atomic.Int64 // how long each takes
	reads, loads                    atomic.Int64
	failing, refusing               atomic.Bool
}

func inSilence(t *testing.T, test func(*testing.T, *silentFleet)) {
	bubble.Test(t, func(t *testing.T) { test(t, &silentFleet{Store: memstore.New(), t: t}) })
}

func (f *silentFleet) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	if f.reads.Add(1) > 1000 { // let the clock move, and the test end
		time.Sleep(ms)
	}
	if f.refusing.Load() {
		return nil, errors.New("refused")
	}
	defer time.Sleep(time.Duration(f.readReply.Load()))
	return f.Store.Read(ctx, q)
}

func (f *silentFleet) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	if b.Steps[0].Op == store.Commit {
		defer time.Sleep(time.Duration(f.applyReply.Load()))
	}
	return f.Store.Apply(ctx, b)
}

func (f *silentFleet) load(context.Context, string) (int, error) {
	n := f.loads.Add(1)
	time.Sleep(time.Duration(f.loadTime.Load()))
	if f.failing.Load() {
		return 0, errOrigin
	}
	return int(n), nil
}

type intConfig = herdless.Config[string, int]

func (f *silentFleet) start(cfg intConfig) *herdless.Cache[string, int] {
	cfg.Name, cfg.Load, cfg.Jitter, cfg.Beta = "test", f.load, herdless.Off, herdless.Off
	cfg.Logger = slog.New(slog.DiscardHandler)
	if cfg.Store == nil {
		cfg.Store = f
	}
	c, err := herdless.New(cfg)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// begin starts a read of the key "k", and lets it run for a while.
func (f *silentFleet) begin(c *herdless.Cache[string, int], d time.Duration) {
	go func() { _, _ = c.Get(context.Background(), "k") }()
	time.Sleep(d)
}

func (f *silentFleet) want(c *herdless.Cache[string, int], want int) {
	f.t.Helper()
	if got, err := c.Get(f.t.Context(), "k"); got != want || err != nil {
		f.t.Errorf("Get = %d, %v; want %d", got, err, want)
	}
}

func (f *silentFleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func TestLateCallerDoesNotTakeAReplyOlderThanLocalTTL(t *testing.T) {
	for _, reply := range []string{"read", "commit"} {
		t.Run(reply, func(t *testing.T) {
			inSilence(t, func(t *testing.T, f *silentFleet) {
				cfg := intConfig{TTL: time.Hour, LocalTTL: herdless.Off}
				a, b := f.start(cfg), f.start(cfg)
				if reply == "read" {
					f.want(a, 1)
					f.readReply.Store(int64(100 * ms))
				} else {
					f.applyReply.Store(int64(100 * ms))
				}
				f.begin(b, 10*ms)
				f.must(a.Invalidate(t.Context(), "k"))
				time.Sleep(10 * ms)
				f.want(b, 2)
			})
		})
	}
}

func TestLateCallerDoesNotTakeAValueThatExpiredOnTheWay(t *testing.T) {
	inSilence(t, func(_ *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: 50 * ms}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		f.readReply.Store(int64(100 * ms))
		f.begin(b, 60*ms)
		f.want(b, 2)
	})
}

func TestLateCallerDoesNotTakeAFallbackEntryOlderThanLocalTTL(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: ms, LocalTTL: 50 * ms}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		time.Sleep(2 * time.Second)
		f.loadTime.Store(int64(500 * ms))
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(100 * ms)
		f.want(b, 3) // the second load is void too
	})
}

func TestLateCallerStillGetsAValidFallbackEntry(t *testing.T) {
	for _, failing := range []bool{false, true} {
		t.Run("failing="+strconv.FormatBool(failing), func(t *testing.T) {
			inSilence(t, func(_ *testing.T, f *silentFleet) {
				c := f.start(intConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: 50 * ms, LocalTTL: herdless.Off})
				f.want(c, 1)
				time.Sleep(2 * time.Second)
				f.failing.Store(failing)
				if failing {
					f.want(c, 1)
				}
				f.loadTime.Store(int64(time.Second))
				f.readReply.Store(int64(10 * ms))
				f.begin(c, 5*ms)
				f.want(c, 1)
			})
		})
	}
}

// gappy lets a test say when notices stop and start.
type gappy struct {
	*silentFleet
	receive func(store.Notice)
}

func (g *gappy) Subscribe(_ string, receive func(store.Notice)) func() {
	g.receive = receive
	receive(store.Notice{Event: store.Listening})
	return func() {}
}

func TestCallerAfterAGapDoesNotTakeALoadFromBeforeIt(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		gaps := &gappy{silentFleet: f}
		a, b := f.start(intConfig{TTL: time.Hour}), f.start(intConfig{TTL: time.Hour, Store: gaps})
		f.loadTime.Store(int64(100 * ms))
		f.begin(b, 10*ms)
		gaps.receive(store.Notice{Event: store.Deaf})
		f.must(a.Invalidate(t.Context(), "k"))
		gaps.receive(store.Notice{Event: store.Listening})
		f.want(b, 2)
	})
}

func TestVoidFlightDropsAFallbackEntryThatTheStoreHasLost(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Second, StaleIfError: time.Hour}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(2 * time.Second)

		f.readReply.Store(int64(10 * ms))
		f.loadTime.Store(int64(time.Second))
		time.AfterFunc(5*ms, func() { _ = b.Expire(t.Context(), "k") })
		ctx, cancel := context.WithTimeout(t.Context(), 100*ms)
		defer cancel()
		if got, err := b.Get(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Get = %d, %v; want the deadline's error", got, err)
		}
	})
}

func TestPeekDoesNotFallBackOnACopyThatTheStoreHasLost(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Hour, StaleIfError: time.Hour}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(2 * time.Second)

		f.readReply.Store(int64(10 * ms))
		time.AfterFunc(5*ms, func() { _ = b.Expire(t.Context(), "k") })
		if got, found, err := b.Peek(t.Context(), "k"); found || err != nil {
			t.Errorf("Peek = %v, %v, %v; want nothing", got, found, err)
		}
	})
}

func TestOneFailedCallConfirmsNothingForLaterCallers(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: ms}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(2 * time.Second)

		f.loadTime.Store(int64(100 * ms))
		f.refusing.Store(true)
		f.want(b, 1)
		time.Sleep(10 * ms)
		f.refusing.Store(false)
		f.want(b, 2)
	})
}

func TestSlowReplyDoesNotUndoALaterCheck(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		c := f.start(intConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: 100 * ms, LocalTTL: herdless.Off})
		f.want(c, 1)
		time.Sleep(2 * time.Second)
		f.loadTime.Store(int64(time.Second))
		f.readReply.Store(int64(50 * ms))
		f.begin(c, 10*ms)
		f.readReply.Store(0)
		_, _, err := c.Peek(t.Context(), "k") // gives the flight a fallback entry
		f.must(err)
		time.Sleep(10 * ms)
		f.want(c, 1)
	})
}

type unencodable struct{ herdless.Codec[int] }

func (unencodable) Marshal(int) ([]byte, error) { return nil, errors.New("unencodable") }

func TestExpireVoidsALoadThatCannotBeShared(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Hour, StaleWhileRevalidate: time.Hour, Codec: unencodable{}}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		f.loadTime.Store(int64(100 * ms))
		f.begin(b, 50*ms)
		f.must(a.Expire(t.Context(), "k"))
		time.Sleep(2 * time.Second)
		f.want(b, 3)
	})
}

func TestTagReachesAValueThatCannotBeShared(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		ownTag := func(_ string, n int) []string { return []string{strconv.Itoa(n)} }
		cfg := intConfig{TTL: time.Hour, Tags: ownTag, Codec: unencodable{}}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		f.want(b, 2)
		f.must(a.InvalidateTags(t.Context(), "2"))
		time.Sleep(2 * time.Second)
		f.want(b, 3)
	})
}

func TestBackoffServesAStaleValueThatOnlyTheStoreHas(t *testing.T) {
	inSilence(t, func(_ *testing.T, f *silentFleet) {
		tooHeavy := func(string, int) int64 { return 2 }
		c := f.start(intConfig{TTL: time.Second, StaleIfError: time.Hour, MaxWeight: 1, Weigh: tooHeavy})
		f.want(c, 1)
		time.Sleep(2 * time.Second)
		f.failing.Store(true)
		f.want(c, 1)
		f.want(c, 1)
		if n := f.loads.Load(); n != 2 {
			f.t.Errorf("%d loads, want 2", n)
		}
	})
}

func TestFallbackLoadIsNoErrorOnceItsStaleValueHasExpired(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: 100 * ms, StaleIfError: 500 * ms, StaleWait: herdless.Off, MaxWait: 200 * ms}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		time.Sleep(200 * ms)
		f.loadTime.Store(int64(time.Second))
		f.begin(a, ms)
		// By the time that the first key has loaded, the second has no stale value.
		if got, err := b.GetMany(t.Context(), []string{"other", "k"}); len(got) != 2 || err != nil {
			t.Errorf("GetMany = %v, %v; want both keys", got, err)
		}
	})
}

func TestRefreshAheadDoesNotSpinDuringABackoff(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		ahead := &herdless.RefreshAhead[string]{Before: 500 * ms, Always: []string{"k"}}
		f.start(intConfig{TTL: time.Second, LocalTTL: herdless.Off, RefreshAhead: ahead})
		synctest.Wait()
		f.failing.Store(true)
		time.Sleep(time.Second)
		if n := f.reads.Load(); n > 20 {
			t.Errorf("%d reads of the store in a second", n)
		}
	})
}

func TestLateCallerDoesNotTakeAnOfferWhoseTagMayBeInvalid(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Hour, LocalTTL: 50 * ms, Tags: func(string, int) []string { return []string{"t"} }}
		a, b := f.start(cfg), f.start(cfg)
		_, err := b.GetOrLoad(t.Context(), "k", func(ctx context.Context) (int, error) {
			herdless.Offer(ctx, -1)
			time.Sleep(time.Second)
			return -1, nil
		})
		f.must(err)
		f.must(a.InvalidateTags(t.Context(), "t"))
		time.Sleep(100 * ms)
		f.want(b, 1)
	})
}

func TestLateCallerTakesAnOfferOnlyWhileTheStoreConfirmsItsLoad(t *testing.T) {
	const renewal = 200 * ms
	for _, tc := range []struct {
		name       string
		opts       []herdless.Option
		invalidate func(context.Context, *herdless.Cache[string, int]) error
		want       int
		within     time.Duration
	}{
		{"undisturbed", nil, func(context.Context, *herdless.Cache[string, int]) error { return nil }, -1, renewal},
		{"key", nil, func(ctx context.Context, c *herdless.Cache[string, int]) error { return c.Invalidate(ctx, "k") }, 1, time.Second},
		{"tag of the call", []herdless.Option{herdless.WithTags("t")},
			func(ctx context.Context, c *herdless.Cache[string, int]) error { return c.InvalidateTags(ctx, "t") }, 1, time.Second},
	} {
		t.Run(tc.name, func(t *testing.T) {
			inSilence(t, func(t *testing.T, f *silentFleet) {
				cfg := intConfig{TTL: time.Hour, LocalTTL: 50 * ms, LeaseTTL: 3 * renewal}
				a, b := f.start(cfg), f.start(cfg)
				_, err := b.GetOrLoad(t.Context(), "k", func(ctx context.Context) (int, error) {
					herdless.Offer(ctx, -1)
					time.Sleep(time.Second)
					return -2, nil
				}, tc.opts...)
				f.must(err)
				f.must(tc.invalidate(t.Context(), a))
				time.Sleep(100 * ms)
				began := time.Now()
				f.want(b, tc.want)
				if waited := time.Since(began); waited > tc.within {
					t.Errorf("waited %v, want at most %v", waited, tc.within)
				}
			})
		})
	}
}

func TestLateCallerDoesNotShareADenialFromBeforeAnAnnouncement(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		noKeys := func(context.Context) iter.Seq2[string, error] { return func(func(string, error) bool) {} }
		cfg := intConfig{TTL: time.Hour, LocalTTL: herdless.Off, Filter: &herdless.Filter[string]{Keys: noKeys, Capacity: 10}}
		a, b := f.start(cfg), f.start(cfg)
		time.Sleep(ms) // the filters are built
		f.readReply.Store(int64(20 * ms))
		go func() { _, _ = b.Get(t.Context(), "k") }()
		time.Sleep(5 * ms)
		f.must(a.Invalidate(t.Context(), "k"))
		f.want(b, 1)
	})
}

func TestInvalidationResetsALocalFailureThoughAnotherFollowsIt(t *testing.T) {
	for _, method := range []string{"Invalidate", "Expire"} {
		t.Run(method, func(t *testing.T) {
			inSilence(t, func(t *testing.T, f *silentFleet) {
				cfg := intConfig{TTL: time.Hour, LocalTTL: herdless.Off}
				a, b := f.start(cfg), f.start(cfg)
				broken := func(context.Context) (int, error) { return 0, herdless.LocalFailure(errOrigin) }
				_, _ = a.GetOrLoad(t.Context(), "k", broken)
				time.Sleep(ms)
				if method == "Expire" {
					f.must(b.Expire(t.Context(), "k"))
				} else {
					f.must(b.Invalidate(t.Context(), "k"))
				}
				_, _ = b.GetOrLoad(t.Context(), "k", broken)
				f.want(a, 1)
			})
		})
	}
}

func TestLateCallerDoesNotShareAFailureFromBeforeAnInvalidation(t *testing.T) {
	inSilence(t, func(t *testing.T, f *silentFleet) {
		cfg := intConfig{TTL: time.Hour, LocalTTL: herdless.Off}
		a, b := f.start(cfg), f.start(cfg)
		_, _ = a.GetOrLoad(t.Context(), "k", func(context.Context) (int, error) { return 0, errOrigin })
		f.readReply.Store(int64(20 * ms))
		go func() { _, _ = b.Get(t.Context(), "k") }()
		time.Sleep(5 * ms)
		f.must(a.Invalidate(t.Context(), "k"))
		f.want(b, 1)
	})
}

// slowGrants is a store whose reply to an Acquire takes most of a lease's time.
type slowGrants struct{ store.Store }

func (s slowGrants) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	if b.Steps[0].Op == store.Acquire {
		defer time.Sleep(2500 * ms)
	}
	return s.Store.Apply(ctx, b)
}

func TestLeaseWhoseGrantWasSlowIsRenewedInTime(t *testing.T) {
	inSilence(t, func(_ *testing.T, f *silentFleet) {
		f.loadTime.Store(int64(5 * time.Second))
		cfg := intConfig{TTL: time.Hour, LeaseTTL: 3 * time.Second, StoreTimeout: time.Minute}
		rival := f.start(cfg)
		cfg.Store = slowGrants{f}
		f.begin(f.start(cfg), 3100*ms)
		f.want(rival, 1)
	})
}
