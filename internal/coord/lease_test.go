package coord_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/coord/patience"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

const ms = time.Millisecond

// fleet is caches on one store, with counts of their claims and loads.
type fleet struct {
	t             *testing.T
	shared        *memstore.Store
	claims, loads atomic.Int64
}

func inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	bubble.Test(t, func(t *testing.T) { test(t, &fleet{t: t, shared: memstore.New()}) })
}

// route is one instance's way to the store.
type route struct {
	*memstore.Store
	patience.Marker
	fleet *fleet
	trip  time.Duration
	delay map[store.Op]time.Duration // on top of trip
	hang  store.Op                   // the server is silent to such steps
	// before, if set, sees the first step of each call, and may hold it up or fail it. A read has no Op.
	before func(context.Context, store.Step) error
}

func (r *route) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	if r.before != nil {
		if err := r.before(ctx, store.Step{Key: q.Keys[0]}); err != nil {
			return nil, err
		}
	}
	time.Sleep(r.trip)
	return r.Store.Read(ctx, q)
}

func (r *route) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	op := b.Steps[0].Op
	if op == r.hang {
		return nil, silence(ctx)
	}
	if r.before != nil {
		if err := r.before(ctx, b.Steps[0]); err != nil {
			return nil, err
		}
	}
	if op == store.Acquire {
		r.fleet.claims.Add(int64(len(b.Steps)))
	}
	time.Sleep(r.trip + r.delay[op])
	return r.Store.Apply(ctx, b)
}

// silence is a call of a frozen server.
func silence(ctx context.Context) error {
	time.Sleep(patience.Of(ctx).Silence)
	return patience.ErrSilent
}

// stuck is a call that is never answered, though its server answers others.
func stuck(ctx context.Context) error { return patience.Wait(ctx, nil, lively{}) }

type lively struct{}

func (lively) Heard() time.Time { return time.Now() }
func (lively) Probe(time.Time)  {}

func (f *fleet) join(r route, loadTime time.Duration) *herdless.Cache[string, string] {
	r.Store, r.fleet = f.shared, f
	c, err := herdless.New(herdless.Config[string, string]{
		Name: "c", TTL: time.Hour, Store: &r, Logger: slog.New(slog.DiscardHandler),
		LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
			f.loads.Add(int64(len(keys)))
			time.Sleep(loadTime)
			values := map[string]string{}
			for _, key := range keys {
				values[key] = key
			}
			return values, nil
		},
	})
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() {
		_ = c.Close(context.Background())
		time.Sleep(time.Minute) // for calls that are still on their way
	})
	return c
}

// read has each cache read n keys at once, in batches of that size.
func (f *fleet) read(n, size int, caches ...*herdless.Cache[string, string]) (took time.Duration) {
	began := time.Now()
	var callers sync.WaitGroup
	for _, c := range caches {
		for first := 0; first < n; first += size {
			keys := make([]string, size)
			for i := range keys {
				keys[i] = strconv.Itoa(first + i)
			}
			callers.Go(func() {
				if values, err := c.GetMany(context.Background(), keys); err != nil || len(values) != size {
					f.t.Errorf("%d values, and %v", len(values), err)
				}
			})
		}
	}
	callers.Wait()
	return time.Since(began)
}

func TestAColdFleetSendsFewClaimsInVain(t *testing.T) {
	const instances = 10
	for size, keys := range map[int]int{1: 250, 100: 1000} {
		inFleet(t, func(t *testing.T, f *fleet) {
			var caches []*herdless.Cache[string, string]
			for i := range instances { // all have read before any claims
				caches = append(caches, f.join(route{trip: 10*ms + time.Duration(i)*ms/10}, 50*ms))
			}
			f.read(keys, size, caches...)
			if claims, loads := f.claims.Load(), f.loads.Load(); int(claims) > instances*keys/2 || int(loads) != keys {
				t.Errorf("batches of %d: %d claims and %d loads", size, claims, loads)
			}
		})
	}
}

