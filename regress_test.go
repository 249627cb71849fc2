package herdless_test

// Faults that the simulation in internal/sim has found, each cut down to its cause.

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

const rgTick = time.Millisecond

var errRgOrigin = errors.New("the origin failed")

// rgFleet is a store that loses every notice, and an origin whose nth load
// returns n.
type rgFleet struct {
	store.Store
	t *testing.T

	readReply, applyReply, loadTime atomic.Int64 // how long each takes
	reads, loads                    atomic.Int64
	failing, refusing               atomic.Bool
}

func rgTest(t *testing.T, test func(*testing.T, *rgFleet)) {
	synctest.Test(t, func(t *testing.T) { test(t, &rgFleet{Store: memstore.New(), t: t}) })
}

func (f *rgFleet) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	if f.reads.Add(1) > 1000 { // let the clock move, and the test end
		time.Sleep(rgTick)
	}
	if f.refusing.Load() {
		return nil, errors.New("refused")
	}
	defer time.Sleep(time.Duration(f.readReply.Load()))
	return f.Store.Read(ctx, q)
}

func (f *rgFleet) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	if b.Steps[0].Op == store.Commit {
		defer time.Sleep(time.Duration(f.applyReply.Load()))
	}
	return f.Store.Apply(ctx, b)
}

func (f *rgFleet) load(context.Context, string) (int, error) {
	n := f.loads.Add(1)
	if time.Sleep(time.Duration(f.loadTime.Load())); f.failing.Load() {
		return 0, errRgOrigin
	}
	return int(n), nil
}

type rgConfig = herdless.Config[string, int]

func (f *rgFleet) start(cfg rgConfig) *herdless.Cache[string, int] {
	cfg.Name, cfg.Load, cfg.Jitter, cfg.Beta = "rg", f.load, herdless.Off, herdless.Off
	if cfg.Logger = slog.New(slog.DiscardHandler); cfg.Store == nil {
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
func (f *rgFleet) begin(c *herdless.Cache[string, int], d time.Duration) {
	go func() { _, _ = c.Get(context.Background(), "k") }()
	time.Sleep(d)
}

func (f *rgFleet) want(c *herdless.Cache[string, int], want int) {
	f.t.Helper()
	if got, err := c.Get(f.t.Context(), "k"); got != want || err != nil {
		f.t.Errorf("Get = %d, %v; want %d", got, err, want)
	}
}

func (f *rgFleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func TestLateCallerDoesNotTakeAReplyOlderThanLocalTTL(t *testing.T) {
	for _, reply := range []string{"read", "commit"} {
		t.Run(reply, func(t *testing.T) {
			rgTest(t, func(t *testing.T, f *rgFleet) {
				cfg := rgConfig{TTL: time.Hour, LocalTTL: herdless.Off}
				a, b := f.start(cfg), f.start(cfg)
				if reply == "read" {
					f.want(a, 1)
					f.readReply.Store(int64(100 * rgTick))
				} else {
					f.applyReply.Store(int64(100 * rgTick))
				}
				f.begin(b, 10*rgTick)
				f.must(a.Invalidate(t.Context(), "k"))
				time.Sleep(10 * rgTick)
				f.want(b, 2)
			})
		})
	}
}

func TestLateCallerDoesNotTakeAValueThatExpiredOnTheWay(t *testing.T) {
	rgTest(t, func(_ *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: 50 * rgTick}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		f.readReply.Store(int64(100 * rgTick))
		f.begin(b, 60*rgTick)
		f.want(b, 2)
	})
}

func TestLateCallerDoesNotTakeAStandbyOlderThanLocalTTL(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: rgTick, LocalTTL: 50 * rgTick}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		time.Sleep(2 * time.Second)
		f.loadTime.Store(int64(500 * rgTick))
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(100 * rgTick)
		f.want(b, 3) // the second load is void too
	})
}

func TestLateCallerStillGetsAValidStandby(t *testing.T) {
	for _, failing := range []bool{false, true} {
		t.Run("failing="+strconv.FormatBool(failing), func(t *testing.T) {
			rgTest(t, func(_ *testing.T, f *rgFleet) {
				c := f.start(rgConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: 50 * rgTick, LocalTTL: herdless.Off})
				f.want(c, 1)
				time.Sleep(2 * time.Second)
				if f.failing.Store(failing); failing {
					f.want(c, 1)
				}
				f.loadTime.Store(int64(time.Second))
				f.readReply.Store(int64(10 * rgTick))
				f.begin(c, 5*rgTick)
				f.want(c, 1)
			})
		})
	}
}

// rgGaps lets a test say when notices stop and start.
type rgGaps struct {
	*rgFleet
	receive func(store.Notice)
}

func (g *rgGaps) Subscribe(_ string, receive func(store.Notice)) func() {
	g.receive = receive
	receive(store.Notice{Event: store.Listening})
	return func() {}
}

func TestCallerAfterAGapDoesNotTakeALoadFromBeforeIt(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		gaps := &rgGaps{rgFleet: f}
		a, b := f.start(rgConfig{TTL: time.Hour}), f.start(rgConfig{TTL: time.Hour, Store: gaps})
		f.loadTime.Store(int64(100 * rgTick))
		f.begin(b, 10*rgTick)
		gaps.receive(store.Notice{Event: store.Deaf})
		f.must(a.Invalidate(t.Context(), "k"))
		gaps.receive(store.Notice{Event: store.Listening})
		f.want(b, 2)
	})
}

func TestVoidFlightDropsAStandbyThatTheStoreHasLost(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: time.Second, StaleIfError: time.Hour}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(2 * time.Second)

		f.readReply.Store(int64(10 * rgTick))
		f.loadTime.Store(int64(time.Second))
		time.AfterFunc(5*rgTick, func() { _ = b.Expire(t.Context(), "k") })
		ctx, cancel := context.WithTimeout(t.Context(), 100*rgTick)
		defer cancel()
		if got, err := b.Get(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Get = %d, %v; want the deadline's error", got, err)
		}
	})
}

func TestPeekDoesNotFallBackOnACopyThatTheStoreHasLost(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: time.Hour, StaleIfError: time.Hour}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(2 * time.Second)

		f.readReply.Store(int64(10 * rgTick))
		time.AfterFunc(5*rgTick, func() { _ = b.Expire(t.Context(), "k") })
		if got, found, err := b.Peek(t.Context(), "k"); found || err != nil {
			t.Errorf("Peek = %v, %v, %v; want nothing", got, found, err)
		}
	})
}

func TestOneFailedCallDoesNotVouchForLaterCallers(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: rgTick}
		a, b := f.start(cfg), f.start(cfg)
		f.want(b, 1)
		f.must(a.Invalidate(t.Context(), "k"))
		time.Sleep(2 * time.Second)

		f.loadTime.Store(int64(100 * rgTick))
		f.refusing.Store(true)
		f.want(b, 1)
		time.Sleep(10 * rgTick)
		f.refusing.Store(false)
		f.want(b, 2)
	})
}

func TestSlowReplyDoesNotUndoALaterCheck(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		c := f.start(rgConfig{TTL: time.Second, StaleIfError: time.Hour, StaleWait: 100 * rgTick, LocalTTL: herdless.Off})
		f.want(c, 1)
		time.Sleep(2 * time.Second)
		f.loadTime.Store(int64(time.Second))
		f.readReply.Store(int64(50 * rgTick))
		f.begin(c, 10*rgTick)
		f.readReply.Store(0)
		_, _, err := c.Peek(t.Context(), "k") // gives the flight a standby
		f.must(err)
		time.Sleep(10 * rgTick)
		f.want(c, 1)
	})
}

type rgUnencodable struct{ herdless.Codec[int] }

func (rgUnencodable) Marshal(int) ([]byte, error) { return nil, errors.New("unencodable") }

func TestExpireVoidsALoadThatCannotBeShared(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: time.Hour, StaleWhileRevalidate: time.Hour, Codec: rgUnencodable{}}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		f.loadTime.Store(int64(100 * rgTick))
		f.begin(b, 50*rgTick)
		f.must(a.Expire(t.Context(), "k"))
		time.Sleep(2 * time.Second)
		f.want(b, 3)
	})
}

func TestTagReachesAValueThatCannotBeShared(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		ownTag := func(_ string, n int) []string { return []string{strconv.Itoa(n)} }
		cfg := rgConfig{TTL: time.Hour, Tags: ownTag, Codec: rgUnencodable{}}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		f.want(b, 2)
		f.must(a.InvalidateTags(t.Context(), "2"))
		time.Sleep(2 * time.Second)
		f.want(b, 3)
	})
}

func TestBackoffServesAStaleValueThatOnlyTheStoreHas(t *testing.T) {
	rgTest(t, func(_ *testing.T, f *rgFleet) {
		tooHeavy := func(string, int) int64 { return 2 }
		c := f.start(rgConfig{TTL: time.Second, StaleIfError: time.Hour, MaxWeight: 1, Weigh: tooHeavy})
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

func TestFallbackLoadIsNoErrorOnceItsStaleValueIsSpent(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		cfg := rgConfig{TTL: 100 * rgTick, StaleIfError: 500 * rgTick, StaleWait: herdless.Off, MaxWait: 200 * rgTick}
		a, b := f.start(cfg), f.start(cfg)
		f.want(a, 1)
		time.Sleep(200 * rgTick)
		f.loadTime.Store(int64(time.Second))
		f.begin(a, rgTick)
		// By the time that the first key has loaded, the second has no stale value.
		if got, err := b.GetMany(t.Context(), []string{"other", "k"}); len(got) != 2 || err != nil {
			t.Errorf("GetMany = %v, %v; want both keys", got, err)
		}
	})
}

func TestRefreshAheadDoesNotSpinDuringABackoff(t *testing.T) {
	rgTest(t, func(t *testing.T, f *rgFleet) {
		ahead := &herdless.RefreshAhead[string]{Before: 500 * rgTick, Always: []string{"k"}}
		f.start(rgConfig{TTL: time.Second, LocalTTL: herdless.Off, RefreshAhead: ahead})
		synctest.Wait()
		f.failing.Store(true)
		time.Sleep(time.Second)
		if n := f.reads.Load(); n > 20 {
			t.Errorf("%d reads of the store in a second", n)
		}
	})
}