func TestClaimsWithNoRivalGainFewRoundTrips(t *testing.T) {
	const trip = 10 * ms
	for _, tc := range []struct{ keys, size, trips int }{{16, 1, 3}, {64, 64, 3}, {250, 1, 5}, {250, 250, 3}} {
		inFleet(t, func(t *testing.T, f *fleet) {
			if took := f.read(tc.keys, tc.size, f.join(route{trip: trip}, 0)); took != time.Duration(tc.trips)*trip {
				t.Errorf("%+v took %v", tc, took)
			}
		})
	}
}

func TestClaimsBehindHungOnesWaitOutNoSecondTimeout(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		if took := f.read(250, 1, f.join(route{hang: store.Acquire}, 0)); took != 250*ms {
			t.Errorf("it took %v", took)
		}
	})
}

func TestClaimsBehindOnesThatFailSlowlyDoNotFailInTurn(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		c := f.join(route{before: func(_ context.Context, step store.Step) error {
			if step.Op != store.Acquire {
				return nil
			}
			time.Sleep(200 * ms)
			return errors.New("the client's own timeout")
		}}, 0)
		if took := f.read(250, 1, c); took != 200*ms {
			t.Errorf("it took %v", took)
		}
	})
}

func TestAStuckClaimAloneFallsBack(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		c := f.join(route{before: func(ctx context.Context, step store.Step) error {
			if step.Op == store.Acquire && step.Key == "k:0" {
				return stuck(ctx)
			}
			return nil
		}}, 0)
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { f.read(20, 20, c) })
		for key, at := range map[string]time.Duration{"early": 0, "late": 4900 * ms} {
			first.Go(func() {
				time.Sleep(ms + at)
				began := time.Now()
				_, err := c.Get(t.Context(), key)
				if took := time.Since(began); err != nil || took > 500*ms {
					t.Errorf("%s: %v after %v", key, err, took)
				}
				if _, stored, _ := f.join(route{}, 0).Peek(t.Context(), key); !stored {
					t.Errorf("%s was loaded without the store", key)
				}
			})
		}
	})
}

func TestASlowStoreLeavesALapsedLeaseToItsHolder(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		const trip = 400 * ms // the first renewal arrives two thirds of a second too late
		holder := f.join(route{trip: trip, delay: map[store.Op]time.Duration{store.Renew: 2 * time.Second}}, 5*time.Second)
		waiter := f.join(route{trip: trip + ms}, 0)
		f.read(1, 1, holder, waiter)
		if loads := f.loads.Load(); loads != 1 {
			t.Errorf("%d loads", loads)
		}
	})
}

func TestALeaseThatIsNotRenewedLapsesThreeSlowTripsLate(t *testing.T) {
	for trip, grace := range map[time.Duration]time.Duration{10 * ms: 0, 400 * ms: 1200 * ms} {
		inFleet(t, func(t *testing.T, f *fleet) {
			holder, waiter := f.join(route{hang: store.Renew}, 10*time.Second), f.join(route{trip: trip}, 0)
			go f.read(1, 1, holder)
			synctest.Wait()
			// The lease's 2s, and then up to two reads, the claim and the commit.
			if took, lapses := f.read(1, 1, waiter), 2*time.Second+grace; took < lapses || took > lapses+4*trip {
				t.Errorf("with trips of %v it took %v", trip, took)
			}
		})
	}
}

func TestOneSlowReplyDoesNotProlongALaterLease(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		holder := f.join(route{hang: store.Renew}, 20*time.Second)
		waiter := f.join(route{delay: map[store.Op]time.Duration{store.Delete: 4 * time.Second}}, 0)
		if err := waiter.Invalidate(t.Context(), "other"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * ms)
		go f.read(1, 1, holder)
		synctest.Wait()
		if took := f.read(1, 1, waiter); took != 2*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}
